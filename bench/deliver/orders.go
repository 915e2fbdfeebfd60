package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
	"github.com/weirflow/weir/internal/testenv"
)

const (
	orderWorkers = 16
	customers    = 1000
)

// An order is an event of about 200 bytes, with a random UUID for an id.
type order struct {
	id               string
	customer, amount int
	body             []byte
}

// A workload is orders, one in twenty of them a repeat of a recent one.
type workload struct {
	// shares has each worker's orders. A customer's all go to one worker.
	shares           [orderWorkers][]order
	events, distinct int
	total            int // Of the distinct orders' amounts.
}

func newWorkload(events int) *workload {
	w, random := &workload{events: events}, rand.New(rand.NewPCG(1, 2))
	for n := range events {
		o := order{customer: random.IntN(customers), amount: 1 + random.IntN(999)}
		share := &w.shares[o.customer%orderWorkers]
		if n%20 == 19 && len(*share) > 0 {
			*share = append(*share, (*share)[len(*share)-1-random.IntN(min(len(*share), 2000))])
			continue
		}
		o.id = fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", random.Uint32(), random.IntN(1<<16), random.IntN(1<<16), random.IntN(1<<16), random.Int64N(1<<48))
		o.body = fmt.Appendf(nil, `{"event_id":%q,"customer":{"id":%d},"amount":%d,"time":"2026-01-02T15:04:05.123Z",`+
			`"service":"checkout","message":"the order was accepted and is now being packed"}`, o.id, o.customer, o.amount)
		*share = append(*share, o)
		w.distinct, w.total = w.distinct+1, w.total+o.amount
	}
	return w
}

// inParallel gives each share to a goroutine.
func (w *workload) inParallel(ctx context.Context, work func(ctx context.Context, worker int, share []order) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for worker, share := range w.shares {
		group.Go(func() error { return work(ctx, worker, share) })
	}
	return group.Wait()
}

// eachOrder is inParallel, an order at a time.
func (w *workload) eachOrder(ctx context.Context, work func(context.Context, order) error) error {
	return w.inParallel(ctx, func(ctx context.Context, _ int, share []order) error {
		for _, o := range share {
			if err := work(ctx, o); err != nil {
				return err
			}
		}
		return nil
	})
}

// A databaseRun is one trial's surroundings.
type databaseRun struct {
	*workload
	dir, url string
	pool     *pgxpool.Pool
	started  time.Time // A trial sets it once it is set up.
}

// onPostgres runs work on a new server, and returns its rate. The query tally must
// then give the number of distinct orders and their total.
func onPostgres(events int, tally string, work func(context.Context, *databaseRun) error) measure.Trial {
	return rig.InTempDir(func(ctx context.Context, dir string) (_ float64, err error) {
		server, err := testenv.StartPostgres("wal_level=replica", "shared_buffers=512MB")
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		r := &databaseRun{workload: newWorkload(events), dir: dir, url: server.URL}
		if r.pool, err = pgxpool.New(ctx, fmt.Sprintf("%s&pool_min_conns=%d&pool_max_conns=%[2]d", r.url, orderWorkers)); err != nil {
			return 0, err
		}
		defer r.pool.Close()
		if err := r.connectAll(ctx); err != nil {
			return 0, err
		}

		if err := work(ctx, r); err != nil {
			return 0, err
		}
		rate := float64(events) / time.Since(r.started).Seconds()
		var count, total int
		if err := r.pool.QueryRow(ctx, tally).Scan(&count, &total); err != nil {
			return 0, err
		}
		if count != r.distinct || total != r.total {
			return 0, fmt.Errorf("found %d orders worth %d, want %d worth %d", count, total, r.distinct, r.total)
		}
		return rate, nil
	})
}

func (r *databaseRun) connectAll(ctx context.Context) error {
	for range orderWorkers {
		conn, err := r.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

// begin runs a trial's set-up, and starts its clock.
func (r *databaseRun) begin(ctx context.Context, setup string) error {
	_, err := r.pool.Exec(ctx, setup)
	r.started = time.Now()
	return err
}
