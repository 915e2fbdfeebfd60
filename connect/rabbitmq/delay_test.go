package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

func delayInBody(m *weir.Message) time.Duration { return Must(time.ParseDuration(string(m.Body))) }

func TestADelayedMessageWaitsOnlyForItself(t *testing.T) {
	for _, exchange := range []bool{false, true} {
		t.Run(fmt.Sprint("exchange=", exchange), func(t *testing.T) {
			f := parallel(t)
			s := f.source(rabbitmq.SourceConfig{Bindings: []rabbitmq.Binding{{Exchange: f.name, ExchangeType: rabbitmq.Direct, Key: "k"}}})
			f.connect(s)
			cfg := rabbitmq.SinkConfig{Delay: delayInBody}
			if exchange {
				cfg.Exchange = f.name
			}
			msgs := Messages(0, "4096s", "1200h", "600ms", "0s")
			for i := range msgs {
				msgs[i].Headers = []weir.Header{{Name: rabbitmq.HeaderRoutingKey, Value: "k"}, {Name: rabbitmq.HeaderExpiration, Value: "1"}}
			}
			msgs[3].Headers = msgs[3].Headers[:1]
			began := time.Now()
			Contains(t, Write(t, f.sink(cfg), msgs, "[ok rejected ok ok]"), "over the limit")

			for _, m := range f.fetch(s, 2).Messages {
				if m.Time.Sub(began) < delayInBody(&m) {
					t.Errorf("%s came after %v", m.Body, m.Time.Sub(began))
				}
				if string(m.Body) == "600ms" {
					Equal(t, "headers", m.Headers, []weir.Header{msgs[2].Headers[0], {Name: rabbitmq.HeaderMessageID, Value: msgs[2].ID.String()}})
				}
			}
		})
	}
}

func TestRetriesWaitInTheBrokerAndEndAsDeadLetters(t *testing.T) {
	f := parallel(t)
	s := f.source(rabbitmq.SourceConfig{Prefetch: 1, Bindings: []rabbitmq.Binding{{Exchange: f.name, Key: "#"}}})
	f.connect(s)
	dead := f.sink(rabbitmq.SinkConfig{Queue: f.name + "-dead"})
	for _, body := range []string{"never", "second", "invalid"} {
		f.publishTo(f.name, "key."+body, amqp.Publishing{Body: []byte(body), Expiration: "600000"})
	}

	var mu sync.Mutex
	attempts := map[string][]weir.Message{}
	handle := Must(s.Retry(func(_ context.Context, m weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		body := string(m.Body)
		switch attempts[body] = append(attempts[body], m); {
		case body == "invalid":
			return weir.Reject(errors.New("no good"))
		case body == "second" && len(attempts[body]) == 2:
			return nil
		}
		return errors.New("failed")
	}, 125*time.Millisecond, 125*time.Millisecond, 250*time.Millisecond))
	stop := f.deliver(s, handle, deliver.Config{Order: deliver.AnyOrder, DeadLetters: dead.DeadLetters(), Name: "billing"})
	f.awaitAcked(s, 7)
	stop()

	never := attempts["never"]
	Equal(t, "retries", each(never, func(m weir.Message) string { return m.Header(rabbitmq.HeaderRetries) }), []string{"", "1", "2", "3"})
	Equal(t, "IDs", distinct(never...), 1)
	Equal(t, "key", string(never[3].Key), "key.never")
	Equal(t, "attempts", []int{len(attempts["second"]), len(attempts["invalid"])}, []int{2, 1})

	letters := map[string]string{}
	for _, d := range f.take(f.name + "-dead") {
		letters[string(d.Body)] = fmt.Sprintf("%v, %v, %q, %v", d.Headers["weir-sink"], d.Headers["weir-error"], d.Expiration, d.Headers[rabbitmq.HeaderRetries])
	}
	Equal(t, "dead letters", letters, map[string]string{
		"invalid": `billing, rejected: no good, "", <nil>`,
		"never":   `billing, rejected: after 3 retries: failed, "", <nil>`,
	})
}
