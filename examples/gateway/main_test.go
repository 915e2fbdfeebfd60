package main

import (
	"bytes"
	"context"
	"math"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/wire"
)

// arrivals notes the first byte of each new message, and waits on no disk.
type arrivals struct {
	mu    sync.Mutex
	seen  map[weir.ID]bool
	order []byte
}

func (a *arrivals) Append(_ context.Context, batch weir.Batch) (receipt weir.Receipt, _ error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for m, err := range batch.Messages {
		if err != nil {
			return receipt, err
		}
		receipt.Stored++
		if !a.seen[m.ID] {
			a.seen[m.ID], a.order = true, append(a.order, m.Body[0])
		}
	}
	return receipt, nil
}

func (a *arrivals) await(t *testing.T, stream string, count int) (order []byte) {
	Eventually(t, "the "+stream+" arrive", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		order = slices.Clone(a.order)
		return bytes.Count(order, []byte(stream[:1])) == count
	})
	return order
}

func TestAlarmsOvertakeReadings(t *testing.T) {
	const readings, alarms = 4000, 60
	got := &arrivals{seen: map[weir.ID]bool{}}
	upstream := Must(wire.NewServer(wire.ServerConfig{
		Publish: func(context.Context, string) (weir.Appender, error) { return got, nil },
	}))
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Background(t, func(ctx context.Context) error { return upstream.Serve(ctx, listener) })

	s := settings{listen: FreeAddress(), upstream: listener.Addr().String(), dir: t.TempDir(), rate: 32_000}
	stop := Background(t, func(ctx context.Context) error { return run(ctx, s) })
	AwaitListener(t, s.listen)
	device := Must(wire.NewClient(wire.ClientConfig{Address: s.listen}))
	publish := func(stream string, count int) {
		m := weir.Message{Body: bytes.Repeat([]byte(stream[:1]), 1000)}
		producer := Must(device.Producer(stream, limit.Normal))
		Equal(t, "error", producer.Write(t.Context(), slices.Repeat([]weir.Message{m}, count)), nil)
	}
	publish("readings", readings) // Two minutes of the link.
	publish("alarms", alarms)
	device.Close()

	// With equal shares, there would be a reading for each alarm.
	order := got.await(t, "alarms", alarms)
	among := bytes.Count(bytes.Trim(order, "r"), []byte("r"))
	if among > alarms/2 || len(order) >= readings {
		t.Errorf("the order of arrival was %s", order)
	}

	stop()
	s.rate = math.Inf(1)
	Background(t, func(ctx context.Context) error { return run(ctx, s) })
	got.await(t, "readings", readings)
}
