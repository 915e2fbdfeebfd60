package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/internal/testenv"
)

const (
	hitKeys = 10_000
	hitTTL  = time.Hour
	// Each reader goes round a list of this many draws.
	hitDraws = 1 << 16
)

// A hitRun has one reader for each core get keys that are all in the cache.
type hitRun struct {
	keys  []string
	loads atomic.Int64
	reads int
}

// A getOrLoad reads the key of that index.
type getOrLoad func(ctx context.Context, i int) (string, error)

// load gives each key itself as its value.
func (r *hitRun) load(_ context.Context, key string) (string, error) {
	r.loads.Add(1)
	return key, nil
}

func hitCase(quick bool) measure.Case {
	reads := 4_000_000
	if quick {
		reads /= 4
	}
	return measure.Case{
		Name: "cache/hit", Unit: "ns/read", LowerIsBetter: true, Target: 2,
		Weir: hits(reads, func(ctx context.Context, r *hitRun) (float64, error) {
			return r.onWeir(ctx, cache.Config[string, string]{TTL: hitTTL})
		}),
		Peers: []measure.Peer{
			{Name: "sturdyc", Trial: hits(reads, sturdycHits)},
			{Name: "bare otter, with a TTL", Baseline: true, Trial: hits(reads, otterHits)},
		},
	}
}

func sharedHitCase(quick bool) measure.Case {
	reads := 4_000_000
	if quick {
		reads /= 4
	}
	return measure.Case{
		Name: "cache/shared-hit", Unit: "ns/read", LowerIsBetter: true, Target: 5,
		Weir:  hits(reads, hitsWithRedis(weirSharedHits)),
		Peers: []measure.Peer{{Name: "rueidisaside", Trial: hits(reads/4, hitsWithRedis(rueidisHits))}},
	}
}

func hits(reads int, run func(context.Context, *hitRun) (float64, error)) measure.Trial {
	return func(ctx context.Context) (float64, error) {
		r := &hitRun{reads: reads}
		for i := range hitKeys {
			r.keys = append(r.keys, "user:"+strconv.Itoa(i))
		}
		return run(ctx, r)
	}
}

func hitsWithRedis(run func(ctx context.Context, r *hitRun, url string) (float64, error)) func(context.Context, *hitRun) (float64, error) {
	return func(ctx context.Context, r *hitRun) (float64, error) {
		server, err := testenv.StartRedis()
		if err != nil {
			return 0, err
		}
		defer server.Close()
		return run(ctx, r, server.URL)
	}
}

func (r *hitRun) onWeir(ctx context.Context, cfg cache.Config[string, string]) (float64, error) {
	c, err := cache.New(cfg)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	load := r.load
	figure, err := r.time(ctx, func(ctx context.Context, i int) (string, error) { return c.GetOrLoad(ctx, r.keys[i], load) })
	if err != nil {
		return 0, err
	}
	return figure, c.Stats().SharedErr
}

func weirSharedHits(ctx context.Context, r *hitRun, url string) (float64, error) {
	tier, err := redis.NewTier(redis.TierConfig{URL: url, Keys: "bench:{key}"})
	if err != nil {
		return 0, err
	}
	return r.onWeir(ctx, cache.Config[string, string]{TTL: hitTTL, Shared: tier, Codec: cache.JSON[string]{}})
}

func sturdycHits(ctx context.Context, r *hitRun) (float64, error) {
	c := sturdyc.New[string](10*hitKeys, 64, hitTTL, 10, sturdyc.WithNoContinuousEvictions())
	// Its loader is not given the key. Making the closures beforehand saves it an allocation.
	loaders := make([]sturdyc.FetchFn[string], len(r.keys))
	for i, key := range r.keys {
		loaders[i] = func(ctx context.Context) (string, error) { return r.load(ctx, key) }
	}
	return r.time(ctx, func(ctx context.Context, i int) (string, error) { return c.GetOrFetch(ctx, r.keys[i], loaders[i]) })
}

func otterHits(ctx context.Context, r *hitRun) (float64, error) {
	c := otter.Must(&otter.Options[string, string]{MaximumSize: 10 * hitKeys, ExpiryCalculator: otter.ExpiryWriting[string, string](hitTTL)})
	defer c.StopAllGoroutines()
	load := otter.LoaderFunc[string, string](r.load)
	return r.time(ctx, func(ctx context.Context, i int) (string, error) { return c.Get(ctx, r.keys[i], load) })
}

func rueidisHits(ctx context.Context, r *hitRun, url string) (float64, error) {
	c, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.MustParseURL(url)})
	if err != nil {
		return 0, err
	}
	defer c.Close()
	load := r.load
	return r.time(ctx, func(ctx context.Context, i int) (string, error) { return c.Get(ctx, hitTTL, r.keys[i], load) })
}

// time returns the elapsed time over the number of reads. It warms the cache twice,
// since a client-side cache in front of Redis is filled by the second read.
func (r *hitRun) time(ctx context.Context, get getOrLoad) (float64, error) {
	for i := range 2 * hitKeys {
		if _, err := get(ctx, i%hitKeys); err != nil {
			return 0, err
		}
	}
	draws := make([][]uint16, runtime.GOMAXPROCS(0))
	for reader := range draws {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(reader))), 1.01, 1, hitKeys-1)
		for range hitDraws {
			draws[reader] = append(draws[reader], uint16(zipf.Uint64()))
		}
	}

	var readers errgroup.Group
	each, start := r.reads/len(draws), time.Now()
	for _, draws := range draws {
		readers.Go(func() error {
			for n := range each {
				i := int(draws[n%hitDraws])
				if value, err := get(ctx, i); err != nil {
					return err
				} else if value != r.keys[i] {
					return fmt.Errorf("%s has the value %q", r.keys[i], value)
				}
			}
			return nil
		})
	}
	if err := readers.Wait(); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	if loads := r.loads.Load(); loads != hitKeys {
		return 0, fmt.Errorf("%d loads for %d keys", loads, hitKeys)
	}
	return float64(elapsed) / float64(each*len(draws)), nil
}
