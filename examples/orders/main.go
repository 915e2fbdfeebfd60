// Orders takes orders from RabbitMQ, and for each takes stock in PostgreSQL exactly
// once: through redeliveries, a publisher's retries, and crashes of any of the three.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/inbox"
	"github.com/weirflow/weir/inbox/pgxinbox"
	"github.com/weirflow/weir/journal"
)

func main() {
	dir := flag.String("dir", "orders-data", "where to keep the orders that cannot be filled")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *dir, os.Getenv("AMQP_URL"), os.Getenv("PG_URL"))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// takeStock would take too much if it ran twice, and need not care: the inbox
// records the message in the same transaction.
func takeStock(ctx context.Context, tx pgx.Tx, m weir.Message) error {
	var order struct {
		Product  int32
		Quantity int32
	}
	if err := json.Unmarshal(m.Body, &order); err != nil {
		return weir.Reject(err) // A rejection becomes a dead letter. Any other error is retried.
	}
	if order.Quantity <= 0 {
		return weir.Reject(fmt.Errorf("the quantity is %d", order.Quantity))
	}
	result, err := tx.Exec(ctx, `UPDATE stock SET units = units - $1 WHERE product = $2 AND units >= $1`, order.Quantity, order.Product)
	if err == nil && result.RowsAffected() == 0 {
		return weir.Reject(fmt.Errorf("product %d is out of stock", order.Product))
	}
	return err
}

func run(ctx context.Context, dir, brokerURL, databaseURL string) error {
	// An order is known by its message_id, so a publisher that retries must keep that.
	queue, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: brokerURL, Queue: "orders", Dir: filepath.Join(dir, "ids")})
	if err != nil {
		return err
	}
	defer queue.Close()
	dead, err := journal.Open(filepath.Join(dir, "dead"), journal.Config{})
	if err != nil {
		return err
	}
	defer dead.Close()
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()

	warehouse, err := inbox.New(pgxinbox.Pool(pool), inbox.Config[pgx.Tx]{Consumer: "warehouse", Handle: takeStock})
	if err != nil {
		return err
	}
	delivery, err := deliver.Open(queue, warehouse, deliver.Config{DeadLetters: dead})
	if err != nil {
		return err
	}
	return delivery.Run(ctx)
}
