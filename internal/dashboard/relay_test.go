package dashboard_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/relay"
	. "github.com/weirflow/weir/internal/testenv"
)

// runRelay runs a real relay until the test ends, or stop is called.
func runRelay(t *testing.T, address, yaml string) (_ Endpoint, stop func()) {
	dir := t.TempDir()
	cfg := Must(config.Load(WriteFile(t, dir, "weir.yaml", yaml)))
	cfg.Listen, cfg.Data = address, filepath.Join(dir, "data")
	r := Must(relay.Open(cfg, io.Discard, slog.New(slog.NewTextHandler(t.Output(), nil))))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		Equal(t, "Run's error", <-done, nil)
	})
	t.Cleanup(stop)
	return Endpoint{T: t, Address: r.Addr().String()}, stop
}

const anyPort = "127.0.0.1:0"

func ordersTo(sink *Receiver) string {
	return fmt.Sprintf("streams: {orders: {sinks: {api: {type: http, url: %q}, copy: {type: stdout}}}}", sink.URL)
}

func TestAStalledSinkIsDiagnosed(t *testing.T) {
	t.Parallel()
	sink := NewReceiver(t)
	sink.Refuse(map[string]int{"": http.StatusBadGateway})
	r, _ := runRelay(t, anyPort, ordersTo(sink))
	r.Post("orders", strings.Repeat(`{"n":1}`, 1234))
	p := open(t, r.Address)

	p.await("#verdict .kind", "SINK IS DOWN")
	Eventually(t, "the sentence is that of weir status", func() bool { return p.text("#verdict .sentence") == r.Status().Bottleneck })
	Equal(t, "marked nodes", p.count(".node.marked"), 1)
	Contains(t, p.text(".node.marked"), "sink api", "Bottleneck", "1,234", "not draining", "502 Bad Gateway: not that one")
	p.awaitCount("canvas", 5)
	p.await(".legend", "api 1,234", "copy 0")
	Eventually(t, "every chart has been painted", func() bool {
		return evaluate[bool](p, `[...document.querySelectorAll("canvas")].every(c => c.getContext("2d").getImageData(0, 0, c.width, c.height).data.some(Boolean))`)
	})

	for scheme, background := range map[string]string{"light": "rgb(243, 245, 248)", "dark": "rgb(14, 19, 25)"} {
		for _, width := range []int64{desktop, phone} {
			p.emulate(width, scheme)
			Equal(t, "background", evaluate[string](p, "getComputedStyle(document.body).backgroundColor"), background)
			Eventually(t, "the charts have the new width", func() bool {
				return evaluate[bool](p, `[...document.querySelectorAll("canvas")].every(c => c.clientWidth === c.closest(".plot").clientWidth)`)
			})
			p.fits(fmt.Sprint("stalled-", scheme, "-", width))
		}
	}
	Equal(t, "outside requests", evaluate[int](p, `performance.getEntriesByType("resource").filter(e => !e.name.startsWith(location.origin)).length`), 0)

	sink.Refuse(nil)
	p.await("#verdict .sentence", "No bottleneck")
	Equal(t, "marked nodes", p.count(".node.marked"), 0)
}

const markup = `<img src=x onerror=document.title='broken'></pre><script>document.title='broken'</script>`

