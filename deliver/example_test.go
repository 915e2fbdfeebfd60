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

	orders, err := journal.Open(dir, journal.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer orders.Close()

	// Append returns once the messages are on disk.
	if _, err := orders.Append(ctx, weir.BatchOf(weir.Message{Body: []byte(`{"order":1}`)})); err != nil {
		log.Panic(err)
	}

	// A named reader resumes where it left off, and a failed write is retried.
	reader, err := orders.Reader("billing")
	if err != nil {
		log.Panic(err)
	}
	billing := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		for _, m := range msgs {
			fmt.Printf("%s\n", m.Body)
		}
		stop()
		return nil
	})
	delivery, err := deliver.New(reader, billing, deliver.Config{})
	if err != nil {
		log.Panic(err)
	}
	if err := delivery.Run(ctx); err != nil {
		log.Panic(err)
	}
	// Output: {"order":1}
}
