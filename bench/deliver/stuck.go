package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

const (
	keyCount = 1000
	hotKey   = 0
	hotEvery = 20 // One event in so many has the hot key.
)

func stuckKeyCase(quick bool) measure.Case {
	events := 5_000_000
	if quick {
		events = 500_000
	}
	return measure.Case{
		Name: "deliver/stuck-key", Unit: "events/s", Target: 0.9,
		Weir:  rig.InTempDir(otherKeysRate(events, true)),
		Peers: []measure.Peer{{Name: "no stuck key", Trial: rig.InTempDir(otherKeysRate(events, false))}},
	}
}

// keyedBacklog stores events of 200 bytes. Each begins with its key, and its place
// among that key's events.
func keyedBacklog(ctx context.Context, dir string, events int) (*journal.Journal, error) {
	log, err := journal.Open(filepath.Join(dir, "log"), journal.Config{})
	if err != nil {
		return nil, err
	}
	_, err = log.Append(ctx, weir.Batch{Messages: func(yield func(weir.Message, error) bool) {
		var places [keyCount]uint32
		body := make([]byte, 200)
		for n := range events {
			key := 1 + n*7919%(keyCount-1)
			if n%hotEvery == 0 {
				key = hotKey
			}
			binary.BigEndian.PutUint16(body, uint16(key))
			binary.BigEndian.PutUint32(body[2:], places[key])
			places[key]++
			if !yield(weir.Message{Key: body[:2], Body: body}, nil) {
				return
			}
		}
	}})
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

// An orderCheck sees that each key's events come once and in order.
type orderCheck struct {
	mu     sync.Mutex
	places [keyCount]uint32
	others int // events of keys other than the hot one
	err    error
}

func keyOf(body []byte) int { return int(binary.BigEndian.Uint16(body)) }

// see needs mu.
func (c *orderCheck) see(key int, place uint32) {
	if place != c.places[key] && c.err == nil {
		c.err = fmt.Errorf("key %d: got event %d, want %d", key, place, c.places[key])
	}
	c.places[key]++
	if key != hotKey {
		c.others++
	}
}

// otherKeysRate drains a journal into a sink that takes a millisecond a write, and
// if stuck fails any write that has the hot key.
func otherKeysRate(events int, stuck bool) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		log, err := keyedBacklog(ctx, dir, events)
		if err != nil {
			return 0, err
		}
		defer log.Close()
		reader, err := log.Reader("bench")
		if err != nil {
			return 0, err
		}

		var (
			check orderCheck
			took  time.Duration
			hot   = events / hotEvery
			began = time.Now()
		)
		d, err := deliver.Open(reader, weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			time.Sleep(time.Millisecond)
			for i := range msgs {
				if stuck && keyOf(msgs[i].Body) == hotKey {
					return errors.New("500")
				}
			}
			check.mu.Lock()
			defer check.mu.Unlock()
			for i := range msgs {
				check.see(keyOf(msgs[i].Body), binary.BigEndian.Uint32(msgs[i].Body[2:]))
			}
			if check.others == events-hot && took == 0 {
				took = time.Since(began)
			}
			return nil
		}), deliver.Config{Order: deliver.ByKey, ParkDir: filepath.Join(dir, "parked")})
		if err != nil {
			return 0, err
		}

		wantParked := 0
		if stuck {
			wantParked = hot
		}
		err = runUntil(ctx, d, func() bool {
			return log.Stats().Readers["bench"].Backlog == 0 && d.Stats().Parked.Count == wantParked
		})
		if err == nil && took == 0 {
			err = fmt.Errorf("%d events of the other keys arrived, want %d", check.others, events-hot)
		}
		return float64(events-hot) / took.Seconds(), errors.Join(err, check.err)
	}
}

// runUntil runs a delivery until it is finished, as judged every few milliseconds.
func runUntil(ctx context.Context, d *deliver.Delivery, finished func() bool) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for running.Err() == nil && !finished() {
			time.Sleep(5 * time.Millisecond)
		}
		stop()
	}()
	return errors.Join(d.Run(running), ctx.Err())
}
