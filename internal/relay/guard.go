package relay

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/weirflow/weir/internal/config"
)

// guard asks for the token. If there is none it keeps out web pages, which can
// reach loopback through the user's browser.
func (r *Relay) guard(next http.HandlerFunc) http.HandlerFunc {
	if r.cfg.Token == "" {
		origins := http.NewCrossOriginProtection()
		return func(w http.ResponseWriter, req *http.Request) {
			if host := (&url.URL{Host: req.Host}).Hostname(); host != "" && !config.IsLoopback(host) {
				writeError(w, http.StatusForbidden, errors.New("without a token the relay answers only to localhost and loopback addresses"))
			} else if origins.Check(req) != nil {
				writeError(w, http.StatusForbidden, errors.New("without a token the relay takes no writes from other origins' pages"))
			} else {
				next(w, req)
			}
		}
	}
	// Comparing digests hides the token's length too.
	want := sha256.Sum256([]byte(r.cfg.Token))
	return func(w http.ResponseWriter, req *http.Request) {
		scheme, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
		if got := sha256.Sum256([]byte(strings.TrimSpace(token))); !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, http.StatusUnauthorized, errors.New("send the relay's token as Authorization: Bearer TOKEN"))
			return
		}
		next(w, req)
	}
}
