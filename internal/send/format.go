package send

import (
	"bufio"
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirflow/weir/internal/events"
)

var errBinary = errors.New("the input has NUL bytes, so it seems to be compressed, binary, or UTF-16 with no byte order mark: convert it, or give --format")

// formatOf decides how to read an input, and says if that was a guess from its content.
func formatOf(input Input, in *bufio.Reader) (format events.Format, guessed bool, err error) {
	switch {
	case input.Format == "text":
		return events.Text, false, nil
	case input.Format == "json", slices.Contains([]string{".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(input.Name))):
		return events.Stream, false, nil
	}
	head := headOf(in)
	if format = events.Guess(head); format == events.Text && bytes.IndexByte(head, 0) >= 0 {
		err = errBinary
	}
	return format, true, err
}

// headOf waits only for the start of a line, since a pipe may be slow to say more.
func headOf(in *bufio.Reader) []byte {
	for {
		head, err := in.Peek(in.Buffered() + 1)
		if head, _ = in.Peek(max(len(head), in.Buffered())); err != nil || len(bytes.TrimLeft(head, " \t\r\n")) >= 2 {
			return head
		}
	}
}

// wrapsJSON reports whether an event was made from a line of text that opens as JSON does.
func wrapsJSON(event []byte) bool {
	quoted := event[len(`{"message":`):]
	return slices.ContainsFunc([]string{`"{\"`, `"[{`, `"{"`, `"["`}, func(opening string) bool {
		return bytes.HasPrefix(quoted, []byte(opening))
	})
}
