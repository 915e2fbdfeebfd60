package main

import (
	"context"
	"path/filepath"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
)

func TestEachOrderTakesStockOnce(t *testing.T) {
	broker, db, dir := RabbitMQ(t), Postgres(t), t.TempDir()
	db.Exec(t, "CREATE TABLE stock (product int PRIMARY KEY, units int)", "INSERT INTO stock VALUES (1, 1000), (2, 1)")

	conn := Must(amqp.Dial(broker.URL))
	defer conn.Close()
	channel := Must(conn.Channel())
	Must(channel.QueueDeclare("orders", true, false, false, false, nil))
	publish := func(id, order string) {
		Equal(t, "error", channel.Publish("", "orders", false, false, amqp.Publishing{MessageId: id, Body: []byte(order)}), nil)
	}
	publish("greedy", `{"product":2,"quantity":5}`)
	for i := range 200 {
		publish(strconv.Itoa(i%100), `{"product":1,"quantity":3}`) // Each is sent twice.
	}
	publish("last", `{"product":2,"quantity":1}`)

	// A commit succeeds, and the consumer never hears so.
	proxy := NewProxy(t, db.URL)
	proxy.CutCommit(2)
	stop := Background(t, func(ctx context.Context) error { return run(ctx, dir, broker.URL, proxy.URL) })
	stock := func() []string { return db.Rows(t, "SELECT units FROM stock ORDER BY product") }
	Eventually(t, "the last order is filled", func() bool { return stock()[1] == "0" })
	stop()
	Equal(t, "stock", stock(), []string{"700", "0"})
	Equal(t, "lost replies", proxy.Cuts(), 1)

	dead := Must(journal.Open(filepath.Join(dir, "dead"), journal.Config{}))
	defer dead.Close()
	var causes []string
	for m, err := range dead.Messages(0) {
		causes = append(causes, deliver.Unpack(Must(m, err)).Error)
	}
	Equal(t, "dead letters", len(causes), 1)
	Contains(t, causes[0], "product 2 is out of stock")
}
