package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache/pattern"
)

var errMoved = errors.New("slots of the Cluster moved during a scan, which may have missed their keys")

// A sweeper deletes all the plain keys of some patterns.
type sweeper struct {
	sweeps, swept atomic.Uint64

	mu sync.Mutex
	// interrupted is the last sweep that ran out of time. On a large server, a
	// retry that began again might never finish.
	interrupted *sweep
}

type sweep struct {
	cause   weir.ID
	glob    string // narrows the scan
	matcher *regexp.Regexp
	layout  layout
	cursors map[string]uint64 // by node
	done    map[string]bool
}

func (s *sweeper) sweep(ctx context.Context, c *conn, stale *pattern.Stale) error {
	if len(stale.All) == 0 {
		return nil
	}
	// A client of its own knows of every node that the Cluster has now.
	c = c.another()
	defer c.close()
	client, err := c.client(ctx)
	if err != nil {
		return err
	}
	nodes := client.Nodes()
	before, err := readLayout(ctx, c, client.Mode(), nodes)
	if err != nil {
		return err
	}
	w := s.resume(stale, before)
	for _, address := range before.scanOrder() {
		if err := s.scan(ctx, c, client, nodes[address], address, w); err != nil {
			if ctx.Err() != nil && w.cause != (weir.ID{}) {
				s.mu.Lock()
				s.interrupted = w
				s.mu.Unlock()
			}
			return fmt.Errorf("scan %s: %w", address, err)
		}
	}
	if after, err := readLayout(ctx, c, client.Mode(), nodes); err != nil || !maps.Equal(after, before) {
		return cmp.Or(err, errMoved)
	}
	s.sweeps.Add(1)
	return nil
}

func (s *sweeper) resume(stale *pattern.Stale, now layout) *sweep {
	glob, matcher := globOf(slices.Collect(maps.Keys(stale.All))), stale.Matcher()
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.interrupted; w != nil && w.cause == stale.Cause && w.matcher.String() == matcher.String() && maps.Equal(w.layout, now) {
		s.interrupted = nil
		return w
	}
	return &sweep{cause: stale.Cause, glob: glob, matcher: matcher, layout: now, cursors: map[string]uint64{}, done: map[string]bool{}}
}

// scan goes through replicas too. Asking for roles would save that, and could miss a
// shard whose primary changed meanwhile.
func (s *sweeper) scan(ctx context.Context, c *conn, client, node rueidis.Client, address string, w *sweep) error {
	for !w.done[address] {
		exchange, cancel := c.exchange(ctx)
		page, err := node.Do(exchange, node.B().Scan().Cursor(w.cursors[address]).Match(w.glob).Count(maxPipeline).Build()).AsScanEntry()
		cancel()
		if err != nil {
			return err
		}
		keys := slices.DeleteFunc(page.Elements, func(key string) bool { return !w.matcher.MatchString(key) || strings.HasPrefix(key, ownPrefix) })
		if err := c.unlink(ctx, client, keys); err != nil {
			return err
		}
		s.swept.Add(uint64(len(keys)))
		w.cursors[address], w.done[address] = page.Cursor, page.Cursor == 0
	}
	return nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// globOf narrows a scan to the text that all of patterns begin with.
func globOf(patterns []*pattern.Pattern) string {
	prefix := patterns[0].Literals()[0]
	for _, p := range patterns[1:] {
		for !strings.HasPrefix(p.Literals()[0], prefix) {
			prefix = prefix[:len(prefix)-1]
		}
	}
	return globEscaper.Replace(prefix) + "*"
}
