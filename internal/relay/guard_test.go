package relay

import (
	"net/http"
	"testing"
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
