package syslog

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	. "github.com/weirflow/weir/internal/testenv"
)

func eventOf(message string, format Format) string {
	return string(appendEvent(nil, frame{bytes: []byte(message)}, format, nil))
}

var samples = map[string]string{
	`1 2026-01-02T15:04:05.5+01:00 web1 sshd 77 IN [a@1 k="1" q="\"\]\\\n" k="2"][b] ` + "\uFEFFhi": `"time":"2026-01-02T15:04:05.5+01:00","host":"web1","app":"sshd","pid":"77","msgid":"IN",` +
		`"data":{"a@1":{"k":["1","2"],"q":"\"]\\\\n"},"b":{}},"message":"hi"`,
	"1 - - - - - -":                           `"message":""`,
	"Jan  2 15:04:05 web1 sshd[77]: a: b":     `"local_time":"Jan  2 15:04:05","host":"web1","app":"sshd","pid":"77","message":"a: b"`,
	"Feb 29 15:04:05 cron: ran":               `"local_time":"Feb 29 15:04:05","app":"cron","message":"ran"`,
	"2026-01-02T15:04:05Z web1 no tag at all": `"time":"2026-01-02T15:04:05Z","host":"web1","message":"no tag at all"`,
	"only text": `"message":"only text"`,
	"\xff":      "\"message\":\"\uFFFD\",\"base64\":\"PDM4Pv8=\"",
}

func TestBothRFCs(t *testing.T) {
	for message, want := range samples {
		Equal(t, message, eventOf("<38>"+message, Syslog), `{"facility":"auth","severity":"info",`+want+"}")
	}
}

func TestWhatDoesNotParseIsKept(t *testing.T) {
	for _, message := range []string{"text", "<192>a", "<>a", "<1", "<1>1 yesterday h a p m -", "<1>1 - h a p m [a k=1]", "<1>1 - h a p m [a", "<1>1 - h a p m -x", "<1>1 - h"} {
		Equal(t, message, eventOf(message, Syslog), `{"unparsed":true,"message":"`+message+`"}`)
	}
}

func TestALineIsAnObjectOrAMessage(t *testing.T) {
	nested := func(levels int) string { return strings.Repeat(`{"a":`, levels) + "[]" + strings.Repeat("}", levels) }
	for line, want := range map[string]string{
		`{"a": 1.0, "b":"\u00e9"}`: `{"a":1.0,"b":"\u00e9"}`, "{broken": `{"message":"{broken"}`, "{} {}": `{"message":"{} {}"}`, "<1>a": `{"message":"<1>a"}`,
		nested(999): nested(999), nested(1000): `{"message":"` + strings.ReplaceAll(nested(1000), `"`, `\"`) + `"}`,
	} {
		Equal(t, "event", eventOf(line, Lines), want)
	}
}

func TestTheLongestMessageFitsAnEvent(t *testing.T) {
	Equal(t, "under 1 MiB", len(eventOf("\xff"+strings.Repeat("\x01", maxMessage-1), Syslog)) < 1<<20, true)
}

func FuzzEventsAreOneLineOfJSON(f *testing.F) {
	for message := range samples {
		f.Add("<38>" + message)
	}
	f.Add(`{"a":1}`)
	f.Fuzz(func(t *testing.T, message string) {
		for _, format := range []Format{Syslog, Lines} {
			if e := eventOf(message+" ", format); strings.Contains(e, "\n") || !jsontext.Value(e).IsValid(jsontext.AllowDuplicateNames(true)) {
				t.Fatal(e)
			}
		}
	})
}
