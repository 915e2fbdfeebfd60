package relay

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

// testdata/format-1 is what a relay with this config left after this request and one
// more good event, while its sink failed the key "stuck" and rejected the key "bad".
// It is never rewritten.
const (
	formatOneConfig  = "streams: {s: {key: k, id: e, buffer: {retain: 876000h}, sinks: {api: {type: http, url: "
	formatOneRequest = `{"k":"stuck","e":1}
{"k":"bad","e":2}
{"k":"good","e":3}
{"k":"good","e":3}
{"k":"stuck","e":4}
not JSON`
)

func TestADataDirectoryOfFormatOneOpensWhole(t *testing.T) {
	t.Parallel()
	dir, receiver := t.TempDir(), NewReceiver(t)
	Equal(t, "error", os.CopyFS(filepath.Join(dir, "data"), os.DirFS(filepath.Join("testdata", "format-1"))), nil)
	f := start(t, dir, formatOneConfig+receiver.URL+"}}}}")
	f.Post("s", formatOneRequest, "Idempotency-Key", "first")
	f.Post("s", `{"k":"good","e":3}`)

	f.AwaitSink("s", "api", Drained)
	k, letters := f.checkSum("api"), f.Dead("s")
	Equal(t, "delivered, duplicate and dead", [...]uint64{k.Delivered, k.Duplicate, k.Dead}, [...]uint64{4, 2, 1})
	Equal(t, "what was parked", receiver.Lines(""), []string{`{"k":"stuck","e":1}`, `{"k":"stuck","e":4}`})
	Equal(t, "dead letters", []string{letters[0].Text, string(letters[1].Event)}, []string{"not JSON", `{"k":"bad","e":2}`})
}
