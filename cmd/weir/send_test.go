package main

import (
	"os"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestSendDoesNotSilentlyTakeOtherThingsForText(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	const commented = "// exported today\n{\n  \"a\": 1\n}\n"

	WriteFile(t, p.dir, "export.JSON", commented)
	Contains(t, p.send("named", "", "export.JSON").stderr, "export.JSON:1: invalid JSON")
	Equal(t, "events", p.delivered("named"), []string{a})

	Contains(t, p.send("piped", commented).stderr, "standard input:2: this looks like JSON")
	Equal(t, "when told", p.send("piped", commented, "--format", "text").stderr, "")

	binary := p.send("binary", "o\x00n\x00e\x00\n\x00")
	Equal(t, "result", binary.stdout, "0 accepted, 0 dropped, 0 rejected\n")
	Contains(t, binary.stderr, "UTF-16 with no byte order mark")
}

func TestSendAccountsForEveryBadLine(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	Equal(t, "a form feed", p.send("json", a+"\n\f\n"+b).stdout, "2 accepted, 0 dropped, 1 rejected\n")

	const latin1 = "[INFO] caf\xe9"
	Equal(t, "Latin-1", p.send("text", "ok\n"+latin1).stdout, "1 accepted, 0 dropped, 1 rejected\n")
	Equal(t, "dead letter", string(p.Dead("text")[0].Base64), latin1)
}

func TestSendEndsLinesAtABareCarriageReturn(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	Contains(t, p.send("s", "one\rtwo\r\ncaf\xe9\r").stderr, "standard input:3: ")
	Equal(t, "events", p.delivered("s"), []string{`{"message":"one"}`, `{"message":"two"}`})
}

func TestSendKeepsAnOversizedEventAsADeadLetter(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	large := `{"s":"` + strings.Repeat("x", 5<<20) + `"}`
	Equal(t, "result", p.send("s", a+"\n"+large+"\n"+b).stdout, "2 accepted, 0 dropped, 1 rejected\n")
	letter := p.Dead("s")[0]
	Contains(t, letter.Error, "over the limit of 1 MiB")
	Equal(t, "it is kept whole", string(Must(os.ReadFile(letter.File))) == large, true)
}
