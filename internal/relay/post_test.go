package relay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

const a, b = `{"a":1}`, `{"b":2}`

func gzipped(text string) string {
	var out bytes.Buffer
	w := Must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	Must(w.Write([]byte(text)))
	w.Close()
	return out.String()
}

func zstded(text string, options ...zstd.EOption) string {
	return string(Must(zstd.NewWriter(nil, options...)).EncodeAll([]byte(text), nil))
}

func TestEveryBodyShape(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "")
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	messages := []string{`{"message":"one"}`, `{"message":"{\"t\":2}"}`}
	for name, c := range map[string]struct {
		body    string
		headers []string
		want    []string
	}{
		"ndjson":       {a + "\n" + b + "\n", nil, []string{a, b}},
		"as-saved":     {"\uFEFF\r\n" + a + "\r\n\r\n" + b, nil, []string{a, b}},
		"utf-16":       {Must(utf16.String(a + "\r\n" + b)), nil, []string{a, b}},
		"array":        {"[" + a + "," + b + "]", []string{"Content-Type", "application/x-www-form-urlencoded"}, []string{a, b}},
		"concatenated": {a + b + "[" + a + "]", []string{"Content-Type", "application/json"}, []string{a, b, a}},
		"indented":     {"{\n  \"a\": 1\n}\n[\n  {\n    \"b\": 2\n  }\n]", nil, []string{a, b}},
		"exact":        {`{"z":1.0, "a":9007199254740993, "a":"\u0041 é"}`, nil, []string{`{"z":1.0,"a":9007199254740993,"a":"\u0041 é"}`}},
		"text":         {"\uFEFFone\r\n\r\n{\"t\":2}", []string{"Content-Type", "Text/Plain; charset=utf-8"}, messages},
		"gzip":         {gzipped("\uFEFF"+a) + gzipped(b), []string{"Content-Encoding", "gzip"}, []string{a, b}},
		"zstd":         {zstded("one\n") + zstded("{\"t\":2}"), []string{"Content-Encoding", "zstd", "Content-Type", "text/plain"}, messages},
	} {
		Equal(t, name, f.Post(name, c.body, c.headers...), api.Result{Accepted: len(c.want), Errors: []api.LineError{}})
		Equal(t, name, f.delivered(name), c.want)
	}
	Equal(t, "empty", f.Post("empty", " []\n").Accepted, 0)
}

func TestABadEventCostsOnlyItself(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "")
	large, deep := numbered(0, 1, 3<<20)[0], `{"d":`+strings.Repeat("[", 1000)+strings.Repeat("]", 1000)+"}"
	bad := []string{`{"cut":`, "42", large, deep, "{\"s\":\"\xff\"}"}
	for stream, body := range map[string]string{
		"lines": a + "\n" + ndjson(bad) + "\n" + b,
		"array": "[" + a + ",\n" + a + ",\n" + strings.Join(bad[1:], ",\n") + "]",
	} {
		bad, good := bad, []string{a, b}
		if stream == "array" {
			bad, good = bad[1:], []string{a, a}
		}
		result := f.Post(stream, body)
		Equal(t, "counts", [...]int{result.Accepted, result.Rejected}, [...]int{2, len(bad)})
		Equal(t, "good events", f.delivered(stream), good)
		for i, letter := range f.Dead(stream) {
			Equal(t, "error", result.Errors[i], api.LineError{Line: 7 - len(bad) + i, Error: letter.Error})
			kept := letter.Text + string(letter.Base64)
			if letter.File != "" {
				kept = string(Must(os.ReadFile(letter.File)))
			}
			SameList(t, "dead letter", []string{kept}, bad[i:i+1])
		}
		Equal(t, "dead", f.Status().Streams[stream].Dead, uint64(len(bad)))
	}

	result := f.Post("many", a+strings.Repeat("\nx", 500))
	Equal(t, "counts", [...]int{result.Rejected, len(result.Errors), len(f.Dead("many"))}, [...]int{500, 100, 500})
	Equal(t, "all bad, by request", f.Post("bad?lines=true", "[{\n}]").Rejected, 2)
}

