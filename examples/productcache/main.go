// Productcache serves products from memory. It follows PostgreSQL's log, so a change
// shows within moments, whichever program made it, though the TTL is an hour.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/postgres/pgfeed"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/httplimit"
)

type product struct {
	Name  string `json:"name"`
	Cents int    `json:"cents"`
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "where to serve products")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *listen, os.Getenv("PG_URL"))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen, databaseURL string) error {
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	products, err := cache.New(cache.Config[int64, product]{TTL: time.Hour})
	if err != nil {
		return err
	}
	defer products.Close()

	// A temporary feed keeps no position, which suits a cache that starts empty.
	feed, err := pgfeed.New(change.FeedConfig{URL: databaseURL, Tables: []string{"public.products"}, Name: "products", Temporary: true})
	if err != nil {
		return err
	}
	defer feed.Close()
	// Knowing the feed, the cache keeps values only briefly while that is down or behind.
	invalidate, err := cache.NewSink(products, cache.SinkConfig{Keys: map[string][]string{"public.products": {"{id}"}}, Feed: feed})
	if err != nil {
		return err
	}
	delivery, err := deliver.Open(feed, invalidate, deliver.Config{})
	if err != nil {
		return err
	}

	routes := http.NewServeMux()
	routes.Handle("GET /products/{id}", show(products, pool))
	server := &http.Server{Addr: listen, Handler: routes, ReadTimeout: 30 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return delivery.Run(ctx) })
	group.Go(func() error {
		if err := server.ListenAndServe(); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return group.Wait()
}

func show(products *cache.Cache[int64, product], pool *pgxpool.Pool) http.HandlerFunc {
	load := func(ctx context.Context, id int64) (p product, err error) {
		err = pool.QueryRow(ctx, `SELECT name, cents FROM products WHERE id = $1`, id).Scan(&p.Name, &p.Cents)
		if errors.Is(err, pgx.ErrNoRows) {
			return p, cache.ErrNotFound // Absence is cached too.
		}
		return p, err
	}
	return func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		// However many ask for a product at once, the database is asked once.
		switch p, err := products.GetOrLoad(r.Context(), id, load); {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(p)
		case errors.Is(err, cache.ErrNotFound):
			http.NotFound(w, r)
		case httplimit.Refuse(w, err): // The cache is sparing the database.
		default:
			log.Print(err)
			http.Error(w, "the database is unwell", http.StatusBadGateway)
		}
	}
}
