package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/postgres/pgfeed"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/testenv"
)

const (
	versionedRows    = 1000
	versionedPattern = "row:{id}"
	followers        = 4
	commitInterval   = time.Millisecond
	probeInterval    = time.Millisecond

	updateVersion = `UPDATE versions SET version = greatest(version, $2) WHERE id = $1 RETURNING clock_timestamp()`
)

// invalidateCase updates rows in PostgreSQL. Its feed goes through deliver to the
// Redis sink, and so to four instances that have each row in memory. A commit's lag
// is from when the server changes the row, before it syncs the commit, until the last
// instance is asked for the row and gives the new value.
func invalidateCase(quick bool) measure.Case {
	commits := 5000
	if quick {
		commits = 2000
	}
	return measure.Case{
		Name: "cache/invalidate", Unit: "ms", LowerIsBetter: true, Target: 1,
		Weir: rig.InTempDir(func(ctx context.Context, dir string) (float64, error) {
			return invalidationLag(ctx, dir, commits)
		}),
		Peers: []measure.Peer{measure.Bound("20 ms at p99", 20)},
	}
}

type versions = cache.Cache[int, int]

func invalidationLag(ctx context.Context, dir string, commits int) (_ float64, err error) {
	database, err := testenv.StartPostgres("wal_level=logical")
	if err != nil {
		return 0, err
	}
	defer database.Close()
	server, err := testenv.StartRedis()
	if err != nil {
		return 0, err
	}
	defer server.Close()
	pool, err := pgxpool.New(ctx, database.URL+"&pool_min_conns=8&pool_max_conns=8")
	if err != nil {
		return 0, err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, fmt.Sprintf(`CREATE TABLE versions (id int PRIMARY KEY, version int NOT NULL);
		INSERT INTO versions SELECT generate_series(0, %d), 0`, versionedRows-1)); err != nil {
		return 0, err
	}
	stop, err := relayChanges(ctx, dir, database.URL, server.URL)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stop()) }()

	var instances []*versions
	for range followers {
		c, err := warmInstance(ctx, pool, server.URL)
		if err != nil {
			return 0, err
		}
		defer c.Close()
		instances = append(instances, c)
	}
	lags, err := commitAndProbe(ctx, pool, instances, commits)
	if err != nil {
		return 0, err
	}
	for _, c := range instances {
		if s := c.Stats(); s.Bypassed > 0 {
			return 0, fmt.Errorf("an instance went around Redis: %+v", s)
		}
	}
	slices.Sort(lags)
	return lags[len(lags)*99/100].Seconds() * 1000, nil
}

// relayChanges returns once the feed is live.
func relayChanges(ctx context.Context, dir, databaseURL, redisURL string) (stop func() error, err error) {
	keys := map[string][]string{"public.versions": {versionedPattern}}
	feed, badFeed := pgfeed.New(change.FeedConfig{URL: databaseURL, Tables: slices.Collect(maps.Keys(keys)), Dir: dir})
	sink, badSink := redis.NewSink(redis.SinkConfig{URL: redisURL, Keys: keys})
	if err := errors.Join(badFeed, badSink); err != nil {
		return nil, err
	}
	delivery, err := deliver.Open(feed, sink, deliver.Config{})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running errgroup.Group
	running.Go(func() error { return delivery.Run(ctx) })
	stop = func() error {
		cancel()
		return errors.Join(running.Wait(), feed.Close(), sink.Close())
	}
	for start := time.Now(); feed.CaughtUp().IsZero(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			return nil, errors.Join(fmt.Errorf("the feed did not start: %+v", delivery.Stats()), stop())
		}
	}
	return stop, nil
}

func warmInstance(ctx context.Context, pool *pgxpool.Pool, redisURL string) (*versions, error) {
	tier, err := redis.NewTier(redis.TierConfig{URL: redisURL, Keys: versionedPattern})
	if err != nil {
		return nil, err
	}
	c, err := cache.New(cache.Config[int, int]{
		TTL: time.Hour, Shared: tier, Codec: cache.JSON[int]{},
		Load: func(ctx context.Context, ids []int) (map[int]int, error) {
			rows, _ := pool.Query(ctx, `SELECT id, version FROM versions WHERE id = ANY($1)`, ids)
			var id, version int
			found := map[int]int{}
			_, err := pgx.ForEachRow(rows, []any{&id, &version}, func() error {
				found[id] = version
				return nil
			})
			return found, err
		},
	})
	if err != nil {
		return nil, err
	}
	ids := make([]int, versionedRows)
	for id := range ids {
		ids[id] = id
	}
	for c.Stats().Hits < versionedRows {
		if _, err := c.GetMany(ctx, ids); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// commitAndProbe keeps to its schedule whatever the lag, and returns that of each commit.
func commitAndProbe(ctx context.Context, pool *pgxpool.Pool, instances []*versions, commits int) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	seen, start := make([][followers]time.Duration, commits), time.Now()
	for n := range commits {
		time.Sleep(time.Until(start.Add(time.Duration(n) * commitInterval)))
		id, version := n%versionedRows, n+1
		group.Go(func() error {
			var changed time.Time
			if err := pool.QueryRow(ctx, updateVersion, id, version).Scan(&changed); err != nil {
				return err
			}
			for i, c := range instances {
				group.Go(func() error {
					for ; ctx.Err() == nil; time.Sleep(probeInterval) {
						seen[n][i] = time.Since(changed)
						if got, err := c.Get(ctx, id); err != nil || got >= version {
							return err
						}
					}
					return fmt.Errorf("row %d stayed stale: %w", id, ctx.Err())
				})
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	lags := make([]time.Duration, commits)
	for n := range lags {
		lags[n] = slices.Max(seen[n][:])
	}
	return lags, nil
}
