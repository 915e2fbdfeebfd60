package wire_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/wire"
)

func TestSinkSaysWhatTheServerDoes(t *testing.T) {
	onSite(t, wire.ServerConfig{Tokens: []wire.Token{{Secret: Password}}}, func(t *testing.T, s *site) {
		msgs := Messages(0, "a", "b")
		Contains(t, Write(t, s.producer("s"), msgs, "outage"), "token is missing or wrong")

		p := Must(s.client(wire.ClientConfig{Token: Password}).Producer("s", 0))
		s.failWith(weir.Busy(time.Minute, weir.ErrFull))
		Contains(t, Write(t, p, msgs, "busy"), "the buffer is full")
		time.Sleep(50 * time.Second)
		wait, _ := weir.RetryAfter(p.Write(t.Context(), msgs))
		Equal(t, "wait that is left", wait >= 10*time.Second && wait <= 25*time.Second, true)
		Equal(t, "appends", s.appends.Load(), 1)

		time.Sleep(wait)
		s.failWith(weir.ErrClosed)
		err := p.Write(t.Context(), msgs)
		Equal(t, "a far journal's closing stops delivery", errors.Is(err, weir.ErrClosed), false)

		s.crash()
		time.Sleep(time.Minute)
		Contains(t, Write(t, p, msgs, "outage"), "connection refused")

		s.failWith(nil)
		s.start()
		time.Sleep(time.Minute)
		Write(t, p, msgs, "ok")
		Equal(t, "stored", s.stored("s"), []string{"a", "b"})
	})
}

func TestStreamThatCannotBeOpenedRejectsNothing(t *testing.T) {
	open := func(context.Context, string) (weir.Appender, error) {
		return nil, weir.Reject(errors.New("no such stream"))
	}
	onSite(t, wire.ServerConfig{Publish: open}, func(t *testing.T, s *site) {
		p := s.producer("s")
		Contains(t, Write(t, p, Messages(0, "a"), "outage"), "no such stream")
		is(t, <-publishing(t.Context(), p, message("a")), wire.ErrDenied)
	})
}

func TestRepeatedWriteIsStoredOnce(t *testing.T) {
	msgs := Messages(0, "a", "b", "c", "d")
	for name, lose := range map[string]func(*testing.T, *site, *wire.Producer){
		"answer lost": func(t *testing.T, s *site, p *wire.Producer) {
			s.loseAnswer()
			Write(t, p, msgs[:3], "outage")
		},
		"timed out": func(t *testing.T, s *site, p *wire.Producer) {
			defer s.stall("s")()
			is(t, p.Write(within(t, time.Second), msgs[:3]), context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
				p := s.producer("s")
				lose(t, s, p)
				time.Sleep(time.Second)
				Write(t, p, msgs[:1], "ok")
				Write(t, p, msgs[1:], "ok")
				Equal(t, "stored", s.stored("s"), []string{"a", "b", "c", "d"})

				Write(t, p, msgs[:1], "ok") // A replay is no retry.
				Equal(t, "stored", len(s.stored("s")), 5)
			})
		})
	}
}

// Were the second reported as done, a caller could still repeat it behind the first.
func TestNothingIsAnsweredBehindAFailure(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		p, msgs := s.producer("s"), Messages(0, "bad", "b")
		s.loseAnswer()
		Write(t, p, msgs[1:], "outage")
		time.Sleep(time.Second)
		s.failWith(weir.Busy(time.Second, weir.ErrFull))
		Write(t, p, msgs, "busy")
		s.failWith(nil)
		time.Sleep(time.Minute)
		Write(t, p, msgs, "[rejected ok]")
		Equal(t, "stored", s.stored("s"), []string{"b"})
	})
}

func TestBusyThatHidesACommit(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.onAppend(func(_ context.Context, _ string, _ weir.Batch, store func() (weir.Receipt, error)) (weir.Receipt, error) {
			s.onAppend(nil)
			Must(store())
			return weir.Receipt{}, weir.Busy(time.Second, errors.New("no answer from the brokers"))
		})
		p, msgs := s.producer("s"), Messages(0, "a", "b")
		Write(t, p, msgs[:1], "busy")
		time.Sleep(time.Minute)
		Write(t, p, msgs, "ok")
		Equal(t, "stored", s.stored("s"), []string{"a", "b"})
	})
}

func TestMessagesLeftInDoubtKeepTheirOrder(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.onAppend(func(ctx context.Context, _ string, _ weir.Batch, _ func() (weir.Receipt, error)) (weir.Receipt, error) {
			<-ctx.Done()
			return weir.Receipt{}, weir.Busy(time.Minute, weir.ErrFull)
		})
		p, msgs := s.producer("s"), Messages(0, "a", "b")
		is(t, p.Write(within(t, time.Second), msgs), context.DeadlineExceeded)
		time.Sleep(10 * time.Second)
		Write(t, p, msgs[:1], "busy")
		s.onAppend(nil)
		time.Sleep(2 * time.Minute)
		Write(t, p, msgs, "ok")
		Equal(t, "stored", s.stored("s"), []string{"a", "b"})
	})
}

