// Gateway stands between devices and a thin uplink. It keeps what they publish on
// disk, and forwards it to a relay so that an alarm overtakes any backlog of readings.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
	"github.com/weirflow/weir/queue"
	"github.com/weirflow/weir/wire"
)

var streams = map[string]struct {
	priority limit.Priority
	buffer   journal.Config
}{
	// An alarm is never lost. In a long outage, old readings give way to new ones.
	"alarms":   {limit.High, journal.Config{MaxBytes: 100 << 20}},
	"readings": {limit.Low, journal.Config{MaxBytes: 1 << 30, Overflow: queue.DropOldest}},
}

type settings struct {
	listen, upstream, dir string
	rate                  float64
}

func main() {
	var s settings
	flag.StringVar(&s.listen, "listen", "127.0.0.1:7480", "where devices publish")
	flag.StringVar(&s.upstream, "upstream", "127.0.0.1:7471", "the relay's wire listener")
	flag.StringVar(&s.dir, "dir", "gateway-data", "where events wait")
	flag.Float64Var(&s.rate, "rate", 32_000, "what the uplink carries, in bytes a second")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, s settings) error {
	// Sending just under the link's rate keeps the queue here, where priorities can reorder it.
	uplink, err := link.New(link.Config{Rate: s.rate})
	if err != nil {
		return err
	}
	defer uplink.Close()
	client, err := wire.NewClient(wire.ClientConfig{Address: s.upstream, Link: uplink, WindowBytes: 32 << 10})
	if err != nil {
		return err
	}
	defer client.Close()

	dead, err := journal.Open(filepath.Join(s.dir, "dead"), journal.Config{MaxBytes: 100 << 20})
	if err != nil {
		return err
	}
	defer dead.Close()
	buffers := map[string]*journal.Journal{}
	for name, stream := range streams {
		if buffers[name], err = journal.Open(filepath.Join(s.dir, name), stream.buffer); err != nil {
			return err
		}
		defer buffers[name].Close()
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serveDevices(ctx, s.listen, buffers) })
	for name, buffer := range buffers {
		group.Go(func() error { return forward(ctx, name, buffer, dead, client) })
	}
	return group.Wait()
}

// forward waits out a relay that is busy or out of reach, for as long as it takes.
func forward(ctx context.Context, name string, buffer, dead weir.Buffer, client *wire.Client) error {
	reader, err := buffer.Reader("upstream")
	if err != nil {
		return err
	}
	producer, err := client.Producer(name, streams[name].priority)
	if err != nil {
		return err
	}
	delivery, err := deliver.Open(reader, producer, deliver.Config{
		Name:        name,
		DeadLetters: dead,
		Batch:       weir.Size{Bytes: 64 << 10}, // A write must cross the link within its timeout.
		Grace:       time.Second,
	})
	if err != nil {
		return err
	}
	return delivery.Run(ctx)
}

func serveDevices(ctx context.Context, address string, buffers map[string]*journal.Journal) error {
	server, err := wire.NewServer(wire.ServerConfig{
		Publish: func(_ context.Context, name string) (weir.Appender, error) {
			if buffer, ok := buffers[name]; ok {
				return buffer, nil
			}
			return nil, weir.Reject(fmt.Errorf("there is no stream %q", name))
		},
		// Short of memory, the server refuses readings first.
		Priority: func(name string) limit.Priority { return streams[name].priority },
	})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return server.Serve(ctx, listener)
}
