package httplimit_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/httplimit"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

var oneSlot = limit.GateConfig{Concurrency: limit.ConcurrencyConfig{Max: 1}}

func get(ctx context.Context, h http.Handler, path, priority string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil), httptest.NewRecorder()
	r.Header.Set(httplimit.PriorityHeader, priority)
	h.ServeHTTP(w, r)
	return w
}

func taking(d time.Duration) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { time.Sleep(d) }
}

func TestRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := oneSlot
		limits.Rate = Must(limit.NewRate(limit.RateConfig{PerSecond: 0.01, Burst: 3}))
		h := Must(httplimit.NewServer(httplimit.ServerConfig{Limits: limits})).Wrap(taking(time.Second))
		var first sync.WaitGroup
		first.Go(func() { Equal(t, "the first", get(t.Context(), h, "/", "").Code, 200) })
		defer first.Wait()
		synctest.Wait()

		full := get(t.Context(), h, "/", "")
		Equal(t, "code", full.Code, 503)
		Equal(t, "Retry-After", full.Header().Get("Retry-After"), "1")
		Equal(t, "unprocessed", full.Header().Get(httplimit.UnprocessedHeader), "1")

		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		Equal(t, "out of time in line", get(brief, h, "/", "").Code, 503)

		overRate := get(t.Context(), h, "/", "")
		Equal(t, "code", overRate.Code, 429)
		wait, _ := weir.RetryAfter(httplimit.Busy(overRate.Result()))
		Equal(t, "waits for the quota", wait.Round(10*time.Second), 100*time.Second)
	})
}

func TestAHandlerPassesBusyOn(t *testing.T) {
	w := httptest.NewRecorder()
	Equal(t, "another error", httplimit.Refuse(w, io.EOF), false)
	Equal(t, "busy", httplimit.Refuse(w, fmt.Errorf("save: %w", weir.Busy(1200*time.Millisecond, errors.New("secret")))), true)
	Equal(t, "answer", []string{fmt.Sprint(w.Code), w.Header().Get("Retry-After"), w.Header().Get("Retry-After-Ms"), w.Body.String()},
		[]string{"503", "2", "1200", "busy: try again later\n"})
	Equal(t, "unprocessed", w.Header().Get(httplimit.UnprocessedHeader), "")
}

func TestAClientCanRaiseItsPriorityOnlyIfTrusted(t *testing.T) {
	trust := func(_ *http.Request, claimed limit.Priority) limit.Priority { return claimed }
	for want, rank := range map[string]func(*http.Request, limit.Priority) limit.Priority{
		"/normal:normal /normal:normal /junk:normal /high:normal /low:low ": nil,
		"/normal:normal /high:high /normal:normal /junk:normal /low:low ":   trust,
	} {
		synctest.Test(t, func(t *testing.T) {
			var served string
			h := Must(httplimit.NewServer(httplimit.ServerConfig{Limits: oneSlot, Priority: rank})).Wrap(
				http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					time.Sleep(time.Millisecond)
					served += fmt.Sprint(r.URL.Path, ":", limit.PriorityOf(r.Context()), " ")
				}))
			var clients sync.WaitGroup
			for _, claim := range []string{"normal", "low", "normal", "junk", "high"} {
				clients.Go(func() { get(t.Context(), h, "/"+claim, claim) })
				synctest.Wait()
			}
			clients.Wait()
			Equal(t, "order", served, want)
		})
	}
}

func TestOnlyLoadLowersTheLimit(t *testing.T) {
	const panics = 0
	for code, want := range map[int]int{200: 10, 404: 10, 429: 10, 500: 10, panics: 10, 503: 4, 504: 4} {
		synctest.Test(t, func(t *testing.T) {
			server := Must(httplimit.NewServer(httplimit.ServerConfig{}))
			h := server.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(time.Millisecond)
				if code == panics {
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(http.StatusEarlyHints)
				w.WriteHeader(code)
			}))
			for range 200 {
				func() {
					defer func() { Equal(t, "panicked", recover() != nil, code == panics) }()
					get(t.Context(), h, "/", "")
				}()
			}
			stats := server.Stats()
			Equal(t, fmt.Sprint("limit after ", code), stats.Limit, want)
			Equal(t, "latency learnt", stats.Baseline > 0, code == 200)
			Equal(t, "in flight", stats.InFlight, 0)
		})
	}
}

