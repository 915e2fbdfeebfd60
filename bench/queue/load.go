package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/weirflow/weir/bench/internal/measure"
)

const (
	producers = 4
	batchSize = 64
)

// A load is the items that every entrant must carry. T begins with a uint64.
type load[T any] struct {
	items, capacity int
	work            int // Steps of arithmetic for each item, on each side.
}

// id finds an item's first word. A function for each type would not be inlined,
// and would cost as much as moving the item does.
func (load[T]) id(item *T) *uint64 { return (*uint64)(unsafe.Pointer(item)) }

// labour stands for what producers and consumers do besides queueing.
func (l load[T]) labour(id uint64) {
	for range l.work {
		id = id*id + 1
	}
	runtime.KeepAlive(id)
}

// A conduit carries items from producers to consumers.
type conduit struct {
	// produce sends the items whose ids are from first up to end, in order.
	produce func(ctx context.Context, first, end uint64) error
	// consume shows every item it receives to t, until the conduit is closed.
	consume func(ctx context.Context, t *tally) error
	close   func()
}

// A tally checks what one consumer receives. An id's high half is its producer.
type tally struct {
	next            [producers]uint64
	count, checksum uint64
	disordered      bool
	_               [128]byte // Consumers do not share a cache line.
}

func (t *tally) see(id uint64) {
	next := &t.next[id>>32%producers]
	if id < *next {
		t.disordered = true
	}
	*next = id + 1
	t.count++
	t.checksum += id * id
}

func (l load[T]) trial(consumers int, open func() (conduit, error)) measure.Trial {
	return func(ctx context.Context) (float64, error) {
		c, err := open()
		if err != nil {
			return 0, err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var (
			each                 = uint64(l.items / producers)
			tallies              = make([]tally, consumers)
			errs                 = make([]error, producers+consumers)
			producing, consuming sync.WaitGroup
		)
		allocated, start := allocations(), time.Now()
		for i := range tallies {
			consuming.Go(func() { errs[producers+i] = c.consume(ctx, &tallies[i]) })
		}
		for p := range uint64(producers) {
			producing.Go(func() { errs[p] = c.produce(ctx, p<<32, p<<32+each) })
		}
		producing.Wait()
		c.close()
		consuming.Wait()
		elapsed := time.Since(start)
		// Starting goroutines and growing a buffer take a few, however many items follow.
		if n := allocations() - allocated; n > 500 {
			errs = append(errs, fmt.Errorf("%d allocations", n))
		}
		return float64(elapsed) / float64(l.items), errors.Join(append(errs, verify(tallies, each))...)
	}
}

func allocations() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func verify(tallies []tally, each uint64) error {
	var want, got tally
	for p := range uint64(producers) {
		for i := range each {
			want.see(p<<32 + i)
		}
	}
	for i := range tallies {
		if tallies[i].disordered {
			return errors.New("a producer's items arrived out of order")
		}
		got.count += tallies[i].count
		got.checksum += tallies[i].checksum
	}
	if got.count != want.count || got.checksum != want.checksum {
		return fmt.Errorf("the %d items received are not the %d sent", got.count, want.count)
	}
	return nil
}
