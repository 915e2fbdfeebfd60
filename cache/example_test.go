package cache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"os"
	"time"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/postgres/pgfeed"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/deliver"
)

type User struct{ Name string }

// A table stands in for a database.
type table map[int64]User

func (t table) User(_ context.Context, id int64) (User, error) {
	if user, ok := t[id]; ok {
		return user, nil
	}
	return User{}, cache.ErrNotFound
}

func (t table) Users(_ context.Context, ids []int64) (map[int64]User, error) {
	found := map[int64]User{}
	for _, id := range ids {
		if user, ok := t[id]; ok {
			found[id] = user
		}
	}
	return found, nil
}

func (t table) Save(_ context.Context, writes []cache.Write[int64, User]) error {
	for _, w := range writes {
		t[w.Key] = w.Value
		if w.Delete {
			delete(t, w.Key)
		}
	}
	return nil
}

func (t table) Rename(_ context.Context, id int64, name string) error {
	t[id] = User{name}
	return nil
}

func (t table) IDs(context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for id := range t {
			if !yield(id, nil) {
				return
			}
		}
	}
}

func Example_cacheAside() {
	ctx, db := context.Background(), table{7: {"Ada"}}

	users, err := cache.New(cache.Config[int64, User]{TTL: time.Minute})
	if err != nil {
		log.Panic(err)
	}
	defer users.Close()

	user, err := users.GetOrLoad(ctx, 7, db.User) // db.User returns cache.ErrNotFound if there is none
	fmt.Println(user.Name, err)

	err = db.Rename(ctx, 7, "Grace")
	err = errors.Join(err, users.Invalidate(ctx, 7)) // after the commit, even one that seems to have failed

	fmt.Println(err)
	fmt.Println(users.GetOrLoad(ctx, 7, db.User))
	// Output:
	// Ada <nil>
	// <nil>
	// {Grace} <nil>
}

func Example_readAndWriteThrough() {
	ctx, db := context.Background(), table{7: {"Ada"}}

	users, err := cache.New(cache.Config[int64, User]{Load: db.Users, Write: db.Save})
	if err != nil {
		log.Panic(err)
	}
	defer users.Close()

	if err := users.Set(ctx, 8, User{Name: "Edsger"}); err != nil {
		log.Panic(err)
	}
	found, err := users.GetMany(ctx, []int64{7, 8, 9}) // one load, of 7 and 9

	fmt.Println(found, err)
	// Output: map[7:{Ada} 8:{Edsger}] <nil>
}

func Example_shared() {
	db := table{}

	tier, err := redis.NewTier(redis.TierConfig{URL: os.Getenv("REDIS_URL"), Keys: "user:{id}"})
	if err != nil {
		log.Panic(err)
	}
	users, err := cache.New(cache.Config[int64, User]{
		Load:              db.Users,
		Shared:            tier,
		Codec:             cache.JSON[User]{},
		StaleWhileRefresh: 10 * time.Second,
		StaleIfError:      time.Minute,
		Filter:            &cache.FilterConfig[int64]{Keys: db.IDs, Capacity: 5_000_000},
	})
	if err != nil {
		log.Panic(err)
	}
	defer users.Close()
}

func ExampleNewSink() {
	ctx := context.Background()
	users, err := cache.New(cache.Config[int64, User]{Load: table{}.Users})
	if err != nil {
		log.Panic(err)
	}
	defer users.Close()

	feed, err := pgfeed.New(change.FeedConfig{URL: os.Getenv("PG_URL"), Tables: []string{"public.users"}, Temporary: true})
	if err != nil {
		log.Panic(err)
	}
	defer feed.Close()
	sink, err := cache.NewSink(users, cache.SinkConfig{Keys: map[string][]string{"public.users": {"{id}"}}, Feed: feed})
	if err != nil {
		log.Panic(err)
	}
	delivery, err := deliver.Open(feed, sink, deliver.Config{})
	if err != nil {
		log.Panic(err)
	}
	err = delivery.Run(ctx)

	fmt.Println(err)
}
