package wire_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"net"
	"os"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/wire"
)

func Example() {
	ctx, token := context.Background(), "s3cret"
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	orders, err := journal.Open(dir, journal.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer orders.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	address := listener.Addr().String()

	server, err := wire.NewServer(wire.ServerConfig{
		Tokens: []wire.Token{{Secret: token}},
		Publish: func(_ context.Context, stream string) (weir.Appender, error) {
			if stream != "orders" {
				return nil, weir.Reject(errors.New("no such stream"))
			}
			return orders, nil
		},
		Subscribe: func(ctx context.Context, _ string, from uint64) iter.Seq2[weir.Message, error] {
			return wire.Follow(ctx, orders, from)
		},
	})
	if err != nil {
		log.Panic(err)
	}
	serving, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() { served <- server.Serve(serving, listener) }()
	defer func() {
		stop()
		if <-served != nil {
			log.Panic("the server failed")
		}
	}()

	client, err := wire.NewClient(wire.ClientConfig{Address: address, Token: token})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()
	producer, err := client.Producer("orders", limit.Normal)
	if err != nil {
		log.Panic(err)
	}

	// Publish returns once the server has the event on disk.
	if _, err := producer.Publish(ctx, weir.Message{Body: []byte(`{"total":42}`)}); err != nil {
		log.Panic(err)
	}

	first := flow.Take(client.Subscribe("orders", 0), 1)
	err = flow.ForEach(ctx, first, func(_ context.Context, m weir.Message) error {
		fmt.Println(m.Offset, string(m.Body))
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	// Output: 0 {"total":42}
}
