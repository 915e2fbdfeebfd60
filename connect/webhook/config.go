package webhook

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Config describes a destination. Only URL is required.
type Config struct {
	// URL is http or https. A user and password in it are sent as basic
	// authentication.
	URL string
	// Headers go with every request. They may replace Content-Type, User-Agent
	// and Host.
	Headers map[string]string
	// TLS replaces the system's roots or adds a client certificate.
	TLS *tls.Config

	Format Format
	// Gzip compresses each request.
	Gzip bool

	// Scope names the space in which a [weir.Message.EventID] is unique: equal
	// ids in different scopes make different idempotency keys. By default it is
	// the [weir.Origin] of the message's ID, so that no two logs share a key.
	Scope string

	// Busy, Reject and TooLarge list the statuses that mean slow down (by default
	// 429 and 503), these messages can never be written (400 and 422), and send
	// fewer at a time (413). A list that is not nil replaces its default, and
	// takes its statuses out of the other defaults.
	Busy, Reject, TooLarge []int
}

var (
	headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

	// These describe one request or connection, so no fixed value is right.
	reservedHeaders = []string{
		"Connection", "Content-Encoding", "Content-Length", "Idempotency-Key", "Transfer-Encoding", "Upgrade", "X-Idempotency-Key",
	}
)

// target checks the URL. Its errors quote none of it, as any part may be a secret.
func (c *Config) target() (*url.URL, error) {
	if c.URL == "" {
		return nil, errors.New("url is required")
	}
	u, err := url.Parse(c.URL)
	if err != nil || strings.Contains(c.URL, "#") || strings.Contains(u.RawQuery, " ") {
		return nil, errors.New("url is malformed: check its port, and percent-encode special characters in its password, path and query")
	}
	if u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("url must start with http:// or https:// and a host")
	}
	if _, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && err != nil {
		return nil, errors.New("url has a port above 65535")
	}
	if c.TLS != nil && u.Scheme != "https" {
		return nil, errors.New("tls is set, but the url is not https")
	}
	return u, nil
}

// userHeader returns the headers that the user asked for, the URL's credentials among them.
func (c *Config) userHeader(user *url.Userinfo) (http.Header, error) {
	header := http.Header{}
	for name, value := range c.Headers {
		name = http.CanonicalHeaderKey(name)
		switch {
		case !headerName.MatchString(name):
			// Not quoted: the usual mistake is a whole "Name: value".
			return nil, errors.New("a header's name is empty, or has a space, a colon or another character that names cannot have")
		case slices.Contains(reservedHeaders, name):
			return nil, fmt.Errorf("header %s cannot be given a fixed value", name)
		case header[name] != nil:
			return nil, fmt.Errorf("header %s is given twice", name)
		case strings.ContainsFunc(value, unicode.IsControl):
			return nil, fmt.Errorf("header %s has a line break or another control character in its value", name)
		}
		header.Set(name, strings.TrimSpace(value))
	}
	if user != nil {
		if header["Authorization"] != nil {
			return nil, errors.New("give credentials in the url or in the Authorization header, not in both")
		}
		password, _ := user.Password()
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	return header, nil
}

// meanings returns what each status says, other than success and outage.
func (c *Config) meanings() (map[int]meaning, error) {
	lists := []struct {
		meaning          meaning
		chosen, standard []int
	}{
		{busy, c.Busy, []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}},
		{reject, c.Reject, []int{http.StatusBadRequest, http.StatusUnprocessableEntity}},
		{tooLarge, c.TooLarge, []int{http.StatusRequestEntityTooLarge}},
	}
	meanings := map[int]meaning{}
	for _, list := range lists {
		for _, code := range list.chosen {
			if code < 400 || code > 599 {
				return nil, fmt.Errorf("%s status %d is not from 400 to 599", list.meaning, code)
			}
			if other, taken := meanings[code]; taken && other != list.meaning {
				return nil, fmt.Errorf("status %d is listed as both %s and %s", code, other, list.meaning)
			}
			meanings[code] = list.meaning
		}
	}
	for _, list := range lists {
		for _, code := range list.standard {
			if _, taken := meanings[code]; !taken && list.chosen == nil {
				meanings[code] = list.meaning
			}
		}
	}
	return meanings, nil
}
