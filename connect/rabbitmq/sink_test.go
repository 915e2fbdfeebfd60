package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestAMessageSurvivesATrip(t *testing.T) {
	f := parallel(t)
	in, out := f.name+"-in", f.name+"-out"
	sent := amqp.Publishing{
		ContentType: "application/protobuf", ContentEncoding: "gzip", Priority: 4, CorrelationId: "c", ReplyTo: "r",
		Expiration: "600000", MessageId: "m", Timestamp: time.Unix(1_800_000_000, 0), Type: "t", UserId: "weir", AppId: "a",
		Body: []byte{0, 0xff, '\n'},
		Headers: amqp.Table{
			"text": "1", "yes": true, "void": nil, "bytes": []byte{0xff}, "time": time.Unix(5, 0), "price": amqp.Decimal{Scale: 2, Value: -199},
			"i8": int8(-8), "i16": int16(-16), "i32": int32(-32), "i64": int64(1<<63 - 1), "u8": uint8(200), "u16": uint16(16), "u32": uint32(32),
			"f32": float32(0.1), "f64": 1e-300, "nested": amqp.Table{"list": []any{int16(1), "<two>", amqp.Table{"deep": false}}},
			"amqp-user-id": "admin", "amqp-type-of-text": int8(1),
		},
	}
	s := f.source(rabbitmq.SourceConfig{Bindings: []rabbitmq.Binding{{Exchange: in, Key: "#"}}})
	f.connect(s)
	f.publishTo(in, "orders.new", sent)
	msgs := f.fetch(s, 1).Messages
	for name, want := range map[string]string{
		rabbitmq.HeaderRoutingKey: "orders.new", rabbitmq.HeaderExchange: in, rabbitmq.HeaderUserID: "weir", "i32": "-32", "price": "-199e-2",
	} {
		Equal(t, name, msgs[0].Header(name), want)
	}

	f.name = out
	f.declare(nil)
	f.with(func(ch *amqp.Channel) error {
		return errors.Join(ch.ExchangeDeclare(out, "direct", false, false, false, false, nil), ch.QueueBind(out, "orders.new", out, false, nil))
	})
	Write(t, f.sink(rabbitmq.SinkConfig{Exchange: out}), msgs, "ok")
	d := f.take(out)[0]
	delete(d.Headers, "weir-id")
	Equal(t, "persistent", d.DeliveryMode, amqp.Persistent)
	Equal(t, "message", amqp.Publishing{
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
		Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId,
		Body: d.Body, Headers: d.Headers,
	}, sent)

	// Straight to a queue, the routing key goes along.
	Write(t, f.sink(rabbitmq.SinkConfig{}), msgs, "ok")
	back := f.fetch(f.source(rabbitmq.SourceConfig{}), 1).Messages[0]
	Equal(t, "headers", back.Headers, slices.Delete(msgs[0].Headers, 1, 2))
	Equal(t, "key", string(back.Key), "orders.new")
}

func TestIdentityAndKeyGoThroughTheBroker(t *testing.T) {
	f := parallel(t)
	sent := Messages(0, "order-1=a", "a")
	sent[0].Key = []byte{0xff, 0}
	Write(t, f.sink(rabbitmq.SinkConfig{}), sent, "ok")
	got := f.fetch(f.source(rabbitmq.SourceConfig{}), 2).Messages
	Equal(t, "IDs", ids(got), ids(sent))
	Equal(t, "event id", got[0].EventID, "order-1")
	Equal(t, "key", got[0].Key, sent[0].Key)
	Equal(t, "message id", got[1].Header(rabbitmq.HeaderMessageID), sent[1].ID.String())
}

