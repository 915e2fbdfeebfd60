package deliver_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

func Example() {
	dir := must(os.MkdirTemp("", "orders"))
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	charge := func(customer, order []byte) error {
		defer stop()
		_, err := fmt.Printf("%s: %s\n", customer, order)
		return err
	}

	orders, err := journal.Open(dir, journal.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer orders.Close()

	// Append returns once the batch is on disk.
	order := weir.Message{Key: []byte("alice"), Body: []byte(`{"total":42}`)}
	if _, err := orders.Append(ctx, weir.BatchOf(order)); err != nil {
		log.Panic(err)
	}

	// A named reader resumes where it left off.
	reader, err := orders.Reader("billing")
	if err != nil {
		log.Panic(err)
	}
	// Keys run in parallel, and a call that fails is retried.
	bill := deliver.Handler(func(_ context.Context, m weir.Message) error {
		return charge(m.Key, m.Body)
	})
	delivery, err := deliver.Open(reader, bill, deliver.Config{Order: deliver.ByKey})
	if err != nil {
		log.Panic(err)
	}
	if err := delivery.Run(ctx); err != nil {
		log.Panic(err)
	}
	// Output: alice: {"total":42}
}
