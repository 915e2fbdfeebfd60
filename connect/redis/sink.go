package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/redis/rueidis"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache/pattern"
	"github.com/weirflow/weir/internal/await"
)

const (
	sinkTimeout   = 10 * time.Second
	watchInterval = 250 * time.Millisecond
	// maxPipeline is the most keys asked for or deleted in one exchange.
	maxPipeline = 1000
)

// SinkConfig describes a [Sink].
type SinkConfig struct {
	// URL is described in the package's comment.
	URL string
	// TLS replaces the system's roots or adds a client certificate.
	TLS *tls.Config
	// Keys gives each table, such as public.users, the patterns of its rows' keys,
	// such as user:{id}. See package pattern. Other tables' changes are ignored.
	Keys map[string][]string
	// CaughtUp is that of the change feed that is delivered to the sink. The sink passes
	// it on to the caches, which can then tell when it is down: see [TierConfig.FeedLag].
	CaughtUp func() time.Time
}

// A Sink is a [weir.Sink] for change events. For a row before and after its change,
// it deletes the key of that name, and invalidates it in the cache whose [Tier] has
// the same pattern. A truncate, a reset, and a change that lacks a column of the
// pattern do so for every key that a row could have had: see package pattern.
type Sink struct {
	conn    *conn
	tables  pattern.Tables
	spaces  map[*pattern.Pattern]*space
	sweeper sweeper

	keys, incomplete, ignored atomic.Uint64

	caughtUp func() time.Time
	written  atomic.Bool
	end      context.CancelFunc
	running  sync.WaitGroup
}

// SinkStats counts what a sink has done.
type SinkStats struct {
	// Keys counts the keys that changes named, whether or not they existed.
	Keys uint64
	// Sweeps counts scans of the whole server, and Swept the keys that they deleted.
	Sweeps, Swept uint64
	// Incomplete counts the changes that lacked a column, and Ignored those to other tables.
	Incomplete, Ignored uint64
}

// NewSink returns a sink. It connects once it has something to say, and again whenever it has to.
func NewSink(cfg SinkConfig) (*Sink, error) {
	options, badURL := clientOptions(cfg.URL, cfg.TLS, sinkTimeout)
	tables, badKeys := pattern.ParseTables(cfg.Keys)
	if err := cmp.Or(badURL, badKeys); err != nil {
		return nil, failed(err)
	}
	s := &Sink{caughtUp: cfg.CaughtUp, conn: &conn{options: options, timeout: sinkTimeout}, tables: tables, spaces: map[*pattern.Pattern]*space{}}
	for table, patterns := range tables {
		for _, p := range patterns {
			if !strings.ContainsFunc(strings.Join(p.Literals(), ""), unicode.IsLetter) {
				return nil, fmt.Errorf("redis: table %s: key pattern %q needs some fixed text with a letter in it, or a TRUNCATE would delete other keys too", table, p)
			}
			if len(p.Columns()) > 0 {
				s.spaces[p] = newSpace(s.conn, p, "sink")
			}
		}
	}
	if s.caughtUp == nil {
		s.caughtUp = func() (never time.Time) { return never }
	}
	life, end := context.WithCancel(context.Background())
	s.end = end
	s.running.Go(func() { s.keepWatch(life) })
	return s, nil
}

// Columns returns the columns whose old and new values the sink needs, by table.
// A feed that is told of them spares it a scan for each change.
func (s *Sink) Columns() map[string][]string { return s.tables.Columns() }

// Write implements [weir.Sink].
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	stale := s.tables.Stale(msgs)
	client, err := s.conn.client(ctx)
	if err != nil {
		return failed(err)
	}
	if err := s.remove(ctx, client, &stale); err != nil {
		if ctx.Err() == nil {
			s.conn.discard(client)
		}
		return failed(err)
	}
	s.incomplete.Add(uint64(stale.Incomplete))
	s.ignored.Add(uint64(stale.Ignored))
	return stale.Rejected
}

func (s *Sink) remove(ctx context.Context, client rueidis.Client, stale *pattern.Stale) error {
	if !s.written.Load() {
		if err := s.watch(ctx, time.Time{}); err != nil {
			return err
		}
		s.written.Store(true)
	}
	var plain []string
	for p, space := range s.spaces {
		var err error
		if stale.All[p] {
			err = space.clear(ctx)
		} else {
			err = space.invalidate(ctx, keyTexts(p, stale.Keys[p]))
		}
		if err != nil {
			return err
		}
	}
	for _, keys := range stale.Keys {
		plain = append(plain, keys...)
	}
	if err := s.conn.unlink(ctx, client, plain); err != nil {
		return err
	}
	s.keys.Add(uint64(len(plain)))
	return s.sweeper.sweep(ctx, s.conn, stale)
}

// keyTexts returns the part of each key that a cache knows it by.
func keyTexts(p *pattern.Pattern, keys []string) []string {
	literals := p.Literals()
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = key[len(literals[0]) : len(key)-len(literals[len(literals)-1])]
	}
	return texts
}

func (c *conn) unlink(ctx context.Context, client rueidis.Client, keys []string) error {
	for chunk := range slices.Chunk(keys, maxPipeline) {
		commands := make(rueidis.Commands, len(chunk)) // One for each key, as their slots differ.
		for i, key := range chunk {
			commands[i] = client.B().Unlink().Key(key).Build()
		}
		ctx, cancel := c.exchange(ctx)
		results := client.DoMulti(ctx, commands...)
		cancel()
		for _, result := range results {
			if err := result.Error(); err != nil {
				return fmt.Errorf("delete: %w", err)
			}
		}
	}
	return nil
}

// keepWatch passes on how far the feed has come, and looks for a failover. The caches
// may move first, and fill what this sink goes on invalidating on the old server, so it
// too clears them as it arrives.
func (s *Sink) keepWatch(ctx context.Context) {
	for await.Sleep(ctx, watchInterval) == nil {
		if caughtUp := s.caughtUp(); s.written.Load() || !caughtUp.IsZero() {
			_ = s.watch(ctx, caughtUp) // It is tried again, and a write would report the fault.
		}
	}
}

func (s *Sink) watch(ctx context.Context, caughtUp time.Time) error {
	for _, space := range s.spaces {
		if err := space.watch(ctx, caughtUp); err != nil {
			return err
		}
	}
	return nil
}

// Stats returns a snapshot.
func (s *Sink) Stats() SinkStats {
	return SinkStats{
		Keys: s.keys.Load(), Sweeps: s.sweeper.sweeps.Load(), Swept: s.sweeper.swept.Load(),
		Incomplete: s.incomplete.Load(), Ignored: s.ignored.Load(),
	}
}

// Close closes the connections.
func (s *Sink) Close() error {
	s.end()
	s.running.Wait()
	s.conn.close()
	return nil
}
