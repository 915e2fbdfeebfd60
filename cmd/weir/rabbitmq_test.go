package main

import (
	"fmt"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

// The queue "through" is filled by one stream and emptied by another, so the restart
// meets both a sink and a source at work.
func TestRabbitMQLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	const total = 30_000
	rabbit := RabbitMQ(t)
	conn := Must(amqp.Dial(rabbit.URL))
	defer conn.Close()
	channel := Must(conn.Channel())
	Must(channel.QueueDeclare("in", true, false, false, false, nil))
	Equal(t, "error", channel.Confirm(false), nil)
	var last *amqp.DeferredConfirmation
	for n := range total {
		last = Must(channel.PublishWithDeferredConfirm("", "in", true, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: strconv.Itoa(n), Body: fmt.Append(nil, "text ", n/2)}))
	}
	Equal(t, "confirmed", last.Wait(), true)

	p := newProcess(t, fmt.Sprintf(`
streams:
  first:
    sources:
      in: {type: rabbitmq, url: "%[1]s", queue: in}
    sinks:
      out: {type: rabbitmq, url: "%[1]s", queue: through}
  second:
    sources:
      in: {type: rabbitmq, url: "%[1]s", queue: through}`, rabbit.URL)).start()
	arrived := func(least uint64) {
		p.AwaitSink("second", "default", func(s api.SinkStatus) bool { return s.Delivered >= least })
	}
	arrived(1)
	p.kill()
	p.start()
	arrived(total / 5)
	rabbit.Kill()
	Eventually(t, "the status says why", func() bool { return p.Status().Streams["second"].Sources["in"].State == "down" })
	Equal(t, "the lag of a queue that is out of reach", p.Status().Streams["second"].Sources["in"].Lag, nil)
	Equal(t, "error", rabbit.Start(), nil)

	Eventually(t, "every message has its row", func() bool {
		status := p.Status().Streams
		lag := status["second"].Sources["in"].Lag
		return status["first"].Sinks["out"].Backlog == 0 && lag != nil && *lag == 0 && len(p.delivered("second")) >= total
	})
	Equal(t, "bodies with other than two rows", p.database().Column("SELECT body FROM events GROUP BY body HAVING count(*) != 2"), nil)
	Equal(t, "rows", len(p.delivered("second")), total)
}
