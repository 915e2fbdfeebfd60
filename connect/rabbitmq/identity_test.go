package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
)

// A process is a source with a directory, whose connection can be cut.
type process struct {
	*fixture
	*rabbitmq.Source
	proxy *RabbitProxy
	dir   string
}

func (f *fixture) process() *process {
	p := &process{fixture: f, proxy: f.NewProxy(f), dir: filepath.Join(f.TempDir(), "ids")}
	p.start()
	return p
}

func (p *process) start() { p.Source = p.source(rabbitmq.SourceConfig{URL: p.proxy.URL, Dir: p.dir}) }

func (p *process) cut() {
	p.proxy.Cut()
	Eventually(p, "the source notices", func() bool { return !p.Stats().Connected })
}

// crash leaves the next source nothing but what is in the directory.
func (p *process) crash() {
	p.cut()
	Equal(p, "Close", p.Close(), nil)
	p.start()
}

// loseAcks has the first few of n messages acknowledged in vain.
func (p *process) loseAcks(n, acked int) weir.Run {
	run := p.fetch(p.Source, n)
	p.proxy.Deafen()
	p.commit(p.Source, run, acked)
	// A session that has asked the broker something meanwhile waits in vain too.
	deadline := time.Now().Add(2 * time.Second)
	Eventually(p, "the acknowledgements are sent", func() bool { return p.Stats().Acked >= uint64(acked) || time.Now().After(deadline) })
	return run
}

func distinct(msgs ...weir.Message) int {
	var rows table
	_ = rows.Write(context.Background(), msgs)
	return rows.count()
}

func TestAMessageIDNamesAMessageOnlyWithItsBody(t *testing.T) {
	f := parallel(t)
	f.declare(nil)
	for _, body := range []string{"a", "a", "b"} {
		f.publishTo("", f.name, amqp.Publishing{MessageId: "1", Body: []byte(body)})
	}
	f.publishTo("", f.name, amqp.Publishing{MessageId: "2", Body: []byte("a")}, amqp.Publishing{MessageId: "2", Type: "undo", Body: []byte("a")})
	s := f.source(rabbitmq.SourceConfig{})
	msgs := f.fetch(s, 5).Messages
	Equal(t, "a publisher's retry", msgs[1].ID, msgs[0].ID)
	Equal(t, "distinct", distinct(msgs...), 4)

	Equal(t, "Close", s.Close(), nil)
	f.awaitIdle(5)
	Equal(t, "from another source", ids(f.fetch(f.source(rabbitmq.SourceConfig{}), 5).Messages), ids(msgs))
}

func TestIdenticalMessagesKeepTheirOwnIDs(t *testing.T) {
	eachType(t, func(f *fixture) {
		f.publish(slices.Repeat([]string{"tick"}, 40)...)
		p := f.process()
		first := f.fetch(p.Source, 40)
		Equal(f, "distinct", distinct(first.Messages...), 40)

		p.cut()
		f.commit(p.Source, first, 40) // It is too late to count.
		Equal(f, "after a cut", ids(f.fetch(p.Source, 40).Messages), ids(first.Messages))

		p.crash()
		f.awaitIdle(40)
		f.publish("tick")
		again := f.fetch(p.Source, 41).Messages
		Equal(f, "after a restart", ids(again[:40]), ids(first.Messages))
		Equal(f, "distinct", distinct(again...), 41)
	})
}

func TestALostAcknowledgementIsKnownByWhatFollows(t *testing.T) {
	eachType(t, func(f *fixture) {
		f.publish(append(slices.Repeat([]string{"tick"}, 40), "anchor")...)
		p := f.process()
		// A consumer that was replaced could pass for another's, were this test slow.
		p.Source = f.source(rabbitmq.SourceConfig{URL: p.proxy.URL, Dir: p.dir, Prefetch: 50})
		first := p.loseAcks(41, 40)
		p.crash()
		f.awaitIdle(41)
		var rows table
		Equal(f, "Write", rows.Write(f.Context(), first.Messages[:40]), nil)
		f.deliver(p.Source, &rows, deliver.Config{})
		f.awaitAcked(p.Source, 41)
		Equal(f, "effects", ids(rows.await(f, 41)), ids(first.Messages))
	})
}

