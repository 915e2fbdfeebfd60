package relay

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestTheTokenGuardsAllButHealth(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "token: sesame")
	f.Do(200, http.MethodGet, "/healthz", "")
	f.Do(200, http.MethodGet, "/readyz", "")
	for _, wrong := range []string{"", "Bearer ", "Bearer sesam", "Basic sesame", "sesame"} {
		f.Do(401, http.MethodPost, "/v1/streams/s", a, "Authorization", wrong)
		f.Do(401, http.MethodDelete, "/v1/streams/s/sinks/k", "", "Authorization", wrong)
		for _, path := range []string{"/v1/status", "/v1/streams/s/dead", "/nowhere", "/healthz/../v1/status"} {
			f.Do(401, http.MethodGet, path, "", "Authorization", wrong)
		}
	}
	f.Post("s", a, "Authorization", "bearer sesame", "Host", "relay.example", "Origin", "https://app.example")
}

func TestWithoutATokenWebPagesAreKeptOut(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "")
	f.Do(403, http.MethodPost, "/v1/streams/s", a, "Origin", "https://other.example")
	f.Do(403, http.MethodPost, "/v1/streams/s", a, "Origin", "null")
	f.Do(403, http.MethodPost, "/v1/streams/s", a, "Sec-Fetch-Site", "cross-site")
	f.Do(403, http.MethodGet, "/v1/status", "", "Host", "localhost.other.example:7470")
	f.Post("s", a, "Origin", "http://"+f.Address)
	f.Post("s", a, "Host", "localhost:7470")
	f.Post("s", a, "Host", "[::1]")
}

func TestAWriteTokenOnlyWrites(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "{token: sesame, write_tokens: [first, second]}")
	f.Post("s", a, "Authorization", "Bearer second")
	for _, path := range []string{"/v1/status", "/v1/streams/s/events", "/v1/streams/s/dead"} {
		f.Do(403, http.MethodGet, path, "", "Authorization", "Bearer first")
	}
	f.Do(403, http.MethodDelete, "/v1/streams/s/dead", "", "Authorization", "Bearer first")
}

func TestASignatureStandsForTheTokenOnItsStream(t *testing.T) {
	t.Parallel()
	const body = "{\n  \"_headers\": 1\n}\n{}"
	mac := hmac.New(sha256.New, []byte("shh"))
	mac.Write([]byte(body))
	signed := []string{"X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)), "X-GitHub-Delivery", "d1", "X-GitHub-Event", `pu"sh`, "Host", "hooks.example"}
	for token, elsewhere := range map[string]int{"token: sesame\n": 401, "": 403} {
		f := start(t, t.TempDir(), token+"streams: {hooks: {signature: {scheme: github, secret: shh}, keep_headers: [X-GitHub-Event, Absent]}}")
		f.Do(401, http.MethodPost, "/v1/streams/hooks", body)
		f.Do(401, http.MethodPost, "/v1/streams/hooks", body+"{}", signed...)
		f.Do(elsewhere, http.MethodPost, "/v1/streams/other", body, signed...)
		f.Do(elsewhere, http.MethodGet, "/v1/streams/hooks/events", body, signed...)
		f.Post("hooks", body, signed...)
		f.Post("hooks", body, signed...)
		Equal(t, "events", f.Do(200, http.MethodGet, "/v1/streams/hooks/events", "", "Authorization", "Bearer sesame").Body,
			`{"_headers":{"X-GitHub-Event":"pu\"sh"},"_headers":1}`+"\n"+`{"_headers":{"X-GitHub-Event":"pu\"sh"}}`+"\n")
	}
}

func TestTheWireIsNoWayRoundASignature(t *testing.T) {
	t.Parallel()
	address := FreeAddress()
	core := start(t, t.TempDir(), "{wire: {listen: '"+address+"'}, streams: {s: {signature: {scheme: github, secret: shh}}}}")
	edge := start(t, t.TempDir(), "streams: {s: {sinks: {k: {type: weir, timeout: 200ms, url: 'weir://"+address+"'}}}}")
	edge.Post("s", a)
	edge.AwaitSink("s", "k", func(k api.SinkStatus) bool { return strings.HasSuffix(k.LastError, errUnsigned.Error()) })
	Equal(t, "accepted, and kept by the sender", [...]uint64{core.Status().Streams["s"].Accepted, edge.checkSum("k").Backlog}, [...]uint64{0, 1})
}

func TestKeptHeadersCannotSwellARequestWithoutBound(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "streams: {s: {keep_headers: [Note]}}")
	Contains(t, f.Do(413, http.MethodPost, "/v1/streams/s", strings.Repeat("{}", 5000), "Note", strings.Repeat("x", 8000)).Body, "kept headers")
}
