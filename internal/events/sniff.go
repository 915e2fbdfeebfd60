package events

import (
	"bytes"
	"regexp"
)

var (
	documentOpening = regexp.MustCompile(`^\s*(\[\s*\{|[\[{][ \t]*(\r?\n|$))`)
	jsonOpening     = regexp.MustCompile(`^\s*(\{\s*("|\}|$)|\[\s*(\{|\]\s*$|$))`)
)

// OpensDocument reports whether input that begins with head is one array or
// indented document. If such input is broken, its lines are not events.
func OpensDocument(head []byte) bool { return documentOpening.Match(head) }

// Guess returns Stream or Text for input that begins with head. It is JSON if it
// opens as JSON does, or if a third of its lines do, as when a program prints a
// banner before its events.
func Guess(head []byte) Format {
	if jsonOpening.Match(head) {
		return Stream
	}
	lines, objects := 0, 0
	for line := range bytes.Lines(head) {
		if len(bytes.TrimSpace(line)) > 0 {
			lines++
		}
		if bytes.HasPrefix(line, []byte(`{"`)) {
			objects++
		}
	}
	if objects > 0 && 3*objects >= lines {
		return Stream
	}
	return Text
}
