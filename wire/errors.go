package wire

import (
	"cmp"
	"errors"
	"io"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/weirflow/weir"
)

var (
	// ErrDenied marks a refusal that only a change of settings can mend: a wrong
	// token, a stream that may not be used, a certificate that is not trusted.
	ErrDenied = errors.New("denied")
	// ErrInDoubt marks a call that ended with its message sent and unanswered.
	// The producer goes on trying until it is closed, and stores the message at
	// most once, so to publish it again is to risk a duplicate.
	ErrInDoubt = errors.New("it was sent, and may yet be stored")
	// ErrGap ends a subscription whose next messages are no longer in the stream.
	ErrGap = errors.New("gap in the stream")

	errUnreachable = errors.New("unreachable") // the connection failed
	errUnavailable = errors.New("unavailable") // the stream failed, perhaps after storing a batch, and may recover
	errUnreadable  = errors.New("unreadable")  // the stream cannot be read further
)

// An OverloadError is the cause of a [weir.BusyError] that came from a server.
// An Appender may put one in its own busy error, to give its estimate.
type OverloadError struct {
	// Recovery is how long the overload is expected to last. It is never less
	// than the retry-after, which is only when another try is welcome.
	Recovery time.Duration
	Cause    error
}

func (e *OverloadError) Error() string { return cmp.Or(e.Cause, errOverloaded).Error() }
func (e *OverloadError) Unwrap() error { return e.Cause }

var errOverloaded = errors.New("the server is overloaded")

// A code says why a channel or a connection ended.
type code uint64

const (
	codeComplete code = iota
	codeUnavailable
	codeProtocol
	codeDenied
	codeRejected
	codeTooLarge
	codeConflict
	codeGap
	codeUnreadable
)

// meanings lists the errors that cross the wire as themselves. The first match counts.
var meanings = []struct {
	code code
	err  error
}{
	{codeProtocol, errProtocol},
	{codeDenied, ErrDenied},
	{codeTooLarge, weir.ErrTooLarge},
	{codeConflict, weir.ErrConflict},
	{codeGap, ErrGap},
	{codeUnreadable, errUnreadable},
}

// describe returns the code and the text for an error that is not busy.
func describe(err error) (code, []byte) {
	if err == nil {
		return codeComplete, nil
	}
	c := codeUnavailable
	if rejected, ok := errors.AsType[*weir.RejectedError](err); ok {
		c, err = codeRejected, cmp.Or(rejected.Cause, err)
	}
	for _, m := range meanings {
		if errors.Is(err, m.err) {
			return m.code, textOf(err)
		}
	}
	return c, textOf(err)
}

func textOf(err error) []byte {
	text := err.Error()
	return []byte(text[:min(len(text), maxText)])
}

// ending returns the frame that ends a channel for that reason.
func ending(channel uint32, err error) *frame {
	busy, ok := errors.AsType[*weir.BusyError](err)
	if !ok {
		c, text := describe(err)
		return &frame{kind: kindEnd, channel: channel, numbers: numbers{uint64(c)}, tail: text}
	}
	recovery := busy.RetryAfter
	if overload, ok := errors.AsType[*OverloadError](busy); ok {
		recovery = max(recovery, overload.Recovery)
	}
	return &frame{
		kind: kindBusy, channel: channel,
		numbers: numbers{toMillis(busy.RetryAfter), toMillis(recovery), flag(errors.Is(err, errUnavailable))},
		tail:    textOf(cmp.Or(busy.Cause, errOverloaded)),
	}
}

// reason reverses [ending]. A channel that is complete has the reason [io.EOF].
func reason(f *frame) error {
	if f.kind == kindEnd {
		return code(f.numbers[0]).withText(f.tail)
	}
	mark := errOverloaded
	if f.numbers[2] != 0 {
		mark = errUnavailable
	}
	overload := &OverloadError{Recovery: fromMillis(f.numbers[1]), Cause: remote(mark, f.tail)}
	return weir.Busy(fromMillis(f.numbers[0]), overload)
}

func (c code) withText(text []byte) error {
	switch c {
	case codeComplete:
		return io.EOF
	case codeRejected:
		return weir.Reject(remote(nil, text))
	case codeTooLarge:
		return weir.Reject(remote(weir.ErrTooLarge, text)) // Callers see it only once a message is alone.
	}
	for _, m := range meanings {
		if m.code == c {
			return remote(m.err, text)
		}
	}
	return remote(errUnavailable, text)
}

// A markedError has its own text, and matches only the error that marks it. What
// it was made from cannot pass for something else, such as a closed sink.
type markedError struct {
	mark error
	text string
}

func (e *markedError) Error() string { return e.text }
func (e *markedError) Unwrap() error { return e.mark }

func marked(mark, err error) error { return &markedError{mark, err.Error()} }

// remote makes an error of a peer's text, which is bound for logs and terminals.
func remote(mark error, text []byte) error {
	printable := func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}
	return &markedError{mark, strings.Map(printable, string(text[:min(len(text), maxText)]))}
}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// toMillis rounds up, so that a wait is never cut short.
func toMillis(d time.Duration) uint64 {
	return (uint64(max(d, 0)) + uint64(time.Millisecond) - 1) / uint64(time.Millisecond)
}

func fromMillis(n uint64) time.Duration {
	return time.Duration(min(n, math.MaxUint32)) * time.Millisecond
}
