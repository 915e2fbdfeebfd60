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

// An access is what a client may do.
type access int

const (
	noAccess access = iota
	mayWrite
	mayOperate
)

var (
	errNoToken     = errors.New("send the relay's token as Authorization: Bearer TOKEN")
	errWriteOnly   = errors.New("this token may only send events")
	errForeignHost = errors.New("without a token the relay answers only to localhost and loopback addresses")
	errCrossOrigin = errors.New("without a token the relay takes no writes from other origins' pages")
)

// tokens are digests, since comparing those hides a token's length too.
type tokens map[[sha256.Size]byte]access

func newTokens(cfg config.Config) tokens {
	t := tokens{}
	for _, token := range cfg.WriteTokens {
		t[sha256.Sum256([]byte(token))] = mayWrite
	}
	if cfg.Token != "" {
		t[sha256.Sum256([]byte(cfg.Token))] = mayOperate
	}
	return t
}

// grant returns what the value of an Authorization header allows.
func (t tokens) grant(authorization string) (granted access) {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return noAccess
	}
	got := sha256.Sum256([]byte(strings.TrimSpace(token)))
	for want, allows := range t {
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			granted = allows
		}
	}
	return granted
}

var origins = http.NewCrossOriginProtection()

// check returns the status and cause with which to refuse a request, or no error. It asks for
// a token, and if there is none keeps out web pages, which can reach loopback through a browser.
func (r *Relay) check(needed access, req *http.Request) (code int, _ error) {
	if len(r.tokens) == 0 {
		if host := (&url.URL{Host: req.Host}).Hostname(); host != "" && !config.IsLoopback(host) {
			return http.StatusForbidden, errForeignHost
		}
		if origins.Check(req) != nil {
			return http.StatusForbidden, errCrossOrigin
		}
		return http.StatusOK, nil
	}
	switch granted := r.tokens.grant(req.Header.Get("Authorization")); {
	case granted >= needed:
		return http.StatusOK, nil
	case granted > noAccess:
		return http.StatusForbidden, errWriteOnly
	}
	return http.StatusUnauthorized, errNoToken
}

func (r *Relay) guard(needed access, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if code, err := r.check(needed, req); err != nil {
			writeError(w, code, err)
		} else {
			next(w, req)
		}
	}
}

// guardPost lets a signature stand for the token, where the stream has a secret. Such a
// stream always needs one or the other, since a tunnel can make anyone look local.
func (r *Relay) guardPost(next http.HandlerFunc) http.HandlerFunc {
	byToken := r.guard(mayWrite, next)
	return func(w http.ResponseWriter, req *http.Request) {
		verifier := r.settings(req.PathValue("stream")).Signature
		if verifier.Scheme == "" || r.tokens.grant(req.Header.Get("Authorization")) >= mayWrite {
			byToken(w, req)
			return
		}
		body, delivery, err := verifier.Verify(req)
		if err != nil {
			writeError(w, http.StatusUnauthorized, err)
			return
		}
		signed := req.Clone(req.Context())
		signed.Body = body
		if delivery != "" {
			signed.Header.Set("Idempotency-Key", delivery)
		}
		next(w, signed)
	}
}
