package deliver_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// source hands out what a test feeds it.
type source struct {
	runs chan weir.Run

	mu        sync.Mutex
	fed       uint64
	rest      weir.Run
	fetched   []weir.Message
	committed weir.Progress
	repeats   int   // the duplicates that it has been told of
	fault     error // fails the next commit
}

func newSource() *source { return &source{runs: make(chan weir.Run, 1000)} }

func (s *source) feed(count, size int, lease weir.Lease) {
	run := weir.Run{Lease: lease}
	for range count {
		run.Messages = append(run.Messages, weir.Message{ID: weir.ID{Origin: weir.Origin{1}, Offset: s.fed}, Offset: s.fed, Body: make([]byte, size)})
		s.fed++
	}
	s.runs <- run
}

// feedKeys feeds a message for each letter, which is its key.
func (s *source) feedKeys(keys string) {
	var run weir.Run
	for _, key := range keys {
		run.Messages = append(run.Messages, weir.Message{
			ID: weir.ID{Origin: weir.Origin{1}, Offset: s.fed}, Offset: s.fed, Time: time.Now(), Key: []byte(string(key)), Body: []byte{0},
		})
		s.fed++
	}
	s.runs <- run
}

func (s *source) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if len(s.rest.Messages) == 0 {
		select {
		case s.rest = <-s.runs:
		case <-ctx.Done():
			return weir.Run{}, ctx.Err()
		}
		if s.rest.Messages == nil {
			return weir.Run{}, io.EOF
		}
	}
	all := s.rest.Messages
	n := max(1, min(len(all), limit.Count, limit.Bytes/all[0].Bytes()))
	s.rest.Messages, s.fetched = all[n:], append(s.fetched, all[:n]...)
	return weir.Run{Lease: s.rest.Lease, Messages: all[:n:n]}, nil
}

func (s *source) Commit(_ context.Context, progress weir.Progress) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err, s.fault = s.fault, nil
	if err == nil {
		s.committed, s.repeats = progress, s.repeats+len(progress.Duplicates)
	}
	return err
}

// rewind has what was not committed handed out again, as after a restart.
func (s *source) rewind() {
	again := slices.DeleteFunc(s.fetched, func(m weir.Message) bool { return s.committed.Done(m.Offset) })
	s.rest.Messages, s.fetched = append(again, s.rest.Messages...), nil
}

func (s *source) position() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.committed.Next
}

func (s *source) duplicateCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.repeats
}

// A call is a write that waits for the test to answer it.
type call struct {
	offsets []uint64
	answer  chan error
}

type sink chan call

func (s sink) Write(ctx context.Context, msgs []weir.Message) error {
	c := call{offsetsOf(msgs), make(chan error)}
	s <- c
	select {
	case err := <-c.answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// expect takes the next write, which must be of these offsets.
func (s sink) expect(t *testing.T, offsets ...uint64) chan<- error {
	t.Helper()
	c := <-s
	equal(t, "offsets written", c.offsets, offsets)
	return c.answer
}

func offsetsOf(msgs []weir.Message) (offsets []uint64) {
	for _, m := range msgs {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start runs a delivery until stop, which returns Run's error.
func start(t *testing.T, src weir.Source, dst weir.Sink, cfg deliver.Config) (d *deliver.Delivery, stop func() error) {
	d = must(deliver.Open(src, dst, cfg))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- d.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	t.Cleanup(func() { _ = stop() })
	return d, stop
}

// A recorder is a sink that keeps what it is given, unless judge turns the batch down.
type recorder struct {
	mu      sync.Mutex
	judge   func(m weir.Message) error
	written []weir.Message
	calls   int
}

func (r *recorder) Write(_ context.Context, msgs []weir.Message) error {
	time.Sleep(time.Millisecond)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls++
	for _, m := range msgs {
		if r.judge != nil {
			if err := r.judge(m); err != nil {
				return err
			}
		}
	}
	r.written = append(r.written, msgs...)
	return nil
}

func (r *recorder) set(judge func(weir.Message) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.judge = judge
}

// seen returns the number of calls, and the offsets written. Those of each key must ascend.
func (r *recorder) seen(t *testing.T) (calls int, offsets []uint64) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	last := map[string]uint64{}
	for _, m := range r.written {
		if before, ok := last[string(m.Key)]; ok && before >= m.Offset {
			t.Fatalf("key %s: offset %d came after %d", m.Key, m.Offset, before)
		}
		last[string(m.Key)] = m.Offset
	}
	return r.calls, offsetsOf(r.written)
}

func (r *recorder) count(t *testing.T) int {
	t.Helper()
	_, offsets := r.seen(t)
	return len(offsets)
}

var errServer = errors.New("500")

func failKeys(keys string, err error) func(weir.Message) error {
	return func(m weir.Message) error {
		if strings.Contains(keys, string(m.Key)) {
			return err
		}
		return nil
	}
}

func failOffsets(from, to uint64, err error) func(weir.Message) error {
	return func(m weir.Message) error {
		if m.Offset >= from && m.Offset < to {
			return err
		}
		return nil
	}
}

// letters keeps dead letters in memory.
type letters struct {
	mu   sync.Mutex
	all  []deliver.DeadLetter
	gate chan struct{} // if set, holds appends until it is closed
}

func (l *letters) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	if l.gate != nil {
		select {
		case <-l.gate:
		case <-ctx.Done():
			return weir.Receipt{}, ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for m, err := range batch.Messages {
		l.all = append(l.all, deliver.Unpack(must(m, err)))
	}
	return weir.Receipt{}, nil
}

func (l *letters) offsets() (offsets []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, letter := range l.all {
		offsets = append(offsets, letter.Message.ID.Offset)
	}
	return offsets
}
