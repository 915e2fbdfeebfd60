package send

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// newDecoder makes UTF-8 of UTF-16 that has a byte order mark, and leaves the rest as it is.
func newDecoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// endLines turns each carriage return that has no line feed after it into one.
func endLines(text []byte) {
	for {
		i := bytes.IndexByte(text, '\r')
		if i < 0 {
			return
		}
		if !bytes.HasPrefix(text[i:], []byte("\r\n")) {
			text[i] = '\n'
		}
		text = text[i+1:]
	}
}

// A lineEnder applies endLines without waiting to see what follows a carriage return.
type lineEnder struct {
	source  io.Reader
	afterCR bool
}

func (l *lineEnder) Read(p []byte) (int, error) {
	n, err := l.source.Read(p)
	if n == 0 {
		return 0, err
	}
	ended := l.afterCR && p[0] == '\n'
	l.afterCR = p[n-1] == '\r'
	if ended {
		n = copy(p, p[1:n])
	}
	endLines(p[:n])
	return n, err
}

// A tape keeps what has been read since the last event, because a scan does not
// keep the bytes of one that is too large.
type tape struct {
	source io.Reader
	start  int64 // of kept in the input
	kept   bytes.Buffer
	// Once kept has overflowed, front is how it began.
	front      []byte
	frontStart int64
}

func (t *tape) Read(p []byte) (int, error) {
	const readAhead = 2 << 20 // more than a scan ever holds
	if over := t.kept.Len() - readAhead; over > maxLetter {
		if passed := t.kept.Next(over); t.front == nil {
			t.front, t.frontStart = passed, t.start
			t.kept = *bytes.NewBuffer(bytes.Clone(t.kept.Bytes())) // Or it would write over front.
		}
		t.start += int64(over)
	}
	n, err := t.source.Read(p)
	t.kept.Write(p[:n])
	return n, err
}

// take returns a part of the input, or its beginning, and forgets all before its end.
// The part is good until the next Read.
func (t *tape) take(start, end int64) []byte {
	from, fromStart := t.kept.Bytes(), t.start
	if start < t.start {
		from, fromStart = t.front, t.frontStart
	}
	part := from[min(start-fromStart, int64(len(from))):min(end-fromStart, int64(len(from)))]
	passed := t.kept.Next(int(max(end-t.start, 0)))
	t.start, t.front, t.frontStart = t.start+int64(len(passed)), nil, 0
	return part
}
