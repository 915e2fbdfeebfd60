package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxName is the most bytes in a name, a routing key or a property.
const maxName = 255

// A QueueType is the kind of queue to declare when one is missing. The zero
// value leaves it to the virtual host, where it is classic unless changed.
type QueueType string

// The types of queue.
const (
	Classic QueueType = "classic"
	Quorum  QueueType = "quorum"
)

// An ExchangeType is the kind of exchange to declare when one is missing. The
// zero value is Topic.
type ExchangeType string

// The types of exchange.
const (
	Direct  ExchangeType = "direct"
	Fanout  ExchangeType = "fanout"
	Topic   ExchangeType = "topic"
	Headers ExchangeType = "headers"
)

// A Binding has an exchange route messages to a source's queue.
type Binding struct {
	Exchange     string
	ExchangeType ExchangeType
	// Key is the routing key, or for a topic exchange a pattern such as "orders.#".
	Key string
	// Headers are what a headers exchange matches, with "x-match" if any will do.
	Headers map[string]string
}

func (t QueueType) check() error {
	if t != "" && t != Classic && t != Quorum {
		return fmt.Errorf("queue type %q is not classic or quorum", t)
	}
	return nil
}

func (t QueueType) arguments() amqp.Table {
	if t == "" {
		return nil
	}
	return amqp.Table{amqp.QueueTypeArg: string(t)}
}

func (t ExchangeType) check() error {
	if !slices.Contains([]ExchangeType{"", Direct, Fanout, Topic, Headers}, t) {
		return fmt.Errorf("exchange type %q is not direct, fanout, topic or headers", t)
	}
	return nil
}

func (b Binding) check() error {
	if b.Exchange == "" {
		return errors.New("a binding needs an exchange")
	}
	return cmp.Or(checkName("exchange", b.Exchange), b.ExchangeType.check(), checkName("binding key", b.Key))
}

func checkName(what, name string) error {
	if len(name) > maxName {
		return fmt.Errorf("%s %.40q... has %d bytes, and AMQP allows %d", what, name, len(name), maxName)
	}
	return nil
}

// try runs calls on a channel of their own, since a refusal closes it.
func (c *connection) try(calls func(channel) error) error {
	ch, err := c.channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return calls(ch)
}

// ensure declares only what is missing: a declaration that differs from what
// exists in any argument would be refused.
func (c *connection) ensure(what, name string, find, declare func(channel) error) error {
	err := c.try(find)
	if refused(err, amqp.NotFound, "") {
		err = c.try(declare)
	}
	if err != nil {
		return fmt.Errorf("declaring %s %q: %w", what, name, err)
	}
	return nil
}

func (c *connection) ensureQueue(name string, arguments amqp.Table) error {
	return c.ensure("queue", name, func(ch channel) error {
		_, err := ch.inspect(name)
		return err
	}, func(ch channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

func (c *connection) ensureExchange(name string, kind ExchangeType, arguments amqp.Table) error {
	kind = cmp.Or(kind, Topic)
	return c.ensure("exchange", name, func(ch channel) error {
		return ch.ExchangeDeclarePassive(name, string(kind), true, false, false, false, nil)
	}, func(ch channel) error {
		return ch.ExchangeDeclare(name, string(kind), true, false, false, false, arguments)
	})
}

func (c *connection) bind(queue string, b Binding) error {
	if err := c.ensureExchange(b.Exchange, b.ExchangeType, nil); err != nil {
		return err
	}
	match := amqp.Table{}
	for name, value := range b.Headers {
		match[name] = value
	}
	if err := c.try(func(ch channel) error { return ch.QueueBind(queue, b.Key, b.Exchange, false, match) }); err != nil {
		return fmt.Errorf("binding queue %q to exchange %q: %w", queue, b.Exchange, err)
	}
	return nil
}

func (ch channel) inspect(queue string) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(queue, true, false, false, false, nil)
}