func TestTheNewestAcknowledgementIsNotKeptBackForEver(t *testing.T) {
	f := parallel(t)
	f.declare(nil)
	f.publish(numbers(0, 5)...)
	s := f.source(rabbitmq.SourceConfig{})
	f.commit(s, f.fetch(s, 5), 5)
	f.awaitAcked(s, 5)
	Equal(t, "Close", s.Close(), nil)
	f.awaitIdle(0)
}

func TestATwinOfAnAcknowledgedMessageIsNotTakenForIt(t *testing.T) {
	for name, published := range map[string][]string{
		"after the anchor":   {"tick", "anchor", "tick"},
		"with no anchor":     {"tick", "tick", "tick"},
		"between two of one": {"tick", "tock", "tick", "tock"},
	} {
		t.Run(name, func(t *testing.T) {
			eachType(t, func(f *fixture) {
				f.publish(published...)
				p := f.process()
				first := f.fetch(p.Source, 2) // The others are prefetched, and so will be redelivered.
				f.commit(p.Source, first, 1)
				Equal(f, "Close", p.Close(), nil)
				f.awaitIdle(len(published) - 1)

				p.start()
				again := f.fetch(p.Source, len(published)-1).Messages
				Equal(f, "bodies", bodies(again), published[1:])
				Equal(f, "distinct", distinct(append(again, first.Messages...)...), len(published))
			})
		})
	}
}

func TestAnotherConsumersTwinIsNotTakenForOurs(t *testing.T) {
	f := parallel(t)
	f.declare(nil)
	f.publish("tick", "tick", "anchor")
	p := f.process()
	var first weir.Run
	f.with(func(ch *amqp.Channel) error {
		err := ch.Qos(1, 0, false)
		<-Must(ch.Consume(f.name, "", false, false, false, false, nil))
		first = f.fetch(p.Source, 2)
		f.commit(p.Source, first, 1)
		return errors.Join(err, p.Close())
	})
	f.awaitIdle(2)
	f.publish("end")

	p.start()
	next := f.fetch(p.Source, 1).Messages
	Equal(t, "body", bodies(next), []string{"tick"})
	Equal(t, "distinct", distinct(append(next, first.Messages...)...), 3)
}

// Bodies are drawn from few or from many, so that twins are everywhere or nowhere.
func TestCrashesAndCutsLoseNothing(t *testing.T) {
	for _, kinds := range []int{1, 3, 1 << 60} {
		t.Run(fmt.Sprint(kinds), func(t *testing.T) {
			eachType(t, func(f *fixture) {
				const total = 1500
				random := rand.New(rand.NewPCG(1, uint64(kinds)))
				missing := map[string]int{}
				var published []string
				for range total {
					body := fmt.Sprint(random.IntN(kinds))
					published = append(published, body)
					missing[body]++
				}
				f.publish(published...)

				p := f.process()
				var rows table
				for round := range 6 {
					goal := rows.count() + 50 + random.IntN(150)
					stop := f.deliver(p.Source, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
						if rows.count() >= goal {
							return weir.Busy(0, nil)
						}
						return rows.Write(ctx, msgs)
					}), deliver.Config{Window: weir.Size{Count: 60}})
					rows.await(f, goal)
					if round%2 == 0 {
						p.proxy.Deafen()
					}
					stop()
					if round%3 == 0 {
						p.cut()
					} else {
						p.crash()
					}
				}
				f.deliver(p.Source, &rows, deliver.Config{})
				Eventually(f, "nothing is missing", func() bool {
					left := maps.Clone(missing)
					for _, body := range bodies(rows.await(f, total)) {
						if left[body]--; left[body] <= 0 {
							delete(left, body)
						}
					}
					return len(left) == 0
				})
				f.Logf("%d effects for %d messages", rows.count(), total)
			})
		})
	}
}

func TestADirectoryOfAnotherFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	log := Must(journal.Open(dir, journal.Config{}))
	Must(log.Append(t.Context(), weir.BatchOf(weir.Message{Body: []byte("\x02h..........")})))
	Equal(t, "Close", log.Close(), nil)

	s := Must(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: "amqp://" + FreeAddress(), Queue: "q", Dir: dir}))
	defer s.Close()
	_, err := s.Fetch(t.Context(), weir.Size{Count: 1})
	Contains(t, fmt.Sprint(err), dir, "not in format 1")
}
