package pgfeed_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/postgres/pgfeed"
	"github.com/weirflow/weir/deliver"
)

func Example() {
	feed, err := pgfeed.New(change.FeedConfig{
		URL:    os.Getenv("PG_URL"),
		Tables: []string{"public.users"},
		Name:   "search",
		Dir:    "search-feed",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer feed.Close()

	show := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		for _, m := range msgs {
			event, err := change.Parse(m.Body)
			if err != nil {
				return weir.Reject(err)
			}
			id, _ := event.Key.Text("id")
			fmt.Println(event.Op, event.Table, id)
		}
		return nil
	})
	delivery, err := deliver.Open(feed, show, deliver.Config{})
	if err != nil {
		log.Panic(err)
	}
	log.Print(delivery.Run(context.Background()))
}