// misbehave has appends meet every kind of trouble, before and after they store.
func (s *site) misbehave(seed uint64) {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(seed, 0))
	s.onAppend(func(ctx context.Context, stream string, batch weir.Batch, store func() (weir.Receipt, error)) (weir.Receipt, error) {
		mu.Lock()
		roll := dice.IntN(24)
		mu.Unlock()
		time.Sleep(time.Millisecond)
		switch roll {
		case 0:
			return weir.Receipt{}, weir.Busy(10*time.Millisecond, weir.ErrFull)
		case 1:
			return weir.Receipt{}, errors.New("failed before")
		case 2:
			_, _ = store()
			return weir.Receipt{}, errors.New("failed after")
		case 3:
			defer s.cut()
		case 4: // It is stored while the next connection sends it again.
			s.cut()
			time.Sleep(150 * time.Millisecond)
		case 5:
			time.Sleep(time.Second)
		case 6:
			_, _ = store()
			return weir.Receipt{}, weir.Busy(10*time.Millisecond, errors.New("no answer from the brokers"))
		case 7, 8, 9, 10:
			return namingFaults(ctx, stream, batch, store)
		}
		return store()
	})
}

// restartUntil crashes and starts the server every few seconds.
func (s *site) restartUntil(done func() bool) {
	for tries := 0; !done(); tries++ {
		if tries == 2000 {
			s.t.Fatal("the work was never done")
		}
		time.Sleep(3 * time.Second)
		s.crash()
		s.start()
	}
}

func chaosBody(sender, n int) string {
	if n%37 == sender {
		return "bad"
	}
	return fmt.Sprintf("%d %d %*s", sender, n, n%50*n%7*30, "")
}

// checkEach fails unless each sender's events are stored once and in order.
func checkEach(t *testing.T, stored []string, want [][]string) {
	got := make([][]string, len(want))
	for _, body := range stored {
		got[body[0]-'0'] = append(got[body[0]-'0'], body)
	}
	for sender := range want {
		SameList(t, fmt.Sprint("events of sender ", sender), got[sender], want[sender])
	}
}

func TestPublishUnderEveryFault(t *testing.T) {
	for seed := range uint64(3) {
		onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
			s.misbehave(seed)
			p := Must(s.client(wire.ClientConfig{WindowBytes: 2 << 10}).Producer("s", 0))
			want, done := make([][]string, 10), make(chan struct{}, 10)
			for sender := range want {
				go func() {
					defer func() { done <- struct{}{} }()
					for n := range 60 {
						body, patience := chaosBody(sender, n), time.Hour
						if sender >= 7 {
							patience = 200 * time.Millisecond
						}
						switch _, err := p.Publish(within(t, patience), message(body)); {
						case err == nil, errors.Is(err, wire.ErrInDoubt) && body != "bad":
							want[sender] = append(want[sender], body)
						case errors.Is(err, context.DeadlineExceeded) && sender >= 7:
						case body != "bad" || !weir.IsRejected(err):
							t.Errorf("seed %d: %q got %v", seed, body, err)
						}
					}
				}()
			}
			s.restartUntil(func() bool { return len(done) == cap(done) && p.Stats().Queued+p.Stats().InFlight == 0 })
			for range want {
				<-done
			}
			checkEach(t, s.stored("s"), want)
		})
	}
}

func TestForwardingUnderEveryFault(t *testing.T) {
	for seed, order := range []deliver.Order{deliver.InOrder, deliver.ByKey} {
		onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
			s.misbehave(uint64(seed))
			edge, dead := Must(journal.Open(t.TempDir(), journal.Config{})), Must(journal.Open(t.TempDir(), journal.Config{}))
			defer edge.Close()
			defer dead.Close()
			var msgs []weir.Message
			want, bad := make([][]string, 10), uint64(0)
			for n := range 600 {
				sender := n % len(want)
				body := chaosBody(sender, n/len(want))
				msgs = append(msgs, weir.Message{Key: []byte{byte(sender)}, Body: []byte(body)})
				if body == "bad" {
					bad++
				} else {
					want[sender] = append(want[sender], body)
				}
			}
			Must(edge.Append(t.Context(), weir.BatchOf(msgs...)))

			p := Must(s.client(wire.ClientConfig{WindowBytes: 8 << 10}).Producer("s", 0))
			cfg := deliver.Config{Order: order, Batch: weir.Size{Count: 20}, Timeout: 500 * time.Millisecond, DeadLetters: dead, ParkDir: t.TempDir()}
			d := Must(deliver.Open(Must(edge.Reader("core")), p, cfg))
			ctx, stop := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- d.Run(ctx) }()
			s.restartUntil(func() bool { return d.Stats().Delivered+d.Stats().Dead >= uint64(len(msgs)) })
			stop()
			Equal(t, "Run", <-ended, nil)
			synctest.Wait()

			checkEach(t, s.stored("s"), want)
			Equal(t, "dead letters", dead.Stats().Next, bad)
			for m, err := range s.stream("s").Messages(0) {
				Equal(t, "the message of its ID", Must(m, err).Body, msgs[m.ID.Offset].Body)
			}
		})
	}
}
