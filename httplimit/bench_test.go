package httplimit_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir/httplimit"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

// BenchmarkServer is the middleware's cost around a handler that only echoes, 4 KiB at a time.
func BenchmarkServer(b *testing.B) {
	buf := make([]byte, 4<<10)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for n, _ := r.Body.Read(buf); n > 0; n, _ = r.Body.Read(buf) {
			Must(w.Write(buf[:n]))
		}
	})
	for _, size := range []int{0, 20, 1 << 20} {
		for name, h := range map[string]http.Handler{"bare": echo, "limited": Must(httplimit.NewServer(httplimit.ServerConfig{})).Wrap(echo)} {
			b.Run(fmt.Sprintf("%dB/%s", size, name), func(b *testing.B) {
				body := bytes.NewReader(make([]byte, size))
				w, r := &httptest.ResponseRecorder{}, httptest.NewRequest(http.MethodPost, "/", body)
				if size == 0 {
					r.Body = http.NoBody
				}
				b.ReportAllocs()
				for b.Loop() {
					Must(body.Seek(0, io.SeekStart))
					h.ServeHTTP(w, r)
				}
			})
		}
	}
}

type instant struct{ response http.Response }

func (i *instant) RoundTrip(*http.Request) (*http.Response, error) { return &i.response, nil }

// BenchmarkTransport is the transport's cost around a base that does nothing.
func BenchmarkTransport(b *testing.B) {
	transport := Must(httplimit.NewTransport(httplimit.TransportConfig{Base: &instant{http.Response{StatusCode: http.StatusOK, Body: http.NoBody}}}))
	r := httptest.NewRequest(http.MethodGet, "http://127.0.0.1/", nil)
	b.ReportAllocs()
	for b.Loop() {
		response, err := transport.RoundTrip(r)
		if err != nil {
			b.Fatal(err)
		}
		response.Body.Close()
	}
}

// BenchmarkOverload offers a server on loopback four times what it can take, with
// one request in fifty urgent. Goodput is what succeeds within the clients' deadline.
func BenchmarkOverload(b *testing.B) {
	const workers, work = 8, 20 * time.Millisecond
	for _, mode := range []string{"unprotected", "server", "server+transport"} {
		b.Run(mode, func(b *testing.B) {
			pool := make(chan struct{}, workers)
			var h http.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				select {
				case pool <- struct{}{}:
					time.Sleep(work)
					<-pool
				case <-r.Context().Done():
				}
			})
			if mode != "unprotected" {
				h = Must(httplimit.NewServer(httplimit.ServerConfig{
					Priority: func(_ *http.Request, claimed limit.Priority) limit.Priority { return claimed },
				})).Wrap(h)
			}
			listener := httptest.NewServer(h)
			defer listener.Close()
			client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2000}}
			defer client.CloseIdleConnections()
			if mode == "server+transport" {
				client.Transport = Must(httplimit.NewTransport(httplimit.TransportConfig{Base: client.Transport}))
			}
			for b.Loop() {
				overload(b, client, listener.URL, work/workers)
			}
		})
	}
}

func overload(b *testing.B, client *http.Client, url string, capacityGap time.Duration) {
	const warmUp, measured, deadline = 2 * time.Second, 3 * time.Second, time.Second
	var (
		mu         sync.Mutex
		latencies  = map[limit.Priority][]time.Duration{}
		urgentSent float64
		calls      sync.WaitGroup
	)
	start, gap := time.Now(), capacityGap/4
	// Load goes on until the last measured call is over, so that none finds the server idle.
	for i := range int((warmUp + measured + deadline) / gap) {
		due := time.Duration(i) * gap
		time.Sleep(due - time.Since(start))
		priority, counts := limit.Normal, due >= warmUp && due < warmUp+measured
		if i%50 == 0 {
			priority = limit.High
			if counts {
				urgentSent++
			}
		}
		calls.Go(func() {
			ctx, cancel := context.WithDeadline(limit.WithPriority(b.Context(), priority), start.Add(due+deadline))
			defer cancel()
			if succeeds(ctx, client, url) && counts {
				mu.Lock()
				defer mu.Unlock()
				latencies[priority] = append(latencies[priority], time.Since(start)-due)
			}
		})
	}
	calls.Wait()
	normal, urgent := latencies[limit.Normal], latencies[limit.High]
	b.ReportMetric(100*float64(len(normal)+len(urgent))/float64(measured/capacityGap), "goodput-%")
	b.ReportMetric(100*float64(len(urgent))/urgentSent, "urgent-served-%")
	b.ReportMetric(percentile(normal, 50), "normal-p50-ms")
	b.ReportMetric(percentile(urgent, 99), "urgent-p99-ms")
}

func succeeds(ctx context.Context, client *http.Client, url string) bool {
	r := Must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))
	r.Header.Set(httplimit.PriorityHeader, limit.PriorityOf(ctx).String())
	response, err := client.Do(r)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}

func percentile(latencies []time.Duration, p int) (milliseconds float64) {
	if len(latencies) == 0 {
		return 0
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*p/100].Seconds() * 1000
}
