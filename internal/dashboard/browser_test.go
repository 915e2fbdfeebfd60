package dashboard_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	. "github.com/weirflow/weir/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "a directory to save screenshots in")

// The tests share one Chromium, which the first to need it starts.
var chromium struct {
	once sync.Once
	ctx  context.Context
	stop context.CancelFunc
	err  error
}

func TestMain(m *testing.M) {
	m.Run()
	if chromium.stop != nil {
		_ = chromedp.Cancel(chromium.ctx)
		chromium.stop()
	}
}

func browser(t *testing.T) context.Context {
	path := Need(t, "chromium")
	chromium.once.Do(func() {
		options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
			chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("lang", "en-US"),
			chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
		chromium.ctx, chromium.stop = chromedp.NewExecAllocator(context.Background(), options...)
		chromium.ctx, _ = chromedp.NewContext(chromium.ctx)
		chromium.err = chromedp.Do(chromium.ctx)
	})
	Equal(t, "Chromium's error", chromium.err, nil)
	return chromium.ctx
}

// A page is the dashboard in a window of its own. An exception, or anything that the
// security policy had to block, fails its test.
type page struct {
	t   *testing.T
	ctx context.Context
}

func open(t *testing.T, address string) page {
	ctx, closeWindow := chromedp.NewContext(browser(t), chromedp.WithNewWindow(true))
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	p := page{t, ctx}
	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == "error") {
				t.Errorf("the console has: %v", m)
			}
		}
	})
	t.Cleanup(func() {
		closeWindow()
		cancel()
		watching.Wait()
	})
	p.emulate(desktop, "light")
	p.do(chromedp.Navigate("http://" + address))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	Equal(p.t, "the browser's error", chromedp.Do(p.ctx, steps...), nil)
}

const desktop, phone = 1280, 360

func (p page) emulate(width int64, scheme string) {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(width, 1200))
	Must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
		{Name: "prefers-color-scheme", Value: scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}}))
}

func evaluate[T any](p page, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression))
	Equal(p.t, "the error of "+expression, err, nil)
	return value
}

// text returns what can be seen in the elements that match.
func (p page) text(selector string) string {
	p.t.Helper()
	return evaluate[string](p, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join("\n")`, selector))
}

func (p page) count(selector string) int {
	p.t.Helper()
	return evaluate[int](p, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).length`, selector))
}

func (p page) await(selector string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		Eventually(p.t, fmt.Sprintf("%s shows %q", selector, part), func() bool { return strings.Contains(p.text(selector), part) })
	}
}

func (p page) awaitCount(selector string, want int) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("there are %d of %s", want, selector), func() bool { return p.count(selector) == want })
}

func (p page) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p page) enter(selector, keys string) {
	p.t.Helper()
	p.do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// fits fails if the page or its dialog would scroll sideways, and saves a screenshot if asked to.
func (p page) fits(name string) {
	p.t.Helper()
	if *screenshots != "" {
		Equal(p.t, "error", os.WriteFile(filepath.Join(*screenshots, name+".png"), Must(chromedp.Run(p.ctx, chromedp.CaptureScreenshot())), 0o600), nil)
	}
	Equal(p.t, "what is too wide in "+name,
		evaluate[string](p, `[...document.querySelectorAll("html, dialog, #letters, #alerts, .node")].filter(e => e.scrollWidth > e.clientWidth).map(e => e.outerHTML.slice(0, 200)).join()`), "")
}
