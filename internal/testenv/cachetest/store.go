// Package cachetest has a database to put behind caches, and races to run on them.
package cachetest

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/internal/testenv"
)

// Cache is the cache of the tests. The value 0 is never stored, and stands for absence.
type Cache = cache.Cache[int, int]

// Config describes a [Cache].
type Config = cache.Config[int, int]

// A Store is a database. Its zero value is empty.
type Store struct {
	mu             sync.Mutex
	rows           map[int]int
	loads          int
	inFlight, peak int
	afterRead      func(context.Context) error
}

// Put commits a row, or with the value 0 deletes it.
func (s *Store) Put(key, value int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rows == nil {
		s.rows = map[int]int{}
	}
	s.rows[key] = value
	if value == 0 {
		delete(s.rows, key)
	}
}

// AfterRead has each load call f between reading its rows and returning them.
func (s *Store) AfterRead(f func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.afterRead = f
}

// HoldNext has the next load read its rows, close reading, and wait for release.
func (s *Store) HoldNext() (reading <-chan struct{}, release func()) {
	read, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	s.AfterRead(func(ctx context.Context) error {
		if taken.Swap(true) {
			return nil
		}
		close(read)
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return read, func() { close(released) }
}

// Load is a [cache.LoadFunc].
func (s *Store) Load(ctx context.Context, keys []int) (map[int]int, error) {
	s.mu.Lock()
	s.loads++
	s.inFlight++
	s.peak = max(s.peak, s.inFlight)
	found, afterRead := map[int]int{}, s.afterRead
	for _, key := range keys {
		if value, ok := s.rows[key]; ok {
			found[key] = value
		}
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inFlight--
	}()
	if afterRead != nil {
		return found, afterRead(ctx)
	}
	return found, nil
}

// Write is a [cache.WriteFunc].
func (s *Store) Write(_ context.Context, writes []cache.Write[int, int]) error {
	for _, w := range writes {
		s.Put(w.Key, w.Value)
	}
	return nil
}

// Keys lists the keys that exist when it is called.
func (s *Store) Keys(context.Context) iter.Seq2[int, error] {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := slices.Collect(maps.Keys(s.rows))
	return func(yield func(int, error) bool) {
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

// Loads returns how many loads have begun.
func (s *Store) Loads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loads
}

// Peak returns the most loads that have run at once.
func (s *Store) Peak() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peak
}

// Open returns a cache that lasts until the test ends. The store is its Load and
// Write, unless cfg has others.
func (s *Store) Open(t testing.TB, cfg Config) *Cache {
	t.Helper()
	if cfg.Load == nil {
		cfg.Load = s.Load
	}
	if cfg.Write == nil {
		cfg.Write = s.Write
	}
	c, err := cache.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// Read returns a key's value or 0, and fails the test on any other result.
func Read(t testing.TB, c *Cache, key int) int {
	t.Helper()
	value, err := c.Get(context.Background(), key)
	if err != nil && err != cache.ErrNotFound { //nolint:errorlint // It must not be wrapped.
		t.Errorf("get %d: %v", key, err)
	}
	return value
}

// Expect fails the test unless a key has that value.
func Expect(t testing.TB, c *Cache, key, want int) {
	t.Helper()
	if got := Read(t, c, key); got != want {
		t.Errorf("key %d is %d, want %d", key, got, want)
	}
}

// OK fails the test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Change returns a change event. Its rows are JSON objects, or empty.
func Change(table string, op change.Op, before, after string) weir.Message {
	body := `{"v":1,"table":` + string(change.String(table)) + `,"op":"` + string(op) + `"`
	if before != "" {
		body += `,"old":` + before
	}
	if after != "" {
		body += `,"new":` + after
	}
	msg := weir.Message{Body: []byte(body + "}")}
	testenv.Must(change.Parse(msg.Body))
	return msg
}