func TestRefusalsNameTheCauseAndStoreNothing(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "streams: {small: {buffer: {max_size: 64KiB}}}")
	swollen := strings.Repeat(" ", 32<<20) + a
	for name, c := range map[string]struct {
		stream, body string
		encoding     string
		code         int
		want         string
	}{
		"not JSON":               {"s", "hello", "", 400, "line 1, column 1"},
		"nothing good":           {"s", "[1,2]", "", 400, "must be a JSON object"},
		"broken array":           {"s", "[" + a + ",\n" + b + "\n", "", 400, "line 3, column 1: unexpected end"},
		"broken under a bracket": {"s", "[\n" + a + ",\n" + b + "\n,]", "", 400, "line 4, column 2"},
		"broken document":        {"s", "{\"list\": [\n  " + a + "\n  oops]}", "", 400, "line 3, column 3"},
		"deep":                   {"s", strings.Repeat("[", 1<<20), "", 400, "1000 levels"},
		"too many bad":           {"s", a + strings.Repeat("\n1", 100_001), "", 400, "limit of 100000"},
		"large event":            {"s", numbered(0, 1, 2<<20)[0], "", 413, "1 MiB"},
		"swollen gzip":           {"s", gzipped(swollen), "gzip", 413, "32 MiB"},
		"swollen zstd":           {"s", zstded(swollen), "zstd", 413, "32 MiB"},
		"zstd window":            {"s", zstded(swollen[:20<<20], zstd.WithWindowSize(16<<20), zstd.WithSingleSegment(false)), "zstd", 413, "8 MiB"},
		"cut gzip":               {"s", gzipped(a)[:15], "gzip", 400, "unexpected EOF"},
		"not gzip":               {"s", a + a, "gzip", 400, "gzip: invalid header"},
		"other encoding":         {"s", a, "br", 415, "use gzip or zstd"},
		"never fits":             {"small", ndjson(numbered(0, 100, 1000)), "", 413, "the buffer holds 65536"},
		"capital":                {"Logs", a, "", 400, "stream name"},
		"leading dot":            {".s", a, "", 400, "stream name"},
		"long name":              {strings.Repeat("s", 65), a, "", 400, "stream name"},
		"no name":                {"", a, "", 400, "stream name"},
		"parent":                 {"..", a, "", 400, "stream name"},
		"escaped path":           {"..%2Fs", a, "", 400, "stream name"},
		"nested name":            {"s/t", a, "", 400, "stream name"},
	} {
		answer := f.Do(c.code, http.MethodPost, "/v1/streams/"+c.stream, c.body, "Content-Encoding", c.encoding)
		Contains(t, name+": "+Decode[api.Error](answer.Body)[0].Error, c.want)
	}
	streams := f.Status().Streams
	Equal(t, "streams, and events in the one configured", [...]int{len(streams), int(streams["small"].Accepted)}, [...]int{1, 0})
	Equal(t, "spooled files left", len(Must(os.ReadDir(filepath.Join(f.dir, "data", "spool")))), 0)
	Equal(t, "Allow", f.Do(405, http.MethodGet, "/v1/streams/s", "").Header.Get("Allow"), "POST")
	f.Do(404, http.MethodGet, "/v1/streams/s/dead", "")
	f.Do(404, http.MethodPost, "/v1/streams%2Fs", a)
}

func TestUnconfiguredStreamsAreLimited(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := start(t, dir, "streams: {named: {}}")
	for i := range maxUnconfigured {
		f.Post(fmt.Sprint("s", i), a)
	}
	f.stop()
	f = start(t, dir, "streams: {named: {}}")
	Contains(t, f.Do(400, http.MethodPost, "/v1/streams/more", a).Body, "256 unconfigured")
	f.Post("named", a)
	f.Post("s255", b)
	Equal(t, "events", f.delivered("s255"), []string{a, b})
}

func TestIdempotencyKey(t *testing.T) {
	t.Parallel()
	dir, body := t.TempDir(), a+"\nbad\n"+b
	f := start(t, dir, "")
	first := f.Post("s", body, "Idempotency-Key", "k")
	Equal(t, "repeat", f.Post("s", body, "Idempotency-Key", "k"), first)
	f.stop()

	f = start(t, dir, "")
	Equal(t, "repeat after a restart", f.Post("s", body, "Idempotency-Key", "k"), first)
	for _, other := range []string{a, a + "\nworse\n" + b} {
		Contains(t, f.Do(422, http.MethodPost, "/v1/streams/s", other, "Idempotency-Key", "k").Body, "Idempotency-Key")
	}
	f.Post("s", a, "Idempotency-Key", "other")
	for _, other := range []string{"", a + "\nbad"} {
		f.Do(422, http.MethodPost, "/v1/streams/s", other, "Idempotency-Key", "other")
	}
	f.Post("s", a)
	Equal(t, "events", f.delivered("s"), []string{a, b, a, a})
	Equal(t, "dead letters", len(f.Dead("s")), 1)
}

// WEIR_JSON_CASES names a directory of files that each hold one valid JSON value.
func TestValidJSONIsStoredAsSent(t *testing.T) {
	t.Parallel()
	values := []string{`-0`, `1E400`, `[ ]`, `"\ud83d"`, `{"":{"":null}}`, `"\u0000\ud834\udd1e\uFFFF"`, "\"\u2028\x7f\"", " [\n1 ,\t2]\r\n"}
	if dir := os.Getenv("WEIR_JSON_CASES"); dir != "" {
		for _, path := range Must(filepath.Glob(filepath.Join(dir, "*.json"))) {
			values = append(values, string(Must(os.ReadFile(path))))
		}
	}
	f := start(t, t.TempDir(), "")
	var want []string
	for _, value := range values {
		var compact bytes.Buffer
		Equal(t, "error", json.Compact(&compact, []byte(`{"v":`+value+`}`)), nil)
		want = append(want, compact.String())
		f.Post("s", `{"v":`+value+`}`)
	}
	SameList(t, "events", f.delivered("s"), want)
	for i, stored := range Decode[api.Stored](f.Do(200, http.MethodGet, "/v1/streams/s/events?offsets=true", "").Body) {
		Equal(t, "listed event", string(stored.Event), want[i])
	}
	t.Log(len(want), "values")
}
