package events

import (
	"bytes"
	"io"
)

// maxWindow holds the largest event, and enough more to see that one is larger.
const maxWindow = MaxBytes + 16

// A window is the unread part of the input that is in memory, and its place.
type window struct {
	rest      []byte
	offset    int64 // of rest in the input
	line      int
	lineStart int64

	source  io.Reader // nil once rest is all that is left
	storage []byte
	err     error // from source, other than io.EOF
}

// more extends rest, and reports false at the end of the input or of the room.
func (w *window) more() bool {
	if w.source == nil || len(w.rest) >= maxWindow {
		return false
	}
	if len(w.rest) == cap(w.rest) {
		if size := len(w.storage); len(w.rest) >= size/2 && size < maxWindow {
			w.storage = make([]byte, min(max(4*size, 66<<10), maxWindow))
		}
		w.rest = w.storage[:copy(w.storage, w.rest)]
	}
	n, err := io.ReadAtLeast(w.source, w.rest[len(w.rest):cap(w.rest)], 1)
	w.rest = w.rest[:len(w.rest)+n]
	if err != nil {
		w.source = nil
		if err != io.EOF {
			w.err = err
		}
	}
	return n > 0
}

// advance passes n bytes in which there is no line feed.
func (w *window) advance(n int) {
	w.rest, w.offset = w.rest[n:], w.offset+int64(n)
}

// advanceLines passes any n bytes.
func (w *window) advanceLines(n int) {
	if last := bytes.LastIndexByte(w.rest[:n], '\n'); last >= 0 {
		w.line += bytes.Count(w.rest[:n], []byte{'\n'})
		w.lineStart = w.offset + int64(last) + 1
	}
	w.advance(n)
}

// A byte order mark turns up between events when files are joined together.
var byteOrderMark = []byte("\uFEFF")

// peekToken passes white space, and returns the next byte if there is one.
func (w *window) peekToken() (byte, bool) {
	for len(w.rest) > 0 || w.more() {
		switch c := w.rest[0]; c {
		case ' ', '\t', '\r':
			w.advance(1)
		case '\n':
			w.advance(1)
			w.line, w.lineStart = w.line+1, w.offset
		case byteOrderMark[0]:
			if len(w.rest) < len(byteOrderMark) && w.more() {
				continue
			}
			if !bytes.HasPrefix(w.rest, byteOrderMark) {
				return c, true
			}
			w.advance(len(byteOrderMark))
		default:
			return c, true
		}
	}
	return 0, false
}

// peekLine returns the rest of the line, or as much as the window can hold.
func (w *window) peekLine() []byte {
	for searched := 0; ; {
		if i := bytes.IndexByte(w.rest[searched:], '\n'); i >= 0 {
			return w.rest[:searched+i]
		}
		searched = len(w.rest)
		if !w.more() {
			return w.rest
		}
	}
}

// indentedAfter reports whether the next line that is not empty is indented,
// when this one ends so many bytes ahead.
func (w *window) indentedAfter(ahead int) bool {
	for ; ahead < len(w.rest) || w.more(); ahead++ {
		if c := w.rest[ahead]; c != '\r' && c != '\n' {
			return c == ' ' || c == '\t'
		}
	}
	return false
}

// takeLine passes the rest of the line and returns it without its ending.
func (w *window) takeLine() (e Event, ok bool) {
	e = Event{Line: w.line, Start: w.offset, End: w.offset}
	if len(w.rest) == 0 && !w.more() {
		return e, false
	}
	length := bytes.IndexByte(w.rest, '\n')
	for length < 0 {
		if len(w.rest) >= maxWindow {
			w.advance(len(w.rest))
		}
		searched := len(w.rest)
		if !w.more() {
			length = len(w.rest)
		} else if i := bytes.IndexByte(w.rest[searched:], '\n'); i >= 0 {
			length = searched + i
		}
	}
	e.Data = bytes.TrimRight(w.rest[:length], "\r")
	if e.End = w.offset + int64(len(e.Data)); e.End-e.Start > MaxBytes {
		e.Data, e.Fault = nil, ErrTooLarge
	}
	w.advance(min(length+1, len(w.rest)))
	w.line, w.lineStart = w.line+1, w.offset
	return e, w.err == nil // A line cut short by an error is not a line.
}

// syntaxError returns an error for the byte that lies ahead bytes on.
func (w *window) syntaxError(ahead int, cause error) *SyntaxError {
	at := *w
	at.advanceLines(min(ahead, len(at.rest)))
	return &SyntaxError{Line: at.line, Column: int(at.offset-at.lineStart) + 1, Cause: cause}
}
