package rabbitmq

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/stamp"
)

var errRefused = weir.Busy(0, named(errors.New("a queue refused the message: it is full, or has lost its leader")))

// An outlet is a channel in confirm mode.
type outlet struct {
	channel
	// returns has no buffer, so a return is taken before its confirm can be seen.
	returns chan amqp.Return
}

func (p *publisher) outlet() (*outlet, error) {
	select {
	case o := <-p.idle:
		return o, nil
	default:
	}
	ch, err := p.conn.channel()
	if err != nil {
		return nil, err
	}
	return &outlet{ch, ch.NotifyReturn(make(chan amqp.Return))}, ch.Confirm(false)
}

// publish sends a round and waits for the broker's answers. An error is about
// the parcels that it leaves with no outcome.
func (p *publisher) publish(round []*parcel) error {
	o, err := p.outlet()
	if err != nil {
		return err
	}
	var confirms []*amqp.DeferredConfirmation
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		confirms, err = o.pipeline(round)
	}()
	returned := o.collectReturns(answered)

	closed := o.IsClosed() // A closed channel reports what is unconfirmed as refused.
	var tally SinkStats
	for i, confirm := range confirms {
		switch parcel := round[i]; {
		case returned.has(parcel):
			parcel.outcome = p.unroutable(parcel)
			tally.Unroutable++
		case confirm.Acked():
			parcel.outcome = nil
			tally.Confirmed++
		case !closed:
			parcel.outcome = errRefused
			tally.Refused++
		}
	}
	p.sink.count(func(s *SinkStats) {
		s.Confirmed, s.Unroutable, s.Refused = s.Confirmed+tally.Confirmed, s.Unroutable+tally.Unroutable, s.Refused+tally.Refused
	})
	if closed || err != nil {
		return fmt.Errorf("publishing: %w", o.explain(cmp.Or[error](err, amqp.ErrClosed)))
	}
	p.idle <- o
	return nil
}

// pipeline publishes without pause, and then waits for each confirm.
func (o *outlet) pipeline(round []*parcel) (confirms []*amqp.DeferredConfirmation, err error) {
	const mandatory = true
	for _, p := range round {
		var confirm *amqp.DeferredConfirmation
		if confirm, err = o.PublishWithDeferredConfirm(p.exchange, p.key, mandatory, false, p.Publishing); err != nil {
			break
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		confirm.Wait()
	}
	return confirms, err
}

// returns has the bodies of unroutable messages. A return has no number, so it
// is known by its content, and counts against every parcel that is like it.
type returns map[returnKey][][]byte

type returnKey struct{ key, stamp string }

func keyOfReturn(key string, headers amqp.Table) returnKey {
	text, _ := headers[stamp.Header].(string)
	return returnKey{key, text}
}

func (o *outlet) collectReturns(until <-chan struct{}) returns {
	returned := returns{}
	for {
		select {
		case r, open := <-o.returns:
			if open {
				key := keyOfReturn(r.RoutingKey, r.Headers)
				returned[key] = append(returned[key], r.Body)
				continue
			}
			<-until
		case <-until:
		}
		return returned
	}
}

func (r returns) has(p *parcel) bool {
	return len(r) > 0 && slices.ContainsFunc(r[keyOfReturn(p.key, p.Headers)], func(body []byte) bool { return bytes.Equal(body, p.Body) })
}

// unroutable blames a message only if it chose its own way.
func (p *publisher) unroutable(parcel *parcel) error {
	cfg := &p.sink.cfg
	err := fmt.Errorf("no queue is bound to exchange %q for routing key %q", parcel.exchange, parcel.key)
	switch {
	case cfg.Queue != "":
		err = fmt.Errorf("queue %q has been deleted", cfg.Queue)
	case cfg.RoutingKey == "" && parcel.delay == 0:
		return weir.Reject(named(err))
	}
	p.stale.Store(true)
	return named(err)
}