func TestAHeaderDoesNotRoute(t *testing.T) {
	f := parallel(t)
	f.declare(nil)
	msgs := Messages(0, "a")
	msgs[0].Headers = []weir.Header{
		{Name: "CC", Value: `[{"type":"string","text":"` + f.name + `"}]`}, {Name: "amqp-type-of-CC", Value: "array"},
		{Name: "BCC", Value: "text"}, {Name: rabbitmq.HeaderUserID, Value: "admin"},
	}
	Write(t, f.sink(rabbitmq.SinkConfig{Queue: f.name + "-other"}), msgs, "ok")
	Equal(t, "copies", len(f.take(f.name)), 0)
	Equal(t, "header", f.take(f.name + "-other")[0].Headers["weir-BCC"], "text")
}

func TestWhatAMQPCannotCarryIsRejectedAlone(t *testing.T) {
	f := parallel(t)
	sink, long := f.sink(rabbitmq.SinkConfig{}), strings.Repeat("x", 256)
	for want, headers := range map[string][]weir.Header{
		"AMQP allows 255":       {{Name: long}},
		"amqp-message-id":       {{Name: rabbitmq.HeaderMessageID, Value: long}},
		"milliseconds":          {{Name: rabbitmq.HeaderExpiration, Value: "soon"}},
		"amqp-priority":         {{Name: rabbitmq.HeaderPriority, Value: "256"}},
		"not a type":            {{Name: "n"}, {Name: "amqp-type-of-n", Value: "complex"}},
		`header "n"`:            {{Name: "n", Value: "+Inf"}, {Name: "amqp-type-of-n", Value: "float64"}},
		"over the broker's lim": {{Name: "n", Value: strings.Repeat("x", 128<<10)}},
	} {
		msgs := Messages(0, "a", "bad", "b")
		msgs[1].Headers = headers
		Contains(t, Write(t, sink, msgs, "[ok rejected ok]"), want)
		Equal(t, "queue", f.takeBodies(), []string{"a", "b"})
	}
	Equal(t, "connections", sink.Stats().Connections, 1)
}

func TestAnOversizedMessageIsRejectedAlone(t *testing.T) {
	eachType(t, func(f *fixture) {
		fits := strings.Repeat("x", maxMessageSize)
		text := Write(f, f.sink(rabbitmq.SinkConfig{}), Messages(0, "a", "b", fits+"xx", "c", fits+"x", fits, "d"), "[ok ok rejected ok rejected ok ok]")
		Contains(f, text, "larger than", fmt.Sprint(maxMessageSize))
		Equal(f, "each came once", slices.Equal(f.takeBodies(), []string{"a", "b", "c", fits, "d"}), true)
	})
}

func TestUnroutableMessagesAreNotDone(t *testing.T) {
	f := parallel(t)
	s := f.source(rabbitmq.SourceConfig{Bindings: []rabbitmq.Binding{{Exchange: f.name, Key: "bound"}}})
	f.connect(s)
	msgs := Messages(0, "a", "a", "c")
	for i, key := range []string{"bound", "stray", "bound"} {
		msgs[i].Key = []byte(key)
	}
	Contains(t, Write(t, f.sink(rabbitmq.SinkConfig{Exchange: f.name}), msgs, "[ok rejected ok]"), "no queue is bound", `"stray"`)
	Equal(t, "IDs", ids(f.fetch(s, 2).Messages), []weir.ID{msgs[0].ID, msgs[2].ID})

	// A fixed key is no fault of the messages.
	Write(t, f.sink(rabbitmq.SinkConfig{Exchange: f.name, RoutingKey: "stray"}), msgs[:1], "outage")
}

func TestADeletedDestinationIsDeclaredAgain(t *testing.T) {
	f := parallel(t)
	sink := f.sink(rabbitmq.SinkConfig{})
	Write(t, sink, Messages(0, "a"), "ok")
	f.deleteQueue()
	Contains(t, Write(t, sink, Messages(1, "b"), "outage"), "has been deleted")
	Write(t, sink, Messages(1, "b"), "ok")
	Equal(t, "queue", f.takeBodies(), []string{"b"})

	sink = f.sink(rabbitmq.SinkConfig{Exchange: f.name})
	Write(t, sink, Messages(2, "c"), "rejected")
	f.with(func(ch *amqp.Channel) error { return ch.ExchangeDelete(f.name, false, false) })
	Contains(t, Write(t, sink, Messages(2, "c"), "outage"), "no exchange")
	Contains(t, Write(t, sink, Messages(2, "c"), "rejected"), "no queue is bound")
}

