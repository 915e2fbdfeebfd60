package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// maxChannels is how many writes publish at once.
const maxChannels = 32

// A publisher is a sink's connection. Each write has a channel to itself, so a
// message that makes the broker close one harms no other write.
type publisher struct {
	sink  *Sink
	conn  *connection
	alarm atomic.Pointer[alarm]
	slots await.Turn
	idle  chan *outlet
	// fits is the size of a body that the broker has been seen to take.
	fits atomic.Int64

	declaring sync.Mutex
	declared  ticks // The levels of delay that are known to exist.
	// stale says that the destination may have been deleted.
	stale atomic.Bool
}

// An alarm is one spell of the broker's blocking the connection, from before it begins.
type alarm struct {
	raised chan struct{}
	cause  string // Set before raised is closed.
}

func (a *alarm) reason() string {
	select {
	case <-a.raised:
		return a.cause
	default:
		return ""
	}
}

// busy returns nil unless the alarm has been raised.
func (a *alarm) busy() error {
	if reason := a.reason(); reason != "" {
		return weir.Busy(0, errors.New("the broker has blocked publishing: "+reason))
	}
	return nil
}

func newPublisher(s *Sink, conn *connection) *publisher {
	p := &publisher{sink: s, conn: conn, slots: make(await.Turn, maxChannels), idle: make(chan *outlet, maxChannels)}
	p.alarm.Store(&alarm{raised: make(chan struct{})})
	blocks, closes := conn.NotifyBlocked(make(chan amqp.Blocking, 1)), conn.NotifyClose(make(chan *amqp.Error, 1))
	s.running.Go(func() {
		defer conn.drop() // The client cannot finish closing while a publish waits on the socket.
		for {
			select {
			case b, open := <-blocks:
				if open {
					p.setBlocked(b)
					continue
				}
			case <-closes: //nolint:errcheck // The writes learn the reason from their channels.
			}
			return
		}
	})
	return p
}

func (p *publisher) setBlocked(b amqp.Blocking) {
	p.conn.socket.setPatient(b.Active)
	switch a := p.alarm.Load(); {
	case b.Active && a.reason() == "":
		a.cause = cmp.Or(b.Reason, "no reason given")
		close(a.raised)
	case !b.Active && a.reason() != "":
		p.alarm.Store(&alarm{raised: make(chan struct{})})
	}
}

// await waits for a flight to land, unless the broker blocks the connection.
func (p *publisher) await(ctx context.Context, landed <-chan struct{}) error {
	a := p.alarm.Load()
	select {
	case <-landed:
		return nil
	case <-a.raised:
		return a.busy()
	case <-ctx.Done():
		return fmt.Errorf("waiting for confirms: %w", ctx.Err())
	}
}

func (p *publisher) close() {
	if p.alarm.Load().reason() != "" {
		p.conn.drop()
	}
	p.conn.close()
}

// send gives an outcome to each parcel that has not been tried.
func (p *publisher) send(parcels []parcel) {
	p.slots <- struct{}{}
	defer p.slots.Release()
	var left []*parcel
	var delays ticks
	for i := range parcels {
		if errors.Is(parcels[i].outcome, weir.ErrNotTried) {
			left, delays = append(left, &parcels[i]), delays|parcels[i].delay
		}
	}

	err := p.declare(delays)
	for len(left) > 0 && err == nil {
		round := p.nextRound(left)
		switch err = p.publish(round); {
		case err == nil:
			p.fits.Store(max(p.fits.Load(), int64(len(round[0].Body))))
			left = left[len(round):]
			if slices.ContainsFunc(round, (*parcel).needsRetry) {
				return // The rest must not overtake it.
			}
		case refused(err, amqp.PreconditionFailed, "message size") && int64(len(round[0].Body)) > p.fits.Load():
			left[0].outcome, left, err = weir.Reject(named(err)), left[1:], nil
		default:
			p.fits.Store(0)
			p.stale.Store(true)
		}
	}
	err = named(err)
	for _, parcel := range left {
		if errors.Is(parcel.outcome, weir.ErrNotTried) {
			parcel.outcome = err
		}
	}
}

func (p *parcel) needsRetry() bool { return p.outcome != nil && !weir.IsRejected(p.outcome) }

// nextRound returns the parcels up to the next that might be too large when the
// first is not. The broker does not tell its limit, and closes the channel with
// confirms unsent, so only at the head of a round does such a one leave no doubt.
func (p *publisher) nextRound(parcels []*parcel) []*parcel {
	fits := max(int(p.fits.Load()), len(parcels[0].Body))
	if larger := slices.IndexFunc(parcels, func(p *parcel) bool { return len(p.Body) > fits }); larger >= 0 {
		return parcels[:larger]
	}
	return parcels
}

// declare makes whatever the destination and some delays need.
func (p *publisher) declare(delays ticks) error {
	p.declaring.Lock()
	defer p.declaring.Unlock()
	if p.stale.Swap(false) {
		p.declared = 0
		if err := p.sink.declare(p.conn); err != nil {
			p.stale.Store(true)
			return err
		}
	}
	if missing := delays &^ p.declared; missing != 0 {
		if err := p.sink.delays.declare(p.conn, missing); err != nil {
			return err
		}
		p.declared |= missing
	}
	return nil
}
