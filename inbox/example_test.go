package inbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/inbox"
)

func Example() {
	db, err := sql.Open("sqlite3", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	if _, err := db.Exec(`CREATE TABLE accounts (id, balance); INSERT INTO accounts VALUES (7, 0)`); err != nil {
		log.Panic(err)
	}

	payments, err := inbox.New(inbox.SQL(db, inbox.SQLite), inbox.Config[*sql.Tx]{
		Consumer: "billing",
		Handle: func(ctx context.Context, tx *sql.Tx, m weir.Message) error {
			var payment struct{ Account, Amount int }
			if err := json.Unmarshal(m.Body, &payment); err != nil {
				return weir.Reject(err)
			}
			_, err := tx.ExecContext(ctx, `UPDATE accounts SET balance = balance + ? WHERE id = ?`, payment.Amount, payment.Account)
			return err
		},
	})
	if err != nil {
		log.Panic(err)
	}

	batch := []weir.Message{{ID: weir.ID{Origin: weir.NewOrigin()}, Body: []byte(`{"account":7,"amount":42}`)}}
	for range 2 {
		if err := payments.Write(context.Background(), batch); err != nil {
			log.Panic(err)
		}
	}
	var balance int
	err = db.QueryRow(`SELECT balance FROM accounts`).Scan(&balance)
	fmt.Println(balance, err)
	// Output: 42 <nil>
}
