package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/inbox"
	"github.com/weirflow/weir/inbox/pgxinbox"
)

var createAccounts = `
	CREATE TABLE accounts (id int PRIMARY KEY, orders bigint NOT NULL, balance bigint NOT NULL) WITH (fillfactor = 20);
	INSERT INTO accounts SELECT id, 0, 0 FROM generate_series(0, ` + strconv.Itoa(customers) + `) id;
	ANALYZE accounts;`

const (
	tallyAccounts = `SELECT sum(orders)::bigint, sum(balance)::bigint FROM accounts`
	createSeen    = `CREATE TABLE seen (id text COLLATE "C" PRIMARY KEY);`
)

func inboxCase(quick bool) measure.Case {
	events := 100_000
	if quick {
		events /= 5
	}
	return measure.Case{
		Name: "deliver/inbox-handler", Unit: "events/s", Target: 3,
		Weir:  onPostgres(events, tallyAccounts, chargeThroughInbox),
		Peers: []measure.Peer{{Name: "one transaction a message, 16 workers", Trial: onPostgres(events/4, tallyAccounts, chargeOneByOne)}},
	}
}

// charge is the handler on both sides.
func charge(ctx context.Context, tx pgx.Tx, body []byte) error {
	_, err := tx.Exec(ctx, `UPDATE accounts SET orders = orders + 1, balance = balance + $2 WHERE id = $1`,
		gjson.GetBytes(body, "customer.id").Int(), gjson.GetBytes(body, "amount").Int())
	return err
}

func chargeThroughInbox(ctx context.Context, r *databaseRun) error {
	in, err := inbox.New(pgxinbox.Pool(r.pool), inbox.Config[pgx.Tx]{
		Consumer: "billing",
		Handle:   func(ctx context.Context, tx pgx.Tx, m weir.Message) error { return charge(ctx, tx, m.Body) },
	})
	if err != nil {
		return err
	}
	if err := r.begin(ctx, createAccounts); err != nil {
		return err
	}
	origin := weir.NewOrigin()
	return r.inParallel(ctx, func(ctx context.Context, worker int, share []order) error {
		msgs := make([]weir.Message, len(share))
		for i, o := range share {
			msgs[i] = weir.Message{ID: weir.ID{Origin: origin, Partition: int32(worker), Offset: uint64(i)}, EventID: o.id, Body: o.body}
		}
		for batch := range slices.Chunk(msgs, ordersPerRequest) {
			if err := firstFailure(in.Write(ctx, batch)); err != nil {
				return err
			}
		}
		return nil
	})
}

// firstFailure returns a write's first outcome that is neither success nor a duplicate.
func firstFailure(err error) error {
	outcomes, ok := errors.AsType[weir.Outcomes](err)
	if !ok {
		return err
	}
	for _, err := range outcomes {
		if err != nil && !errors.Is(err, weir.ErrDuplicate) {
			return err
		}
	}
	return nil
}

func chargeOneByOne(ctx context.Context, r *databaseRun) error {
	if err := r.begin(ctx, createAccounts+createSeen); err != nil {
		return err
	}
	return r.eachOrder(ctx, func(ctx context.Context, o order) error {
		return r.once(ctx, o, func(tx pgx.Tx) error { return charge(ctx, tx, o.body) })
	})
}

// once is the usual inbox: a transaction that records an id and has its effect.
func (r *databaseRun) once(ctx context.Context, o order, effect func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING`, o.id)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		return effect(tx)
	})
}
