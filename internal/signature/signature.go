// Package signature checks the HMAC-SHA256 with which a webhook's sender signs its body.
package signature

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// tolerance is how far a signed time may be from now. It bounds replays.
const tolerance = 5 * time.Minute

// ErrInvalid marks a request whose signature is missing, stale or wrong.
var ErrInvalid = errors.New("invalid signature")

// A Scheme is one provider's way of signing.
type Scheme string

// The schemes. Standard is that of Standard Webhooks.
const (
	GitHub   Scheme = "github"
	Stripe   Scheme = "stripe"
	Standard Scheme = "standard"
)

// Key returns the HMAC's key for a secret as the provider shows it.
func (s Scheme) Key(secret string) ([]byte, error) {
	if s != Standard {
		return []byte(secret), nil
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil || len(key) == 0 {
		return nil, errors.New("it is not whsec_ and then base64")
	}
	return key, nil
}

// A Verifier accepts a body that is signed with any of its keys.
type Verifier struct {
	Scheme Scheme
	Keys   [][]byte
}

// A claim is what a request's headers say of its body.
type claim struct {
	header string
	// prefix is signed before the body, and has the time if there is one.
	prefix, time string
	signatures   [][]byte
	delivery     string
}

func (s Scheme) read(h http.Header) (c claim) {
	add := func(text, version string, decode func(string) ([]byte, error)) {
		if encoded, ok := strings.CutPrefix(strings.TrimSpace(text), version); ok {
			if signature, err := decode(encoded); err == nil {
				c.signatures = append(c.signatures, signature)
			}
		}
	}
	switch s {
	case GitHub:
		c.header, c.delivery = "X-Hub-Signature-256", h.Get("X-GitHub-Delivery")
		add(h.Get(c.header), "sha256=", hex.DecodeString)
	case Stripe:
		c.header = "Stripe-Signature"
		for part := range strings.SplitSeq(h.Get(c.header), ",") {
			if seconds, ok := strings.CutPrefix(strings.TrimSpace(part), "t="); ok {
				c.time = seconds
			}
			add(part, "v1=", hex.DecodeString)
		}
		c.prefix = c.time + "."
	case Standard:
		c.header, c.delivery, c.time = "Webhook-Signature", h.Get("Webhook-Id"), h.Get("Webhook-Timestamp")
		for part := range strings.FieldsSeq(h.Get(c.header)) {
			add(part, "v1,", base64.StdEncoding.DecodeString)
		}
		c.prefix = c.delivery + "." + c.time + "."
	}
	return c
}

// Verify returns a request's body as a reader that ends in [ErrInvalid] unless all of it
// was signed. It also returns the name that the sender's retries share, if there is one.
func (v Verifier) Verify(req *http.Request) (body io.ReadCloser, delivery string, _ error) {
	c := v.Scheme.read(req.Header)
	if len(c.signatures) == 0 {
		return nil, "", fmt.Errorf("%w: there is none in %s", ErrInvalid, c.header)
	}
	if seconds, _ := strconv.ParseInt(c.time, 10, 64); c.prefix != "" && time.Since(time.Unix(seconds, 0)).Abs() > tolerance {
		return nil, "", fmt.Errorf("%w: its time is missing, or more than %v from the relay's", ErrInvalid, tolerance)
	}
	r := &reader{ReadCloser: req.Body, signatures: c.signatures}
	for _, key := range v.Keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(c.prefix))
		r.macs = append(r.macs, mac)
	}
	return r, c.delivery, nil
}

type reader struct {
	io.ReadCloser
	macs       []hash.Hash
	signatures [][]byte
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	for _, mac := range r.macs {
		mac.Write(p[:n])
	}
	if err == io.EOF && !r.matches() { //nolint:errorlint // Readers return it bare.
		err = fmt.Errorf("%w: it is not of this body with the stream's secret", ErrInvalid)
	}
	return n, err
}

func (r *reader) matches() bool {
	for _, mac := range r.macs {
		sum := mac.Sum(nil)
		for _, signature := range r.signatures {
			if hmac.Equal(sum, signature) {
				return true
			}
		}
	}
	return false
}
