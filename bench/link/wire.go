package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/wire"
)

const (
	wireCallers = 256
	wireStream  = "bench"

	// wireEvent has 200 bytes. Its digits say whose it is, and which of theirs.
	wireEvent = `{"caller":"000","number":"000000000","time":"2026-01-02T15:04:05.123Z","level":"info","region":"eu",` +
		`"service":"checkout","status":200,"took_ms":12.5,"message":"the order was accepted and is now sent"}`
	callerAt, numberAt = len(`{"caller":"`), len(`{"caller":"000","number":"`)

	// wireConfig has a sink that is stalled, for want of its directory.
	wireConfig = "wire: {listen: %q}\nstreams: {%s: {sinks: {out: {type: file, path: missing/events.ndjson}}}}\n"
)

var _ = [1]struct{}{}[len(wireEvent)-200] // Compiles only if the two are equal.

func wireCases(quick bool) []measure.Case {
	d := 1500 * time.Millisecond
	if quick {
		d = 500 * time.Millisecond
	}
	version, _ := rig.Version("redis-server") // Without the program, its trial says so.
	return []measure.Case{{
		Name: "link/wire-single", Unit: "events/s", Target: 2,
		Weir: rig.InTempDir(wireSingle(d)),
		Peers: []measure.Peer{
			{Name: "redis " + version + " through rueidis", Trial: rig.InTempDir(redisSingle(d, 0))},
			{Name: "redis " + version + " through rueidis, 20 µs flush delay", Trial: rig.InTempDir(redisSingle(d, 20*time.Microsecond))},
		},
	}}
}

// wireSingle is the rate at which the relay acknowledges events published one a call.
func wireSingle(d time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		addr, _, err := rig.FreeAddress()
		if err != nil {
			return 0, err
		}
		if err := os.WriteFile(filepath.Join(dir, "weir.yaml"), fmt.Appendf(nil, wireConfig, addr, wireStream), 0o600); err != nil {
			return 0, err
		}
		relay, err := rig.StartRelay(ctx, dir, "--config", "weir.yaml")
		if err != nil {
			return 0, err
		}
		defer relay.Kill()
		client, err := wire.NewClient(wire.ClientConfig{Address: addr})
		if err != nil {
			return 0, err
		}
		defer client.Close()
		producer, err := client.Producer(wireStream, limit.Normal)
		if err != nil {
			return 0, err
		}

		var calls callers
		rate, err := calls.run(ctx, d, func(ctx context.Context, event []byte) error {
			_, err := producer.Publish(ctx, weir.Message{Body: event})
			return err
		})
		if err != nil {
			return 0, err
		}
		// What is read back has been through a crash, and ends with a mark.
		relay.Kill()
		if err := relay.Start(ctx); err != nil {
			return 0, err
		}
		defer relay.Kill()
		last, err := producer.Publish(ctx, weir.Message{Body: []byte("{}")})
		if err != nil {
			return 0, err
		}
		stored := flow.Take(client.Subscribe(wireStream, 0), int64(last.Batch.Offset))
		if err := flow.ForEach(ctx, stored, func(_ context.Context, m weir.Message) error { return calls.see(m.Body) }); err != nil {
			return 0, err
		}
		return rate, calls.verdict()
	}
}

// callers counts each caller's events: those acknowledged, and those read back.
type callers struct{ acked, seen [wireCallers]int }

// run has every caller publish one event after another, and returns their rate together.
func (c *callers) run(ctx context.Context, d time.Duration, publish func(context.Context, []byte) error) (float64, error) {
	var (
		group errgroup.Group
		over  atomic.Bool
	)
	ctx = context.WithoutCancel(ctx) // One that cannot end is the fastest for either client.
	start := time.Now()
	defer time.AfterFunc(d, func() { over.Store(true) }).Stop()
	for caller := range wireCallers {
		group.Go(func() error {
			n := 0
			for event := []byte(wireEvent); !over.Load(); n++ {
				if err := publish(ctx, numberEvent(event, caller, n)); err != nil {
					return err
				}
			}
			c.acked[caller] = n
			return nil
		})
	}
	err := group.Wait()
	total := 0
	for _, n := range c.acked {
		total += n
	}
	return float64(total) / time.Since(start).Seconds(), err
}

func numberEvent(event []byte, caller, n int) []byte {
	for at := callerAt + 2; at >= callerAt; at, caller = at-1, caller/10 {
		event[at] = '0' + byte(caller%10)
	}
	for at := numberAt + 8; at >= numberAt; at, n = at-1, n/10 {
		event[at] = '0' + byte(n%10)
	}
	return event
}

// see checks that an event is, byte for byte, the next of its caller.
func (c *callers) see(event []byte) error {
	if len(event) != len(wireEvent) {
		return fmt.Errorf("found %.300q, which is no event", event)
	}
	caller := 0
	for _, digit := range event[callerAt:][:3] {
		caller = (10*caller + int(digit-'0')) % wireCallers // Any other digits fail below.
	}
	if want := numberEvent([]byte(wireEvent), caller, c.seen[caller]); !bytes.Equal(event, want) {
		return fmt.Errorf("found %s in the place of %s", event, want)
	}
	c.seen[caller]++
	return nil
}

func (c *callers) verdict() error {
	for caller, n := range c.acked {
		if c.seen[caller] != n {
			return fmt.Errorf("found %d events of caller %d, who had %d acknowledged", c.seen[caller], caller, n)
		}
	}
	return nil
}
