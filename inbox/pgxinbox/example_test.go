package pgxinbox_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/inbox"
	"github.com/weirflow/weir/inbox/pgxinbox"
)

func ExamplePool() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("PG_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	visits, err := inbox.New(pgxinbox.Pool(pool), inbox.Config[pgx.Tx]{
		Consumer: "visits",
		Handle: func(ctx context.Context, tx pgx.Tx, m weir.Message) error {
			_, err := tx.Exec(ctx, `UPDATE pages SET visits = visits + 1 WHERE path = $1`, string(m.Key))
			return err
		},
	})
	if err != nil {
		log.Panic(err)
	}

	visit := weir.Message{ID: weir.ID{Origin: weir.NewOrigin()}, Key: []byte("/")}
	if err := visits.Write(context.Background(), []weir.Message{visit}); err != nil {
		log.Panic(err)
	}
}
