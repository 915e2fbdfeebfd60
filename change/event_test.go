package change_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir/change"
	. "github.com/weirflow/weir/internal/testenv"
)

var id = change.Row{{Name: "id", Value: jsontext.Value("7")}}

// stored pins the format: sinks keep these bytes.
var stored = map[string]change.Event{
	`{"v":1,"table":"public.users","op":"update","time":"2026-01-02T03:04:05.678Z","key":{"id":7},"old":{"id":7},"new":{"id":7,"a \"b\"":"é\n","team":null}}`: {
		Table: "public.users", Op: change.Update, Time: time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC), Key: id, Old: id,
		New: change.Row{id[0], {Name: `a "b"`, Value: change.String("é\n")}, {Name: "team", Value: jsontext.Value("null")}},
	},
	`{"v":1,"table":"a.b","op":"insert","key":{"id":7},"new":{"id":7}}`:       {Table: "a.b", Op: change.Insert, Key: id, New: id},
	`{"v":1,"table":"a.b","op":"delete","key":{"id":7},"old":{"id":7}}`:       {Table: "a.b", Op: change.Delete, Key: id, Old: id},
	`{"v":1,"table":"a.b","op":"insert","new":{"id":7},"omitted":["c","d"]}`:  {Table: "a.b", Op: change.Insert, New: id, Omitted: []string{"c", "d"}},
	`{"v":1,"table":"a.b","op":"truncate"}`:                                   {Table: "a.b", Op: change.Truncate},
	`{"v":1,"table":"a.b","op":"truncate","types":{"a":"uuid","b":"number"}}`: {Table: "a.b", Op: change.Truncate, Types: change.Types{"a": change.UUID, "b": change.Number}},
	`{"v":1,"table":"a.b","op":"reset","reason":"why"}`:                       {Table: "a.b", Op: change.Reset, Reason: "why"},
}

func TestTheStoredFormat(t *testing.T) {
	for text, event := range stored {
		Equal(t, "JSON", string(event.AppendTo(nil)), text)
		Equal(t, "event", Must(change.Parse([]byte(text))), event)
	}
}

// The sample is what a feed of PostgreSQL sent.
func TestTheSampleOfFormat1(t *testing.T) {
	var events []string
	for line := range strings.Lines(string(Must(os.ReadFile("testdata/format-1/events.ndjson")))) {
		e := Must(change.Parse([]byte(line)))
		Equal(t, "all that was read", string(e.AppendTo(nil))+"\n", line)
		events = append(events, Spell(e))
	}
	Equal(t, "events", events, []string{
		"reset users", "insert users 1,Adé", "update users 1,NULL", "update users 1", "delete users 1", "truncate users", "insert users 2,a",
	})
}

func TestParseTakesAnyLayoutAndNewFields(t *testing.T) {
	got := Must(change.Parse([]byte(` { "old" : { "id" : 7 } , "later": [{}], "op": "delete", "table": "a.b", "v": 1 } `)))
	Equal(t, "event", got, change.Event{Table: "a.b", Op: change.Delete, Old: id})
}

func TestParseNamesWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		``:                                     "EOF",
		`[]`:                                   "expected an object",
		`{"message":"hello"}`:                  `lacks "v"`,
		`{"v":2,"table":{"name":"b"}}`:         "version is 2",
		`{"v":1,"table":"a.b","op":"merge"}`:   `"op" is "merge"`,
		`{"v":1,"table":7}`:                    `expected a string at "/table"`,
		`{"v":1,"table":"a.b","new":{"id":`:    "unexpected EOF",
		`{"v":1,"table":"a.b","time":"noon"}`:  "noon",
		`{"v":1,"table":"a.b","op":"reset"}{}`: "follows",
	} {
		_, err := change.Parse([]byte(text))
		if err == nil {
			t.Fatalf("%s was parsed", text)
		}
		Contains(t, err.Error(), "not a change event", want)
	}
}

func TestTextIsExactAndNullIsNotAbsent(t *testing.T) {
	row := Must(change.Parse([]byte(`{"v":1,"table":"a.b","op":"insert","new":
		{"big":18446744073709551615,"low":-9223372036854775808,"price":1.50,"ok":true,"name":"a\"\u00e9","empty":"","none":null}}`))).New
	for column, want := range map[string]string{
		"big": "18446744073709551615", "low": "-9223372036854775808", "price": "1.50", "ok": "true", "name": `a"é`, "empty": "",
	} {
		if got, ok := row.Text(column); !ok || got != want {
			t.Errorf("%s is %q, %v; want %q", column, got, ok, want)
		}
	}
	for column, want := range map[string]string{"none": "null", "absent": ""} {
		_, ok := row.Text(column)
		Equal(t, column+" has text", ok, false)
		Equal(t, column, string(row.Value(column)), want)
	}
}

func FuzzParse(f *testing.F) {
	for text := range stored {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if e, err := change.Parse(body); err == nil {
			again := Must(change.Parse(e.AppendTo(nil)))
			Equal(t, "JSON", again.AppendTo(nil), e.AppendTo(nil))
		}
	})
}
