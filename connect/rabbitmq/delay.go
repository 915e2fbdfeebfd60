package rabbitmq

import (
	"fmt"
	"math/bits"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	tick   = 125 * time.Millisecond
	levels = 25
	// MaxDelay is the longest that a message can be put off, a little over 48 days.
	MaxDelay = (1<<levels - 1) * tick

	delayPrefix = "weir.delay."
	// levelPrefix and a level is the header of a message that is to wait there.
	levelPrefix = "weir-delay-"
)

// ticks is a delay. Each bit is a level to wait at.
type ticks uint32

// delays is the ladder that delayed messages climb down to one destination.
//
// Only the head of a queue can expire, so a queue must have one delay. Level n
// has a queue that holds messages for 2^n ticks and then dead-letters them to the
// level below, and an exchange that puts them in that queue if they have its
// header, and otherwise passes them down at once. Headers steer all the way, so
// the routing key is untouched. Below level 0 is a fanout to the destination.
type delays struct {
	queue, exchange string // The destination is one of these.
}

// name returns that of a level's exchange and of its queue.
func (d delays) name(level int) string {
	name := delayPrefix + "queue." + d.queue
	if d.queue == "" {
		name = delayPrefix + "exchange." + d.exchange
	}
	if level < 0 {
		return name + ".due"
	}
	return name + "." + strconv.Itoa(level)
}

func (d delays) check() error { return checkName("the delay exchange", d.name(-1)) }

// route sends a parcel by way of the ladder.
func (d delays) route(p *parcel, delay time.Duration) error {
	if delay > MaxDelay {
		return fmt.Errorf("a delay of %v is over the limit of %v", delay, MaxDelay)
	}
	if delay <= 0 {
		return nil
	}
	p.delay = ticks((delay + tick - 1) / tick)
	p.Expiration = "" // It would cut the first wait short.
	for level := range bits.Len32(uint32(p.delay)) {
		if p.delay>>level&1 == 1 {
			p.exchange = d.name(level)
			p.set(levelPrefix+strconv.Itoa(level), "1")
			p.headerBytes += 256 + 2*len(p.exchange) + len(p.key) // The broker adds to x-death.
		}
	}
	return nil
}

// declare makes the queues of some levels, and the exchanges down from the highest.
func (d delays) declare(c *connection, wanted ticks) error {
	due := d.name(-1)
	err := c.ensureExchange(due, Fanout, nil)
	if err == nil && d.queue != "" {
		err = c.bind(d.queue, Binding{Exchange: due})
	} else if err == nil {
		err = c.try(func(ch channel) error { return ch.ExchangeBind(d.exchange, "", due, false, nil) })
	}
	for level := 0; wanted>>level != 0 && err == nil; level++ {
		err = c.ensureExchange(d.name(level), Headers, amqp.Table{"alternate-exchange": d.name(level - 1)})
		if err == nil && wanted>>level&1 == 1 {
			err = d.declareQueue(c, level)
		}
	}
	return err
}

func (d delays) declareQueue(c *connection, level int) error {
	name := d.name(level)
	// Only a quorum queue with these settings keeps a message until the next has confirmed it.
	err := c.ensureQueue(name, amqp.Table{
		amqp.QueueTypeArg:        amqp.QueueTypeQuorum,
		amqp.QueueOverflowArg:    amqp.QueueOverflowRejectPublish,
		"x-dead-letter-strategy": "at-least-once",
		"x-dead-letter-exchange": d.name(level - 1),
		amqp.QueueMessageTTLArg:  (tick << level).Milliseconds(),
	})
	if err != nil {
		return err
	}
	return c.bind(name, Binding{Exchange: name, Headers: map[string]string{"x-match": "all", levelPrefix + strconv.Itoa(level): "1"}})
}
