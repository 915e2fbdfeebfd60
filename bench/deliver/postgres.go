package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
)

const (
	ordersPerRequest = 500

	ordersConfig = "streams: {orders: {id: event_id, key: customer.id, sinks: {db: {type: postgres, url: %q, table: orders}}}}\n"
	// The table that the relay creates.
	createOrders = `CREATE TABLE orders (id text COLLATE "C" PRIMARY KEY, stream text NOT NULL, received_at timestamptz NOT NULL, body json NOT NULL);`
	insertOrder  = `INSERT INTO orders VALUES ($1, 'orders', now(), $2)`
	tallyOrders  = `SELECT count(*), sum((body ->> 'amount')::int) FROM orders`
)

// postgresCase counts Weir's time from the first request until the last row is
// committed. The peers have their events in memory, and no HTTP or log to pay for.
func postgresCase(quick bool) measure.Case {
	events := 400_000
	if quick {
		events /= 5
	}
	return measure.Case{
		Name: "deliver/postgres", Unit: "events/s", Target: 10,
		Weir: onPostgres(events, tallyOrders, storeThroughRelay),
		Peers: []measure.Peer{
			{Name: "one transaction a message, 16 workers", Trial: onPostgres(events/16, tallyOrders, storeInOneStatement)},
			{Name: "the same with an inbox table", Baseline: true, Trial: onPostgres(events/16, tallyOrders, storeWithInbox)},
		},
	}
}

func storeThroughRelay(ctx context.Context, r *databaseRun) error {
	if err := os.WriteFile(filepath.Join(r.dir, "weir.yaml"), fmt.Appendf(nil, ordersConfig, r.url), 0o600); err != nil {
		return err
	}
	relay, err := rig.StartRelay(ctx, r.dir, "--config", "weir.yaml")
	if err != nil {
		return err
	}
	defer relay.Kill()
	var requests [orderWorkers][][]byte
	for worker, share := range r.shares {
		for orders := range slices.Chunk(share, ordersPerRequest) {
			var body []byte
			for _, o := range orders {
				body = append(append(body, o.body...), '\n')
			}
			requests[worker] = append(requests[worker], body)
		}
	}

	if err := r.begin(ctx, ""); err != nil {
		return err
	}
	err = r.inParallel(ctx, func(ctx context.Context, worker int, _ []order) error {
		for _, body := range requests[worker] {
			if _, err := relay.Request(ctx, http.MethodPost, "/v1/streams/orders", bytes.NewReader(body)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return relay.Await(ctx, func() error { return relay.HasDelivered(ctx, "orders", r.events) })
}

// storeInOneStatement is the cheapest transaction that has one effect for an id.
func storeInOneStatement(ctx context.Context, r *databaseRun) error {
	if err := r.begin(ctx, createOrders); err != nil {
		return err
	}
	return r.eachOrder(ctx, func(ctx context.Context, o order) error {
		_, err := r.pool.Exec(ctx, insertOrder+` ON CONFLICT DO NOTHING`, o.id, o.body)
		return err
	})
}

func storeWithInbox(ctx context.Context, r *databaseRun) error {
	if err := r.begin(ctx, createOrders+createSeen); err != nil {
		return err
	}
	return r.eachOrder(ctx, func(ctx context.Context, o order) error {
		return r.once(ctx, o, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insertOrder, o.id, o.body)
			return err
		})
	})
}