func TestAClientThatHoldsOnDoesNotHoldASlot(t *testing.T) {
	const request = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
	for name, c := range map[string]struct {
		request   string
		longLived bool
		start     func(http.ResponseWriter, *http.Request)
	}{
		"flush":     {request: request, start: func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() }},
		"long poll": {request: request, longLived: true, start: func(http.ResponseWriter, *http.Request) {}},
		"hijack": {request: request, start: func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
				conn.Close()
			}
		}},
		"slow upload": {request: "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nab", start: func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
		}},
		"slow download": {request: request, start: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, 32<<20))
		}},
		"slow copy": {request: request, start: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.CopyN(w, bytes.NewReader(make([]byte, 32<<20)), 32<<20)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			started := make(chan struct{})
			server := Must(httplimit.NewServer(httplimit.ServerConfig{Limits: oneSlot, LongLived: func(*http.Request) bool { return c.longLived }}))
			listener := httptest.NewServer(server.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				close(started)
				c.start(w, r)
				<-t.Context().Done()
			})))
			t.Cleanup(listener.Close)
			conn := Must(net.Dial("tcp", listener.Listener.Addr().String()))
			defer conn.Close()
			Must(io.WriteString(conn, c.request))
			<-started
			Eventually(t, "the slot is free", func() bool { return server.Stats().InFlight == 0 })
			Equal(t, "counted as a stream", server.Stats().Streams == 1, c.longLived)
		})
	}
}

func TestASlowHandlerKeepsItsSlotAfterAQuickUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := Must(httplimit.NewServer(httplimit.ServerConfig{}))
		server.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			Equal(t, "body", string(Must(io.ReadAll(r.Body))), "x")
			time.Sleep(time.Minute)
			Equal(t, "in flight", server.Stats().InFlight, 1)
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", bytes.NewBufferString("x")))
	})
}

func TestNetHTTPStillWorksThroughTheMiddleware(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	files := func() int { return len(Must(os.ReadDir(temp))) }
	listener := httptest.NewServer(Must(httplimit.NewServer(httplimit.ServerConfig{})).Wrap(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			deadlineErr := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour))
			fmt.Fprintln(w, deadlineErr, r.ParseMultipartForm(1), files())
		})))
	defer listener.Close()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	Must(Must(form.CreateFormFile("f", "f")).Write(make([]byte, 100)))
	form.Close()
	response, err := listener.Client().Post(listener.URL, form.FormDataContentType(), &body)
	Equal(t, "error", err, nil)
	defer response.Body.Close()
	Equal(t, "answer", Must(bufio.NewReader(response.Body).ReadString('\n')), "<nil> <nil> 1\n")
	Eventually(t, "the form's file is removed", func() bool { return files() == 0 })
}

func TestAHandlerThatCopiesFromASlowSourceKeepsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := Must(httplimit.NewServer(httplimit.ServerConfig{}))
		backend, writing := io.Pipe()
		time.AfterFunc(time.Minute, func() {
			defer writing.Close()
			Equal(t, "in flight", server.Stats().InFlight, 1)
		})
		get(t.Context(), server.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { Must(io.Copy(w, backend)) })), "/", "")
	})
}

func TestAHandlerThatHasRunCannotPassOnThatNoneHas(t *testing.T) {
	for _, longLived := range []bool{false, true} {
		server := Must(httplimit.NewServer(httplimit.ServerConfig{LongLived: func(*http.Request) bool { return longLived }}))
		answer := get(t.Context(), server.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(httplimit.UnprocessedHeader, "1") // As a proxy copies it from its backend.
			w.WriteHeader(http.StatusServiceUnavailable)
		})), "/", "")
		Equal(t, "unprocessed", answer.Header().Get(httplimit.UnprocessedHeader), "")
	}
}

func TestAStreamCanAskWhenItsClientLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := Must(httplimit.NewServer(httplimit.ServerConfig{LongLived: func(*http.Request) bool { return true }}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		get(ctx, server.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			<-w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
		})), "/", "")
		Equal(t, "it was told after", time.Since(began), time.Minute)
	})
}
