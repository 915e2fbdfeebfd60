package sqlsink

import (
	"errors"
	"strings"
)

// CheckUserinfo refuses a URL in which part of the password could be taken for the
// host, the database or an option, all of which appear in errors.
func CheckUserinfo(url string) error {
	_, rest, _ := strings.Cut(url, "://")
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && strings.ContainsAny(rest[:at], "@/?#") {
		return errors.New("the url is ambiguous: percent-encode any of @ / ? # in its password, and any @ after its host")
	}
	return nil
}
