package wire_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
	"github.com/weirflow/weir/wire"
)

func TestMessagesTravelWhole(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		sent := weir.Message{
			ID: weir.NamedID("a"), Time: time.Unix(1700000000, 5), EventID: "e1", Key: sized(20_000).Body,
			Headers: []weir.Header{{Name: "h", Value: "1"}, {Name: "h", Value: ""}}, Body: sized(1 << 20).Body,
		}
		s.store("low", "first")
		start := time.Now()
		receipt := Must(s.producer("low").Publish(t.Context(), sent))
		Equal(t, "receipt", receipt, wire.Receipt{Batch: weir.Receipt{Offset: 1, Stored: 1}})
		Equal(t, "linger", time.Since(start), 0)

		sent.Offset = 1
		Equal(t, "messages", take(t, s.client(wire.ClientConfig{}).Subscribe("low", 1), 1), []weir.Message{sent})
	})
}

func TestConcurrentCallsShareBatches(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		resume, p, bodies := s.stall("s"), s.producer("s"), numbered(100)
		var calls sync.WaitGroup
		for i, body := range bodies {
			calls.Go(func() {
				r := Must(p.Publish(t.Context(), message(body)))
				Equal(t, "offset", int(r.Batch.Offset)+r.Index, i)
			})
			synctest.Wait()
		}
		Equal(t, "stats", p.Stats(), wire.ProducerStats{InFlight: 2, Queued: 98})
		resume()
		calls.Wait()
		SameList(t, "stored", s.stored("s"), bodies)
		Equal(t, "appends", s.appends.Load(), 3)
	})
}

func TestReceiptTellsOfDrops(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.journal.MaxBytes, s.journal.Overflow = 4096, queue.DropNewest
		p := s.producer("s")
		Must(p.Publish(t.Context(), sized(3000)))
		Equal(t, "receipt", Must(p.Publish(t.Context(), sized(3000))).Batch, weir.Receipt{Offset: 1, Dropped: 1})
	})
}

func TestRejectionCostsOnlyItsMessage(t *testing.T) {
	bodies := numbered(200)
	for _, i := range []int{0, 7, 8, 130, 199} {
		bodies[i] = "bad"
	}
	check := func(t *testing.T, s *site) {
		outcomes, _ := errors.AsType[weir.Outcomes](s.producer("s").Write(t.Context(), messages(bodies...)))
		for i, body := range bodies {
			Equal(t, fmt.Sprint("rejection of ", i), weir.IsRejected(outcomes[i]), body == "bad")
		}
		Equal(t, "text", outcomes[7].Error(), `wire site: stream "s": rejected: a bad event`)
		SameList(t, "stored", s.stored("s"), slices.DeleteFunc(slices.Clone(bodies), func(b string) bool { return b == "bad" }))
	}
	t.Run("found by halving", func(t *testing.T) { onSite(t, wire.ServerConfig{}, check) })
	t.Run("named by the server", func(t *testing.T) {
		onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
			s.onAppend(namingFaults)
			check(t, s)
			Equal(t, "appends", s.appends.Load(), 2)
		})
	})
}

func namingFaults(_ context.Context, _ string, batch weir.Batch, store func() (weir.Receipt, error)) (weir.Receipt, error) {
	receipt, err := store()
	if !weir.IsRejected(err) {
		return receipt, err
	}
	var outcomes weir.Outcomes
	for m, unreadable := range batch.Messages {
		outcomes = append(outcomes, nil)
		if isBad(Must(m, unreadable)) {
			outcomes[len(outcomes)-1] = err
		}
	}
	return weir.Receipt{}, outcomes
}

