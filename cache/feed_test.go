package cache_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/postgres/pgfeed"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

func TestInstancesFollowPostgresWithoutRedis(t *testing.T) {
	db := Postgres(t, "wal_level=logical")
	db.Exec(t, `CREATE TABLE users (id int PRIMARY KEY, score int)`, `INSERT INTO users VALUES (1, 10), (2, 20)`)
	load := func(ctx context.Context, ids []int) (map[int]int, error) {
		var score int
		if err := db.DB.QueryRowContext(ctx, `SELECT coalesce(max(score), 0) FROM users WHERE id = $1`, ids[0]).Scan(&score); err != nil || score == 0 {
			return nil, err
		}
		return map[int]int{ids[0]: score}, nil
	}

	var running sync.WaitGroup
	var instances []*Cache
	for range 2 {
		c := new(Store).Open(t, Config{Load: load, TTL: time.Hour, AbsentTTL: time.Hour, LoadTimeout: time.Minute})
		feed := Must(pgfeed.New(change.FeedConfig{URL: db.URL, Tables: []string{users}, Temporary: true}))
		delivery := Must(deliver.Open(feed, follow(c, cache.SinkConfig{Feed: feed, MaxLag: time.Hour}), deliver.Config{}))
		running.Go(func() {
			defer feed.Close()
			if err := delivery.Run(t.Context()); err != nil {
				t.Error(err)
			}
		})
		t.Cleanup(running.Wait)
		OK(t, feed.Sync(t.Context()))
		instances = append(instances, c)
	}

	for _, step := range []struct {
		statement string
		want      [3]int
	}{
		{`SELECT`, [3]int{10, 20, 0}},
		{`UPDATE users SET score = 11 WHERE id = 1`, [3]int{11, 20, 0}},
		{`UPDATE users SET id = 3 WHERE id = 2`, [3]int{11, 0, 20}},
		{`TRUNCATE users`, [3]int{}},
	} {
		db.Exec(t, step.statement)
		for _, c := range instances {
			Eventually(t, "the cache follows "+step.statement, func() bool {
				return [3]int{Read(t, c, 1), Read(t, c, 2), Read(t, c, 3)} == step.want
			})
		}
	}
}