func TestDeadLettersAreReadAsSentAndRetried(t *testing.T) {
	t.Parallel()
	sink := NewReceiver(t)
	sink.Refuse(map[string]int{"bad": http.StatusUnprocessableEntity})
	r, _ := runRelay(t, anyPort, ordersTo(sink))
	exact := `{"bad":12345678901234567890123,"2":1.10,"1":1e400,"event":"\u00e9,\"event\":","html":"` + markup + `"}`
	long := `{"bad":"` + strings.Repeat("w", 200_000) + `the end"}`
	r.Post("orders", exact+"\n"+long+"\n"+markup+"\n\xff\xfe\n{}")
	r.AwaitSink("orders", "api", func(s api.SinkStatus) bool { return s.Dead == 2 })
	p := open(t, r.Address)

	p.await("button.letters", "4 dead letters")
	p.click("button.letters")
	p.awaitCount("#letters li", 4)
	Equal(t, "payloads", strings.Split(p.text("#letters pre"), "\n"), []string{markup, "//4=", exact, long[:1000] + "…"})
	Equal(t, "elements made of text", evaluate[int](p, `document.querySelectorAll("dialog img, dialog script").length`), 0)
	p.fits("dead")
	p.emulate(phone, "dark")
	p.fits("dead-phone")
	p.click("#letters button")
	p.await("#letters pre", "the end")

	sink.Refuse(nil)
	p.await("#dead-retry", "Retry 2 letters")
	p.click("#dead-retry")
	p.await("#dead-outcome", "2 dead letters delivered, 0 rejected again")
	Equal(t, "events at the sink", len(sink.Lines(`{"bad":`)), 2)
	p.awaitCount("#letters li", 2)
	p.await("#dead-retry:disabled", "Retry 0 letters")
}

func TestTheTokenIsAskedFor(t *testing.T) {
	t.Parallel()
	const token = "sésame-✓"
	r, _ := runRelay(t, anyPort, "token: "+token+"\nwrite_tokens: [writer]")
	r.Post("private", "{}", "Authorization", "Bearer writer")
	p := open(t, r.Address)

	p.await("#login", "needs its token")
	p.enter("#token", "wrong\r")
	p.await("#refusal", "not the relay's token")
	p.fits("token")
	p.enter("#token", "writer\r")
	p.await("#refusal", "may only send events")
	Equal(t, "streams", p.count(".stream"), 0)
	p.enter("#token", token+"\r")
	p.await(".stream h2", "private")
	Equal(t, "the token's traces", evaluate[string](p, `location.search + location.hash + document.cookie + Object.keys(localStorage) +
		performance.getEntries().map(e => e.name).filter(url => url.includes("same-"))`), "")

	p.do(chromedp.Reload())
	p.await(".stream h2", "private")
	Must(chromedp.RunResponse(p.ctx, chromedp.Click(chromedp.CSS("#forget"))))
	p.await("#login", "needs its token")
}

func TestTheRelayGoesAwayAndComesBack(t *testing.T) {
	t.Parallel()
	r, stop := runRelay(t, FreeAddress(), "")
	p := open(t, r.Address)
	p.await("#empty", "No streams yet", "http://"+r.Address+"/v1/streams/logs")
	p.fits("empty")
	r.Post("before", "{}")
	p.await(".stream h2", "before")
	Equal(t, "hints", p.count("#empty"), 0)

	stop()
	p.await("#away", "not answering", "What is below is from")
	p.fits("away")
	r, _ = runRelay(t, r.Address, "")
	r.Post("__proto__", "{}")
	Eventually(t, "only the new stream is shown", func() bool { return p.text(".stream h2") == "__proto__" })
	Equal(t, "warnings", p.count("#away"), 0)
}

func TestOnlyTheFilesNeedNoToken(t *testing.T) {
	t.Parallel()
	r, _ := runRelay(t, anyPort, "token: secret")
	for path, kind := range map[string]string{"/": "text/html", "/assets/main.js": "text/javascript", "/assets/uplot-license.txt": "text/plain"} {
		header := r.Do(http.StatusOK, http.MethodGet, path, "").Header
		Contains(t, header.Get("Content-Type"), kind)
		Contains(t, header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'")
	}
	for _, path := range []string{"/v1/status", "/assets/", "/assets/absent.js"} {
		r.Do(http.StatusUnauthorized, http.MethodGet, path, "")
	}
	Contains(t, r.Do(http.StatusNotFound, http.MethodPost, "/", "{}", "Authorization", "Bearer secret").Body, "events go to POST /v1/streams/")
}