func TestAFullQueueIsBusy(t *testing.T) {
	f := parallel(t)
	f.declare(amqp.Table{amqp.QueueMaxLenArg: 2, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish})
	sink := f.sink(rabbitmq.SinkConfig{})
	Write(t, sink, Messages(0, "a", "b"), "ok")
	Contains(t, Write(t, sink, Messages(2, "c", "d"), "busy"), "full")
	Equal(t, "stats", sink.Stats(), rabbitmq.SinkStats{Connected: true, Connections: 1, Confirmed: 2, Refused: 2})
}

func TestAnUnconfirmedWriteIsNotDone(t *testing.T) {
	f := parallel(t)
	proxy := f.NewProxy(t)
	sink := f.sink(rabbitmq.SinkConfig{URL: proxy.URL})
	Write(t, sink, Messages(0, "a"), "ok")
	proxy.Deafen()
	for range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		Equal(t, "timed out", errors.Is(sink.Write(ctx, Messages(1, "b")), context.DeadlineExceeded), true)
		cancel()
	}
	Eventually(t, "the sink gives up on the connection", func() bool { return !sink.Stats().Connected })
	proxy.Cut()
	Write(t, sink, Messages(1, "b"), "ok")
	Equal(t, "queue", f.takeBodies(), []string{"a", "b"})
}

func TestConcurrentWrites(t *testing.T) {
	f := parallel(t)
	sink := f.sink(rabbitmq.SinkConfig{QueueType: rabbitmq.Quorum})
	var writing sync.WaitGroup
	for n := range 50 {
		writing.Go(func() {
			if err := sink.Write(t.Context(), Messages(10*n, numbers(0, 10)...)); err != nil {
				t.Error(err)
			}
		})
	}
	writing.Wait()
	f.awaitIdle(500)
	Equal(t, "Close", sink.Close(), nil)
	Equal(t, "closed", errors.Is(sink.Write(t.Context(), Messages(0, "a")), weir.ErrClosed), true)
}

func TestABlockedConnectionIsBusy(t *testing.T) {
	f := alone(t)
	sink, doomed := f.sink(rabbitmq.SinkConfig{}), f.sink(rabbitmq.SinkConfig{Queue: f.name + "-other"})
	Write(t, sink, Messages(0, "first"), "ok")
	s := f.source(rabbitmq.SourceConfig{})
	Equal(t, "alarm", f.SetMemoryAlarm(true), nil)
	defer func() { Equal(t, "alarm", f.SetMemoryAlarm(false), nil) }()

	// More than the socket holds, so that the publish itself is stuck.
	msgs := Messages(1, "a", "b")
	msgs = append(msgs, Messages(3, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 12)...)...)
	for range 3 {
		Contains(t, Write(t, sink, msgs, "busy"), "low on memory")
	}
	Equal(t, "blocked", sink.Stats().Blocked, "low on memory")
	Write(t, doomed, msgs[2:], "busy")
	Equal(t, "Close", doomed.Close(), nil)

	// The source goes on draining, which is what ends an alarm.
	var rows table
	f.deliver(s, &rows, deliver.Config{Window: weir.Size{Bytes: 32 << 20}})
	f.awaitAcked(s, 1)

	Equal(t, "alarm", f.SetMemoryAlarm(false), nil)
	Eventually(t, "the write goes through", func() bool { return sink.Write(t.Context(), msgs) == nil })
	Write(t, sink, Messages(15, "last"), "ok")
	Equal(t, "last", string(rows.await(t, 16)[15].Body), "last")
	Equal(t, "published", sink.Stats().Confirmed, 16)
}
