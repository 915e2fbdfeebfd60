package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	"github.com/weirflow/weir/internal/testenv"
)

const (
	sessionWriters = 256
	sessionKeys    = 100_000

	createSessions = `CREATE TABLE sessions (id bigint PRIMARY KEY, state text NOT NULL) WITH (fillfactor = 70)`
	onConflict     = ` ON CONFLICT (id) DO UPDATE SET state = excluded.state`
)

type (
	sessionCache = cache.Cache[int64, string]
	sessionWrite = cache.Write[int64, string]
	// A sessionMode opens a cache over a database. After finish, the database has every write.
	sessionMode func(dir string, db sessions) (c *sessionCache, finish func(context.Context) error, err error)
)

// writeBehindCase counts Weir's time until the last write is in PostgreSQL.
func writeBehindCase(quick bool) measure.Case {
	each := 2000
	if quick {
		each /= 4
	}
	c := measure.Case{Name: "cache/write-behind", Unit: "writes/s", Target: 10, Weir: onSessions(each, 4, writeBehind)}
	for _, connections := range []int{16, 64} {
		c.Peers = append(c.Peers, measure.Peer{
			Name:  fmt.Sprintf("write-through to PostgreSQL, %d connections", connections),
			Trial: onSessions(each/16, connections, writeThrough),
		})
	}
	return c
}

func writeBehind(dir string, db sessions) (*sessionCache, func(context.Context) error, error) {
	c, err := behind.OpenCache(
		behind.Config[int64, string]{Dir: dir, Load: db.load, Write: db.write, Codec: cache.JSON[string]{}},
		cache.Config[int64, string]{})
	if err != nil {
		return nil, nil, err
	}
	return c.Cache, func(ctx context.Context) error { return errors.Join(c.Store.Flush(ctx), c.Close()) }, nil
}

func writeThrough(_ string, db sessions) (*sessionCache, func(context.Context) error, error) {
	c, err := cache.New(cache.Config[int64, string]{Load: db.load, Write: db.write})
	return c, func(context.Context) error { return c.Close() }, err
}

type sessions struct{ pool *pgxpool.Pool }

func (s sessions) load(ctx context.Context, ids []int64) (map[int64]string, error) {
	var (
		id    int64
		state string
		found = map[int64]string{}
	)
	rows, _ := s.pool.Query(ctx, `SELECT id, state FROM sessions WHERE id = ANY($1)`, ids)
	_, err := pgx.ForEachRow(rows, []any{&id, &state}, func() error {
		found[id] = state
		return nil
	})
	return found, err
}

func (s sessions) write(ctx context.Context, writes []sessionWrite) (err error) {
	if len(writes) == 1 {
		_, err = s.pool.Exec(ctx, `INSERT INTO sessions VALUES ($1, $2)`+onConflict, writes[0].Key, writes[0].Value)
		return err
	}
	ids, states := make([]int64, len(writes)), make([]string, len(writes))
	for i, w := range writes {
		ids[i], states[i] = w.Key, w.Value
	}
	_, err = s.pool.Exec(ctx, `INSERT INTO sessions SELECT * FROM unnest($1::bigint[], $2::text[])`+onConflict, ids, states)
	return err
}

// onSessions has each writer make so many writes, on a server with its default, durable settings.
func onSessions(each, connections int, mode sessionMode) measure.Trial {
	return rig.InTempDir(func(ctx context.Context, dir string) (float64, error) {
		server, err := testenv.StartPostgres()
		if err != nil {
			return 0, err
		}
		defer server.Close()
		db, err := openSessions(ctx, server.URL, connections)
		if err != nil {
			return 0, err
		}
		defer db.pool.Close()
		c, finish, err := mode(dir, db)
		if err != nil {
			return 0, err
		}

		scripts := sessionScripts(each)
		start := time.Now()
		var writers errgroup.Group
		for _, script := range scripts {
			writers.Go(func() error {
				for _, w := range script {
					if err := c.Set(ctx, w.Key, w.Value); err != nil {
						return err
					}
				}
				return nil
			})
		}
		if err := errors.Join(writers.Wait(), finish(ctx)); err != nil {
			return 0, err
		}
		return float64(sessionWriters*each) / time.Since(start).Seconds(), db.check(ctx, scripts)
	})
}

// openSessions makes every connection beforehand.
func openSessions(ctx context.Context, url string, connections int) (sessions, error) {
	pool, err := pgxpool.New(ctx, url+"&pool_max_conns="+strconv.Itoa(connections))
	if err != nil {
		return sessions{}, err
	}
	if _, err := pool.Exec(ctx, createSessions); err != nil {
		return sessions{}, err
	}
	for range connections {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return sessions{}, err
		}
		defer conn.Release()
	}
	return sessions{pool}, nil
}

// sessionScripts returns what each writer writes: zipf keys, and distinct values of 100 bytes.
func sessionScripts(each int) [][]sessionWrite {
	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, sessionKeys-1)
	scripts := make([][]sessionWrite, sessionWriters)
	for writer := range scripts {
		for n := range each {
			scripts[writer] = append(scripts[writer], sessionWrite{Key: int64(keys.Uint64()), Value: fmt.Sprintf("%050d%050d", writer, n)})
		}
	}
	return scripts
}

// check fails unless each key has the last value that one of its writers gave it.
func (s sessions) check(ctx context.Context, scripts [][]sessionWrite) error {
	finals, written := map[sessionWrite]bool{}, map[int64]bool{}
	for _, script := range scripts {
		last := map[int64]string{}
		for _, w := range script {
			last[w.Key] = w.Value
		}
		for key, value := range last {
			finals[sessionWrite{Key: key, Value: value}], written[key] = true, true
		}
	}
	ids := slices.Collect(maps.Keys(written))
	rows, err := s.load(ctx, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if !finals[sessionWrite{Key: id, Value: rows[id]}] {
			return fmt.Errorf("session %d is %q, which was nobody's last write of it", id, rows[id])
		}
	}
	return nil
}
