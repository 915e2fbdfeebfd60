package webhook

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxQuote = 240
	// A piece of a secret this long is sought inside words too. A shorter one,
	// such as the "1" of "?v=1", would hide nearly everything.
	distinctive = 4
)

var (
	// A term is the unit that is hidden: it ends at a space, quote or tag.
	term     = regexp.MustCompile(`[^\pZ\pC"'<>]+`)
	lastTerm = regexp.MustCompile(term.String() + `$`)
	word     = regexp.MustCompile(`[0-9a-z]+`)
)

// secrets keeps the URL's credentials, path and query, and the headers' values,
// out of text that came from the server. Servers echo them escaped for JSON,
// HTML or a URL, all of which leave letters and digits alone, so it goes by the
// words in each secret and hides the whole term around a match.
type secrets struct {
	inside []string // Sought anywhere in a term.
	whole  []string // Sought as a term or a word.
}

func newSecrets(target *url.URL, header http.Header) *secrets {
	s := &secrets{}
	password, _ := target.User.Password()
	s.add(target.User.Username())
	s.add(password)
	for segment := range strings.SplitSeq(target.EscapedPath(), "/") {
		s.addEscaped(segment)
	}
	for pair := range strings.SplitSeq(target.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Trim(value, "=") == "" {
			value = name // A bare token, perhaps with the padding of base64.
		}
		s.addEscaped(value)
	}
	for name := range header {
		s.add(header.Get(name))
	}
	return s
}

func (s *secrets) addEscaped(secret string) {
	s.add(secret)
	if plain, err := url.QueryUnescape(secret); err == nil && plain != secret {
		s.add(plain)
	}
}

func (s *secrets) add(secret string) {
	pieces := word.FindAllString(strings.ToLower(secret), -1)
	for _, t := range term.FindAllString(secret, -1) {
		// The escaped forms are for a secret with few ASCII letters or digits.
		pieces = append(pieces, t, url.QueryEscape(t), strings.Trim(strconv.QuoteToASCII(t), `"`))
	}
	for _, piece := range pieces {
		if piece = strings.ToLower(piece); len(piece) >= distinctive {
			s.inside = append(s.inside, piece)
		} else {
			s.whole = append(s.whole, piece)
		}
	}
}

func (s *secrets) foundIn(t string) bool {
	t = strings.ToLower(t)
	return slices.ContainsFunc(s.inside, func(piece string) bool { return strings.Contains(t, piece) }) ||
		slices.ContainsFunc(append(word.FindAllString(t, -1), t), func(w string) bool { return slices.Contains(s.whole, w) })
}

// quote returns the start of text as one printable line with no secrets.
func (s *secrets) quote(text string) string {
	text = term.ReplaceAllStringFunc(text, func(t string) string {
		if s.foundIn(t) {
			return "***"
		}
		return t
	})
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !strconv.IsPrint(r) }), " ")
	if len(text) > maxQuote {
		text = text[:maxQuote] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

// dropLastTerm is for text that was cut short, perhaps within a secret that
// would then not be recognised.
func dropLastTerm(text string) string { return lastTerm.ReplaceAllString(text, "") }

// hide cleans an error of net/http, which names the URL and quotes a malformed answer.
func (s *secrets) hide(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return e // It has only addresses, which are worth showing whole.
	}
	return &cleanError{s.quote(err.Error()), err}
}

type cleanError struct {
	text  string
	cause error
}

func (e *cleanError) Error() string { return e.text }
func (e *cleanError) Unwrap() error { return e.cause }
