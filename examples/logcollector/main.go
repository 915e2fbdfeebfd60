// Logcollector takes lines over HTTP and stores them in PostgreSQL. A line is
// acknowledged once it is on the local disk, so senders do not wait for the
// database, and lose nothing while it is down.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/postgres"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/httplimit"
	"github.com/weirflow/weir/journal"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "where to take lines")
	dir := flag.String("dir", "logcollector-data", "where lines wait")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *listen, *dir, os.Getenv("PG_URL"))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen, dir, databaseURL string) error {
	lines, err := journal.Open(filepath.Join(dir, "lines"), journal.Config{MaxBytes: 1 << 30})
	if err != nil {
		return err
	}
	defer lines.Close()
	dead, err := journal.Open(filepath.Join(dir, "dead"), journal.Config{})
	if err != nil {
		return err
	}
	defer dead.Close()
	db, err := postgres.New(postgres.Config{URL: databaseURL})
	if err != nil {
		return err
	}
	defer db.Close()

	// The reader remembers how far the table has got, and the table's ids make a retry harmless.
	reader, err := lines.Reader("postgres")
	if err != nil {
		return err
	}
	table, err := db.Sink(sqltable.Config{Table: "logs", Stream: "app"})
	if err != nil {
		return err
	}
	delivery, err := deliver.Open(reader, table, deliver.Config{DeadLetters: dead})
	if err != nil {
		return err
	}

	// Requests are read into memory, so their number is limited as well as their size.
	gate, err := httplimit.NewServer(httplimit.ServerConfig{})
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("POST /logs", gate.Wrap(collectInto(lines)))
	server := &http.Server{Addr: listen, Handler: routes, ReadTimeout: 30 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return delivery.Run(ctx) })
	group.Go(func() error {
		if err := server.ListenAndServe(); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return group.Wait()
}

func collectInto(buffer weir.Appender) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		events := func(yield func(weir.Message, error) bool) {
			for line := range bytes.Lines(body) {
				event, err := json.Marshal(map[string]string{"message": string(bytes.TrimRight(line, "\r\n"))})
				if !yield(weir.Message{Body: event}, err) {
					return
				}
			}
		}

		// A full buffer holds the request for a while, and is then busy: 503 with Retry-After.
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if _, err := buffer.Append(ctx, weir.Batch{Messages: events}); err != nil && !httplimit.Refuse(w, err) {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}