func TestTooLarge(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.journal.MaxBytes, s.journal.Overflow = 16<<10, queue.DropOldest
		p := s.producer("s")
		for what, m := range map[string]weir.Message{
			"the buffer holds":  sized(20_000),
			"the server takes":  sized(2 << 20),
			"headers and the l": {Headers: make([]weir.Header, 1025)},
		} {
			_, err := p.Publish(t.Context(), m)
			is(t, err, weir.ErrTooLarge)
			Contains(t, err.Error(), what)
			Write(t, p, []weir.Message{sized(1), m, sized(1)}, "[ok rejected ok]")
		}
		// Messages that are too large only together are sent apart.
		Write(t, p, slices.Repeat([]weir.Message{sized(5000)}, 10), "ok")
		Equal(t, "stored", s.stream("s").Stats().Next, 16)
	})
}

func TestConflictCostsOnlyItsBatch(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		p := s.producer("s")
		s.failWith(weir.ErrConflict)
		is(t, <-publishing(t.Context(), p, message("a")), weir.ErrConflict)
		s.failWith(nil)
		Must(p.Publish(t.Context(), message("b")))
		Equal(t, "stored", s.stored("s"), []string{"b"})
	})
}

// The second batch is at the server when the first is refused, and must not pass it.
func TestRefusalHoldsBackLaterBatches(t *testing.T) {
	for name, refusal := range map[string]error{"busy": weir.Busy(3*time.Second, nil), "failure": errors.New("I/O error")} {
		t.Run(name, func(t *testing.T) {
			onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
				refuse := make(chan struct{})
				s.onAppend(func(context.Context, string, weir.Batch, func() (weir.Receipt, error)) (weir.Receipt, error) {
					<-refuse
					s.onAppend(nil)
					return weir.Receipt{}, refusal
				})
				p, start := s.producer("s"), time.Now()
				first, second := publishing(t.Context(), p, message("a")), publishing(t.Context(), p, message("b"))
				Equal(t, "in flight", p.Stats().InFlight, 2)
				close(refuse)
				Equal(t, "errors", errors.Join(<-first, <-second), nil)
				Equal(t, "stored", s.stored("s"), []string{"a", "b"})
				if wait, _ := weir.RetryAfter(refusal); time.Since(start) < wait {
					t.Errorf("tried again after %v, and was told %v", time.Since(start), wait)
				}
			})
		})
	}
}

func TestCallerWhoLeavesWhileBusyIsNotStored(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.failWith(weir.Busy(time.Second, &wire.OverloadError{Recovery: time.Minute, Cause: weir.ErrFull}))
		p := s.producer("s")
		patient := publishing(t.Context(), p, message("patient"))
		_, err := p.Publish(within(t, 5*time.Second), message("hasty"))
		wait, _ := weir.RetryAfter(err)
		overload, _ := errors.AsType[*wire.OverloadError](err)
		Equal(t, "hints", []time.Duration{wait, overload.Recovery}, []time.Duration{time.Second, time.Minute})
		Equal(t, "text", err.Error(), `wire site: stream "s": busy: the buffer is full`)
		Equal(t, "wraps the context's cause", errors.Is(err, context.DeadlineExceeded), true)

		s.failWith(nil)
		Equal(t, "error", <-patient, nil)
		Equal(t, "stored", s.stored("s"), []string{"patient"})
	})
}

func TestCallerWhoLeavesInFlightIsInDoubt(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.failWith(errors.New("I/O error"))
		p, m := s.producer("s"), message("mine")
		_, err := p.Publish(within(t, time.Second), m)
		is(t, err, wire.ErrInDoubt, context.DeadlineExceeded)
		copy(m.Body, "used") // The bytes are the caller's again.
		s.failWith(nil)
		Must(p.Publish(t.Context(), message("next")))
		Equal(t, "stored", s.stored("s"), []string{"mine", "next"})
	})
}

// loseAnswer stores the next batch, and then breaks the connection.
func (s *site) loseAnswer() {
	s.onAppend(func(_ context.Context, _ string, _ weir.Batch, store func() (weir.Receipt, error)) (weir.Receipt, error) {
		defer s.cut()
		s.onAppend(nil)
		return store()
	})
}

