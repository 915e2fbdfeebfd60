package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/await"
)

// The acts are of equal length.
var acts = []struct {
	warehouse condition
	story     string
}{
	{healthy, "Orders arrive in bursts, and go to two sinks. Both keep up."},
	{slow, "The warehouse slows down. Its backlog grows on disk, and the archive is not held back."},
	{failing, "The warehouse fails. If the buffer fills, the sender is told to wait."},
	{healthy, "The warehouse recovers. The relay finds that out, and works off the backlog."},
}

const (
	reportEvery = 4 * time.Second
	// patience is how long the demo waits on a relay that has stopped delivering.
	patience = time.Minute
)

func (d *demo) play(ctx context.Context) error {
	fmt.Fprintf(d.out, "Flooding a real relay for %v. Ctrl-C stops it.\n\n", d.duration)
	fmt.Fprintf(d.out, "  Watch it at  %s\n  or with      weir status --to %[1]s\n", d.relay.URL())

	var sent int
	var floodOver atomic.Bool
	scriptOver := make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		defer floodOver.Store(true)
		sent, err = flood(ctx, d.relay.URL(), scriptOver)
		return err
	})
	group.Go(func() error {
		err := d.perform(ctx)
		close(scriptOver)
		if err != nil {
			return err
		}
		fmt.Fprintln(d.out, "\nThe flood ends. The sinks take what is left.")
		return d.drain(ctx, &floodOver)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return audit(d.out, sent, d.archive, d.warehouse)
}

func (d *demo) perform(ctx context.Context) error {
	length := d.duration / time.Duration(len(acts))
	reports := max(length/reportEvery, 1)
	for i, act := range acts {
		d.warehouse.become(act.warehouse)
		fmt.Fprintf(d.out, "\n%d/%d  %s\n", i+1, len(acts), act.story)
		for range reports {
			if err := await.Sleep(ctx, length/reports); err != nil {
				return err
			}
			d.report()
		}
	}
	return nil
}

// drain returns when all has been sent, and the relay says that it has nothing left.
func (d *demo) drain(ctx context.Context, floodOver *atomic.Bool) error {
	var delivered uint64
	for reported, moved := time.Now(), time.Now(); ; {
		over := floodOver.Load()
		sinks := d.relay.Status().Streams[stream].Sinks
		archive, warehouse := sinks[d.archive.name], sinks[d.warehouse.name]
		switch now := archive.Delivered + warehouse.Delivered; {
		case over && archive.Backlog+warehouse.Backlog == 0:
			return nil
		case now > delivered:
			delivered, moved = now, time.Now()
		case time.Since(moved) > patience:
			return errors.New("delivery has stopped. " + d.relay.Status().Bottleneck)
		}
		if time.Since(reported) > reportEvery {
			reported = time.Now()
			d.report()
		}
		if err := await.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

func (d *demo) report() {
	status := d.relay.Status()
	orders := status.Streams[stream]
	warehouse := orders.Sinks[d.warehouse.name]
	fmt.Fprintf(d.out, "     in %6s/s   warehouse %-4s %6s/s   backlog %7s   buffer %3d%%\n",
		comma(orders.Rate), warehouse.State, comma(warehouse.Rate), comma(warehouse.Backlog), 100*orders.BacklogBytes/max(orders.BufferMaxBytes, 1))

	// The relay's diagnosis is given only when its kind changes.
	now := diagnosis{cmp.Or(status.BottleneckAt, &api.Place{}).Kind, orders.Blocked}
	if now != d.diagnosed {
		d.diagnosed = now
		fmt.Fprintf(d.out, "     > %s\n", status.Bottleneck)
	}
}

type diagnosis struct {
	kind    api.Kind
	blocked string
}
