package send

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"

	"golang.org/x/text/transform"

	"github.com/weirflow/weir/internal/events"
)

// syntax is what must be known of a file to go on reading from the middle of it.
type syntax struct {
	// Format is "json" or "text", once there has been something to tell by.
	Format string `json:"format"`
	Lines  int    `json:"lines"`
	// InArray is set after an element of an array.
	InArray bool `json:"in_array"`
	// InWreck is set within a broken document, and InFlood within a line too long to keep.
	InWreck bool `json:"in_wreck"`
	InFlood bool `json:"in_flood"`
}

// An excerpt is the bytes that follow a position in a growing file.
type excerpt struct {
	raw  []byte
	head []byte // the start of the file, or nothing if raw is that
	// more is set if the file goes on, and last if it does not and never will.
	more, last bool
	// full is set if raw is as long as an excerpt can be, and so some of it must be used.
	full bool
}

// unwritten ends an excerpt in place of io.EOF, so that a scan does not take a
// value that is still being written for a broken one.
type unwritten struct{}

func (unwritten) Read([]byte) (int, error) { return 0, errors.New("the rest is not written yet") }

// parse returns lines for the whole events in x, and how many of its bytes they
// used. Choice is the user's choice of format.
func (s *syntax) parse(x excerpt, l *liner, choice string) (lines [][]byte, used int, err error) {
	mark := byteOrderMarkFor(x.head)
	marked := slices.Concat(mark, x.raw)
	text, _, err := transform.Bytes(newDecoder(), marked)
	if err != nil {
		return nil, 0, err
	}
	if x.more {
		text = bytes.TrimSuffix(text, []byte("\r")) // Its line feed may be next.
	}
	endLines(text)
	if whole := bytes.LastIndexByte(text, '\n') + 1; !x.last && (whole > 0 || !x.full) {
		text = text[:whole]
	}
	if err := s.chooseFormat(text, l, choice); err != nil {
		return nil, 0, err
	}

	lines, end := s.split(text, x, l)
	s.Lines += bytes.Count(text[:end], []byte("\n"))
	if end == 0 {
		return nil, 0, nil
	}
	// A decoder with room for only what was used says how much input that took.
	_, used, _ = newDecoder().Transform(text[:end:end], marked, true)
	return lines, used - len(mark), nil
}

// byteOrderMarkFor returns what tells a decoder the encoding of the middle of a file.
func byteOrderMarkFor(head []byte) []byte {
	switch {
	case len(head) == 0:
		return nil
	case bytes.HasPrefix(head, []byte("\xff\xfe")), bytes.HasPrefix(head, []byte("\xfe\xff")):
		return head[:2]
	}
	return []byte("\uFEFF")
}

func (s *syntax) chooseFormat(text []byte, l *liner, choice string) (err error) {
	format, told := formatOf(l.name, choice)
	if !told {
		format, told = formatOf("", s.Format)
	}
	if !told && len(bytes.TrimSpace(text)) == 0 {
		l.format = events.Text // Blank lines are passed, and decide nothing.
		return nil
	}
	if !told {
		if format, err = guess(text[:min(len(text), headSize)]); err != nil {
			return err
		}
		l.doubtful = format == events.Text
	}
	l.format, s.Format = format, "json"
	if format == events.Text {
		s.Format = "text"
	}
	return nil
}

// split returns lines for the events in text, and where the last of them ends.
func (s *syntax) split(text []byte, x excerpt, l *liner) (lines [][]byte, end int) {
	emit := func(e events.Event, sent []byte) {
		if line := l.line(e, sent); line != nil {
			lines = append(lines, bytes.Clone(line))
		}
	}
	giveUp := func(part []byte, line int, fault error) {
		e := events.Event{Line: line, Fault: fault, End: int64(len(part))}
		if len(part) > events.MaxBytes {
			e.Fault = events.ErrTooLarge
		}
		e.Data = quoted(nil, part)
		if len(bytes.TrimSpace(part)) > 0 {
			emit(e, part)
		}
	}

	for line := s.Lines + 1; end < len(text); {
		rest, n := text[end:], 0
		switch {
		case s.InFlood:
			whole := bytes.IndexByte(rest, '\n') + 1
			n, s.InFlood = cmp.Or(whole, len(rest)), whole == 0
		case s.InWreck && rest[0] == '{':
			s.InWreck = false
		case s.InWreck:
			n = wreckLength(rest, 1)
			giveUp(rest[:n], line, errWreck)
		default:
			var broken *events.SyntaxError
			if !x.full || bytes.IndexByte(rest, '\n') >= 0 {
				n, broken = s.scan(rest, line, x.last, l.format, emit)
			}
			switch {
			case broken != nil:
				from, lineOfRest := n, line+bytes.Count(rest[:n], []byte("\n"))
				n += wreckLength(rest[n:], broken.Line-lineOfRest+1)
				giveUp(rest[from:n], broken.Line, broken)
				s.InArray, s.InWreck = false, true
			case x.full && end+n == 0:
				n = len(rest)
				emit(events.Event{Line: line, Fault: events.ErrTooLarge, End: maxLetter + 1}, rest)
				s.InArray, s.InWreck, s.InFlood = false, l.format != events.Text, rest[n-1] != '\n'
			default:
				return lines, end + n
			}
		}
		end, line = end+n, line+bytes.Count(rest[:n], []byte("\n"))
	}
	return lines, end
}

var errWreck = errors.New("this is more of a document that is broken")

// wreckLength returns where events can be trusted again after a break in a document:
// at the first line, past so many, that begins with a brace.
func wreckLength(text []byte, past int) (n int) {
	for line := range bytes.Lines(text) {
		if past--; past < 0 && line[0] == '{' {
			break
		}
		n += len(line)
	}
	return n
}

// scan emits the events in text, which begins on that line, and returns where they end.
func (s *syntax) scan(text []byte, line int, last bool, format events.Format, emit func(events.Event, []byte)) (end int, broken *events.SyntaxError) {
	var lead []byte // puts the scan where the last one ended
	if s.InArray {
		lead = []byte("[{}")
	}
	parts := []io.Reader{bytes.NewReader(lead), bytes.NewReader(text)}
	if !last {
		parts = append(parts, unwritten{})
	}
	for e, err := range events.Scan(io.MultiReader(parts...), format) {
		broken, _ = errors.AsType[*events.SyntaxError](cmp.Or(err, e.Fault))
		if broken != nil {
			broken.Line += line - 1
		}
		if err != nil {
			break
		}
		if start := int(e.Start) - len(lead); start >= 0 {
			if i := bytes.LastIndexAny(text[end:start], "[]"); i >= 0 {
				s.InArray = text[end+i] == '['
			}
			s.InArray = s.InArray && broken == nil
			e.Line, end = e.Line+line-1, int(e.End)-len(lead)
			emit(e, text[start:end])
		}
		broken = nil
	}
	if broken == nil && (format == events.Text || len(bytes.TrimLeft(text[end:], " \t\r\n")) == 0) {
		end = len(text)
	}
	return end, broken
}
