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

// headSize is how much of an input a guess goes by.
const headSize = 4096

// formatOf returns how to read an input, if the user's choice or its name tells.
func formatOf(name, choice string) (format events.Format, told bool) {
	if choice == "text" {
		return events.Text, true
	}
	return events.Stream, choice == "json" || slices.Contains([]string{".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(name)))
}

func guess(head []byte) (events.Format, error) {
	format := events.Guess(head)
	if format == events.Text && bytes.IndexByte(head, 0) >= 0 {
		return format, errBinary
	}
	return format, nil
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
