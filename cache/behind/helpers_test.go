package behind_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	. "github.com/weirflow/weir/internal/testenv"
)

type (
	store  = behind.Store[string, string]
	config = behind.Config[string, string]
	write  = cache.Write[string, string]
)

var errDown = errors.New("down")

// A database rejects the values that begin with "bad", and fails on those that
// begin with "stuck" without saying why.
type database struct {
	mu      sync.Mutex
	rows    map[string]string
	history []string
	failure error
}

func newDatabase() *database { return &database{rows: map[string]string{}} }

func (d *database) config(t *testing.T) config {
	return config{Dir: t.TempDir(), Load: d.load, Write: d.write, Codec: cache.JSON[string]{}}
}

func (d *database) fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = err
}

func (d *database) load(_ context.Context, keys []string) (map[string]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := map[string]string{}
	for _, key := range keys {
		if value, ok := d.rows[key]; ok {
			found[key] = value
		}
	}
	return found, nil
}

func (d *database) write(_ context.Context, writes []write) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure != nil {
		return d.failure
	}
	for _, w := range writes {
		if strings.HasPrefix(w.Value, "bad") {
			return weir.Reject(errors.New("violates a constraint"))
		} else if strings.HasPrefix(w.Value, "stuck") {
			return errors.New("something went wrong")
		}
	}
	for _, w := range writes {
		d.rows[w.Key] = w.Value
		if w.Delete {
			delete(d.rows, w.Key)
		}
		d.history = append(d.history, w.Key+"="+w.Value)
	}
	return nil
}

func (d *database) contents() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.rows)
}

func (d *database) written() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Join(d.history, " ")
}

func open(t *testing.T, cfg config) *store {
	s := Must(behind.Open(cfg))
	t.Cleanup(func() { Equal(t, "Close", s.Close(), nil) })
	return s
}

// image returns a copy of dir as a crash would now leave it.
func image(t *testing.T, dir string) string {
	synctest.Wait()
	copied := t.TempDir()
	Equal(t, "CopyFS", os.CopyFS(copied, os.DirFS(dir)), nil)
	return copied
}

// writes parses "key=value" as a set, and "key" as a delete.
func writes(texts ...string) (parsed []write) {
	for _, text := range texts {
		key, value, set := strings.Cut(text, "=")
		parsed = append(parsed, write{Key: key, Value: value, Delete: !set})
	}
	return parsed
}

func put(t *testing.T, s *store, texts ...string) {
	t.Helper()
	Equal(t, "Write", s.Write(t.Context(), writes(texts...)), nil)
}

func flush(t *testing.T, s *store) {
	t.Helper()
	Equal(t, "Flush", s.Flush(t.Context()), nil)
}

func sees(t *testing.T, s *store, want string, keys ...string) {
	t.Helper()
	Equal(t, "Load", fmt.Sprint(Must(s.Load(t.Context(), keys))), "map["+want+"]")
}

func rejections(t *testing.T, s *store) (texts []string) {
	t.Helper()
	for r, err := range s.Rejections() {
		Equal(t, "Rejections", err, nil)
		texts = append(texts, r.Key+"="+r.Value)
	}
	return texts
}