func TestLostAnswerAndRestart(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.loseAnswer()
		p, result := s.producer("s"), make(chan wire.Receipt)
		go func() { result <- Must(p.Publish(t.Context(), message("a"))) }()
		synctest.Wait()
		s.crash()
		later := publishing(t.Context(), p, message("b"))
		time.Sleep(time.Minute)
		if n := s.dials.Load(); n < 10 || n > 70 {
			t.Errorf("dialled %d times in a minute", n)
		}
		s.start()
		Equal(t, "receipt", (<-result).Batch, weir.Receipt{Stored: 1, Repeat: true})
		Equal(t, "error", <-later, nil)
		Equal(t, "stored", s.stored("s"), []string{"a", "b"})
	})
}

func TestServerThatForgotTheProducer(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		p := s.producer("s")
		Must(p.Publish(t.Context(), message("a")))
		s.crash()
		s.dir = t.TempDir()
		s.start()
		Must(p.Publish(t.Context(), message("b")))
		Equal(t, "stored", s.stored("s"), []string{"b"})
	})
}

// A batch is stored unanswered, and then rejected by a stricter server. Its
// sequence must not go to other messages, which would be taken for it.
func TestServerThatChangedItsMind(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.loseAnswer()
		p := s.producer("s")
		first := publishing(t.Context(), p, message("a"))
		s.onAppend(func(context.Context, string, weir.Batch, func() (weir.Receipt, error)) (weir.Receipt, error) {
			s.onAppend(nil)
			return weir.Receipt{}, weir.Reject(errors.New("no longer welcome"))
		})
		Equal(t, "rejected", weir.IsRejected(<-first), true)
		Must(p.Publish(t.Context(), message("b")))
		Equal(t, "stored", s.stored("s"), []string{"a", "b"})
	})
}

func TestClose(t *testing.T) {
	onSite(t, wire.ServerConfig{MaxProducers: 1}, func(t *testing.T, s *site) {
		resume, c := s.stall("s"), s.client(wire.ClientConfig{})
		p := Must(c.Producer("s", limit.Normal))
		a, b, unsent := publishing(t.Context(), p, message("a")), publishing(t.Context(), p, message("b")), publishing(t.Context(), p, message("c"))
		p.Close()
		is(t, <-a, weir.ErrClosed, wire.ErrInDoubt)
		is(t, <-b, weir.ErrClosed, wire.ErrInDoubt)
		Equal(t, "unsent", (<-unsent).Error(), `wire site: stream "s": closed`)
		is(t, p.Write(t.Context(), messages("d")), weir.ErrClosed)

		// Its place on the connection is free again.
		resume()
		synctest.Wait()
		p = Must(c.Producer("t", limit.Normal))
		Write(t, p, messages("e"), "ok")
		Contains(t, Write(t, Must(c.Producer("u", limit.Normal)), messages("f"), "busy"), "limit of 1 producers")

		c.Close()
		is(t, <-publishing(t.Context(), p, message("g")), weir.ErrClosed)
		_, err := c.Producer("s", limit.Normal)
		is(t, err, weir.ErrClosed)
	})
}

func TestCloseEndsAWriteAsClosed(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.stall("s")
		p := s.producer("s")
		time.AfterFunc(time.Second, func() { p.Close() })
		is(t, p.Write(t.Context(), messages("a")), weir.ErrClosed)
	})
}

func TestIdleProducersGiveUpTheirPlaces(t *testing.T) {
	onSite(t, wire.ServerConfig{MaxProducers: 1}, func(t *testing.T, s *site) {
		producers := []*wire.Producer{s.producer("s"), s.producer("s")}
		for i, body := range numbered(4) {
			Must(producers[i%2].Publish(within(t, time.Minute), message(body)))
		}
		Equal(t, "stored", s.stored("s"), numbered(4))

		// One that waits for an answer is not idle.
		resume := s.stall("s")
		slow := publishing(t.Context(), producers[1], message("slow"))
		time.Sleep(10 * time.Second)
		resume()
		Equal(t, "error", <-slow, nil)
		time.Sleep(3 * time.Second)
		Equal(t, "appends", s.appends.Load(), 5)
		Equal(t, "places", s.server.Stats().Producers, 0)
	})
}
