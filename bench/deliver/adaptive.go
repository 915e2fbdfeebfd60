package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/deliver"
)

const (
	serviceTime = 20 * time.Millisecond
	perRequest  = 10
	mostRefused = 0.02
)

// capacities is how many requests the server works on at once, phase by phase.
var capacities = []int64{16, 48, 8, 32}

func adaptiveCase(quick bool) measure.Case {
	phase := 8 * time.Second
	if quick {
		phase = 3 * time.Second
	}
	return measure.Case{
		Name: "deliver/adaptive", Unit: "events/s", Target: 0.9,
		Weir:  func(ctx context.Context) (float64, error) { return adaptiveRate(ctx, phase, quick) },
		Peers: []measure.Peer{{Name: "the best fixed concurrency for each phase", Trial: func(ctx context.Context) (float64, error) { return fixedRate(ctx, phase/4) }}},
	}
}

// A limitedAPI answers 429 to a request beyond its capacity.
type limitedAPI struct {
	capacity, inFlight atomic.Int64
	served, refused    atomic.Int64
	check              *orderCheck // nil if order is not asked for
}

func (a *limitedAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // One cut short fails the check.
	defer a.inFlight.Add(-1)
	if a.inFlight.Add(1) > a.capacity.Load() {
		a.refused.Add(1)
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	time.Sleep(serviceTime)
	a.served.Add(int64(bytes.Count(body, []byte("\n"))))
	if a.check == nil {
		return
	}
	a.check.mu.Lock()
	defer a.check.mu.Unlock()
	for line := range bytes.Lines(body) {
		n, _ := strconv.Atoi(string(bytes.Trim(line, "{\"n:}\n")))
		a.check.see(n%keyCount, uint32(n/keyCount))
	}
}

// endless is a source that always has more.
type endless struct{ next atomic.Uint64 }

func (*endless) Commit(context.Context, weir.Progress) error { return nil }

func (e *endless) Fetch(_ context.Context, limit weir.Size) (run weir.Run, _ error) {
	for range limit.Count {
		n := e.next.Add(1) - 1
		run.Messages = append(run.Messages, weir.Message{Offset: n, Key: strconv.AppendUint(nil, n%keyCount, 10), Body: fmt.Appendf(nil, `{"n":%d}`, n)})
	}
	return run, nil
}

func serve(api *limitedAPI, use func(weir.Sink) error) error {
	server := httptest.NewServer(api)
	defer server.Close()
	sink, err := webhook.New(webhook.Config{URL: server.URL})
	if err != nil {
		return err
	}
	defer sink.Close()
	return use(sink)
}

// adaptiveRate is the mean over all phases, the time to adapt included.
func adaptiveRate(ctx context.Context, phase time.Duration, quick bool) (float64, error) {
	api, length := &limitedAPI{check: &orderCheck{}}, phase*time.Duration(len(capacities))
	api.capacity.Store(capacities[0])
	err := serve(api, func(sink weir.Sink) error {
		d, err := deliver.Open(&endless{}, sink, deliver.Config{Order: deliver.ByKey, Batch: weir.Size{Count: perRequest}})
		if err != nil {
			return err
		}
		began := time.Now()
		return runUntil(ctx, d, func() bool {
			elapsed := time.Since(began)
			api.capacity.Store(capacities[min(int(elapsed/phase), len(capacities)-1)])
			return elapsed >= length
		})
	})
	served, refused := float64(api.served.Load()), float64(api.refused.Load())
	share := refused / (refused + served/perRequest)
	fmt.Fprintf(os.Stderr, "deliver/adaptive: %.2f%% of requests were refused\n", 100*share)
	if share >= mostRefused && !quick {
		err = errors.Join(err, errors.New("too many requests were refused"))
	}
	return served / length.Seconds(), errors.Join(err, api.check.err)
}

// fixedRate has exactly as many workers as each phase has capacity. They have
// nothing to learn, so their phases can be shorter.
func fixedRate(ctx context.Context, phase time.Duration) (rate float64, _ error) {
	api, source := &limitedAPI{}, &endless{}
	err := serve(api, func(sink weir.Sink) error {
		for _, capacity := range capacities {
			api.capacity.Store(capacity)
			api.served.Store(0)
			var workers sync.WaitGroup
			began := time.Now()
			for range capacity {
				workers.Go(func() {
					for time.Since(began) < phase {
						run, _ := source.Fetch(ctx, weir.Size{Count: perRequest})
						_ = sink.Write(ctx, run.Messages) // Only what the server served is counted.
					}
				})
			}
			workers.Wait()
			rate += float64(api.served.Load()) / time.Since(began).Seconds() / float64(len(capacities))
		}
		return ctx.Err()
	})
	return rate, err
}
