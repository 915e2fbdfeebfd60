package behind_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
)

func ExampleOpenCache() {
	ctx, db := context.Background(), newDatabase()
	dir, err := os.MkdirTemp("", "names")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	names, err := behind.OpenCache(
		behind.Config[string, string]{Dir: dir, Load: db.load, Write: db.write, Codec: cache.JSON[string]{}},
		cache.Config[string, string]{MaxSize: 10_000})
	if err != nil {
		log.Panic(err)
	}
	defer names.Close()

	// Set returns once the write is on local disk.
	if err := names.Set(ctx, "7", "Ada"); err != nil {
		log.Panic(err)
	}

	if err := errors.Join(names.Set(ctx, "7", "bad name"), names.Store.Flush(ctx)); err != nil {
		log.Panic(err)
	}
	for r, err := range names.Store.Rejections() {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(r.Key, r.Value, r.Cause)
		if err := names.Store.Dismiss(ctx, r); err != nil {
			log.Panic(err)
		}
	}
	fmt.Println(names.Get(ctx, "7"))
	// Output:
	// 7 bad name rejected: violates a constraint
	// Ada <nil>
}

// scores is the PostgreSQL table (id bigint PRIMARY KEY, score bigint).
type scores struct{ pool *pgxpool.Pool }

func (s scores) load(ctx context.Context, ids []int64) (map[int64]int64, error) {
	found := map[int64]int64{}
	var id, score int64
	rows, _ := s.pool.Query(ctx, `SELECT id, score FROM scores WHERE id = ANY($1)`, ids)
	_, err := pgx.ForEachRow(rows, []any{&id, &score}, func() error {
		found[id] = score
		return nil
	})
	return found, err
}

func (s scores) write(ctx context.Context, writes []cache.Write[int64, int64]) error {
	var ids, values, deleted []int64
	for _, w := range writes {
		if w.Delete {
			deleted = append(deleted, w.Key)
		} else {
			ids, values = append(ids, w.Key), append(values, w.Value)
		}
	}
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			WITH gone AS (DELETE FROM scores WHERE id = ANY($3))
			INSERT INTO scores SELECT * FROM unnest($1::bigint[], $2::bigint[])
			ON CONFLICT (id) DO UPDATE SET score = excluded.score`, ids, values, deleted)
		return err
	})
	// Bad data, a null or a failed check. A foreign key or a unique one may be waiting for another flush.
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (strings.HasPrefix(e.Code, "22") || e.Code == "23502" || e.Code == "23514") {
		return weir.Reject(err)
	}
	return err
}
