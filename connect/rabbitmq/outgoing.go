package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/stamp"
)

// maxExpiration is the broker's limit of ten years, in milliseconds.
const maxExpiration = 315_360_000_000

// A parcel is a message that is ready to publish, and then what became of it.
type parcel struct {
	amqp.Publishing
	exchange, key string
	// name is the same when a write is repeated, and empty for a message with no ID.
	name  string
	delay ticks
	// headerBytes is at least the size of the properties on the wire.
	headerBytes int
	outcome     error
}

// pack converts a message. An error is the message's own fault.
func (s *Sink) pack(m *weir.Message) (p parcel, err error) {
	p.Publishing = amqp.Publishing{DeliveryMode: amqp.Persistent, Body: m.Body, Headers: amqp.Table{}}
	route, routed := string(m.Key), false
	for _, h := range m.Headers {
		switch {
		case h.Name == HeaderRoutingKey:
			route, routed = h.Value, true
		case h.Name == HeaderRetries && !s.ownQueue:
			// They were attempts at another queue.
		default:
			if err := p.add(m, h); err != nil {
				return p, fmt.Errorf("header %.40q: %w", h.Name, err)
			}
		}
		p.headerBytes += fieldOverhead + len(h.Name) + len(h.Value)
	}
	if p.UserId != s.broker.user {
		p.UserId = "" // The broker would close the channel.
	}

	p.exchange, p.key = s.cfg.Exchange, cmp.Or(s.cfg.Queue, s.cfg.RoutingKey, route)
	if s.cfg.Queue != "" && routed && route != p.key {
		p.set(routeHeader, route)
	} else {
		route = p.key
	}
	if len(m.Key) > 0 && string(m.Key) != route {
		p.set(keyHeader, string(m.Key))
	}
	if stamp.Needed(m) {
		text := string(stamp.Append(nil, m))
		p.set(stamp.Header, text)
		if m.ID != (weir.ID{}) {
			p.name, p.MessageId = text+"\n"+m.Header(HeaderRetries), cmp.Or(p.MessageId, m.ID.String())
		}
	}
	return p, checkName("routing key", p.key)
}

// fieldOverhead covers a field's lengths and type, and a number that is longer than its text.
const fieldOverhead = 16

func (p *parcel) set(name, value string) {
	p.Headers[name] = value
	p.headerBytes += fieldOverhead + len(name) + len(value)
}

// add makes one of m's headers a property or a header.
func (p *parcel) add(m *weir.Message, h weir.Header) (err error) {
	switch property := slices.IndexFunc(textProperties[:], func(t textProperty) bool { return t.header == h.Name }); {
	case h.Name == HeaderExpiration && !isExpiration(h.Value):
		return fmt.Errorf("%.40q is not a number of milliseconds, up to ten years", h.Value)
	case property >= 0:
		textProperties[property].set(&p.Publishing, h.Value)
		return checkName("value", h.Value)
	case h.Name == HeaderPriority:
		p.Priority, err = parseNumber[uint8](h.Value)
		return err
	case h.Name == HeaderTimestamp:
		p.Timestamp, err = parseTimestamp(h.Value)
		return err
	case h.Name == HeaderExchange, strings.HasPrefix(h.Name, typePrefix):
		return nil
	}

	name := strings.TrimPrefix(h.Name, escapePrefix)
	switch {
	case name == stamp.Header, name == keyHeader, name == routeHeader, strings.HasPrefix(name, levelPrefix),
		ofThisDelivery(name), ofDeadLettering(name):
		return nil
	case name == "CC", name == "BCC": // The broker would read it as more routing keys.
		name = "weir-" + name
	}
	p.Headers[name], err = field{cmp.Or(m.Header(typePrefix+h.Name), "string"), h.Value}.value()
	return cmp.Or(err, checkName("name", name))
}

func isExpiration(text string) bool {
	milliseconds, err := strconv.ParseUint(text, 10, 64)
	return err == nil && milliseconds <= maxExpiration
}
