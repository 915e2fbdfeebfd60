package wire_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/queue"
	"github.com/weirflow/weir/wire"
)

func take(t *testing.T, p flow.Publisher[weir.Message], n int) []weir.Message {
	return Must(flow.Collect(t.Context(), flow.Take(p, int64(n))))
}

// endless is a stream of messages of one size, with an offset in every three. It
// counts those it gives, and its open readings.
type endless struct {
	size        int
	given, open atomic.Int64
}

func (e *endless) from(_ context.Context, _ string, offset uint64) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		e.open.Add(1)
		defer e.open.Add(-1)
		m := sized(e.size)
		for m.Offset = (offset + 2) / 3 * 3; ; m.Offset += 3 {
			e.given.Add(1)
			if !yield(m, nil) {
				return
			}
		}
	}
}

func TestSubscriberSetsThePace(t *testing.T) {
	for size, most := range map[int]int64{10: 1100, 300_000: 8} {
		stream := &endless{size: size}
		onSite(t, wire.ServerConfig{Subscribe: stream.from}, func(t *testing.T, s *site) {
			ctx, cancel := context.WithCancel(t.Context())
			c := s.client(wire.ClientConfig{})
			items, wait := flow.ToChan(ctx, c.Subscribe("s", 0))
			time.Sleep(time.Minute)
			if n := stream.given.Load(); n == 0 || n > most {
				t.Errorf("read %d messages of %d bytes ahead", n, size)
			}
			Equal(t, "readings kept open", stream.open.Load(), 0)
			Write(t, Must(c.Producer("s", 0)), messages("not held back"), "ok")

			for i := range uint64(3 * most) {
				Equal(t, "offset", (<-items).Offset, 3*i)
				if i == uint64(most) {
					s.cut()
				}
			}
			cancel()
			is(t, wait(), context.Canceled)
			synctest.Wait()
			Equal(t, "stats", s.server.Stats(), wire.ServerStats{Connections: 1})
		})
	}
}

func TestSubscriptionAfterAnAbsence(t *testing.T) {
	big := string(sized(1500).Body)
	for name, c := range map[string]struct {
		meanwhile func(*site)
		want      string
	}{
		"nothing is lost":          {func(s *site) { s.store("s", "next") }, ""},
		"only what it had is gone": {func(s *site) { s.store("s", big+big) }, ""},
		"more is gone":             {func(s *site) { s.store("s", big+big); s.store("s", big+big) }, "offsets 1 to 1 are no longer kept"},
		"the log is another": {func(s *site) {
			s.dir = s.t.TempDir()
			s.store("s", "other", "next")
		}, "offset 0 now holds another message"},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
				s.journal.MaxBytes, s.journal.Overflow = 4096, queue.DropOldest
				s.store("s", big)
				items, wait := flow.ToChan(t.Context(), flow.Take(s.client(wire.ClientConfig{}).Subscribe("s", 0), 2))
				<-items
				s.crash()
				c.meanwhile(s)
				s.start()
				next := <-items
				if err := wait(); c.want == "" {
					Equal(t, "offset", Must(next, err).Offset, 1)
				} else {
					is(t, err, wire.ErrGap)
					Contains(t, err.Error(), c.want)
				}
			})
		})
	}
}

func TestFollowTellsOfWhatWasDropped(t *testing.T) {
	onSite(t, wire.ServerConfig{}, func(t *testing.T, s *site) {
		s.journal.MaxBytes, s.journal.Overflow = 4096, queue.DropOldest
		flood := func() {
			for range 2 {
				s.store("s", string(sized(3000).Body))
			}
		}
		flood()
		for m, err := range wire.Follow(t.Context(), s.stream("s"), 0) {
			if err != nil {
				is(t, err, wire.ErrGap)
				break
			}
			Equal(t, "offset", m.Offset, 1) // The oldest kept.
			flood()
		}
	})
}

func TestHowAStreamEnds(t *testing.T) {
	passing := []error{weir.Busy(time.Second, nil), weir.ErrClosed}
	for _, last := range []error{nil, errors.New("damaged at byte 9")} {
		endings := append(slices.Clone(passing), last)
		var readings atomic.Int64
		read := func(_ context.Context, _ string, from uint64) iter.Seq2[weir.Message, error] {
			return func(yield func(weir.Message, error) bool) {
				err := endings[readings.Add(1)-1]
				if yield(weir.Message{Offset: from}, nil) && yield(weir.Message{Offset: from + 1}, nil) {
					time.Sleep(time.Second)
					_ = err != nil && yield(weir.Message{}, err)
				}
			}
		}
		onSite(t, wire.ServerConfig{Subscribe: read}, func(t *testing.T, s *site) {
			got, err := flow.Collect(t.Context(), s.client(wire.ClientConfig{}).Subscribe("s", 5))
			Equal(t, "messages", len(got), 4)
			if last == nil {
				Equal(t, "error", err, nil)
			} else {
				Equal(t, "error", err.Error(), `wire site: stream "s": damaged at byte 9`)
			}
		})
	}
}

func TestSubscriptionsBeyondTheLimitTakeTurns(t *testing.T) {
	for _, connections := range []int{1, 3, 12} {
		onSite(t, wire.ServerConfig{MaxSubscriptions: 4}, func(t *testing.T, s *site) {
			var counts [12]atomic.Uint64
			for first := range connections {
				c := s.client(wire.ClientConfig{})
				for n := first; n < len(counts); n += connections {
					flow.Consume(t.Context(), c.Subscribe("s", 0), func(_ context.Context, m weir.Message) error {
						Equal(t, "offset", m.Offset, counts[n].Add(1)-1)
						return nil
					})
				}
			}
			for stored := range uint64(2) {
				s.store("s", "a")
				time.Sleep(3 * time.Minute)
				synctest.Wait()
				Equal(t, "within the limit", s.server.Stats().Subscriptions <= 4, true)
				for n := range counts {
					Equal(t, "messages", counts[n].Load(), stored+1)
				}
			}
		})
	}
}

func TestAConnectionBeyondItsShareDisplacesNoOther(t *testing.T) {
	var readings atomic.Int64
	quiet := func(ctx context.Context, stream string, _ uint64) iter.Seq2[weir.Message, error] {
		if stream == "modest" {
			readings.Add(1)
		}
		return func(func(weir.Message, error) bool) { <-ctx.Done() }
	}
	onSite(t, wire.ServerConfig{MaxSubscriptions: 4, Subscribe: quiet}, func(t *testing.T, s *site) {
		flow.ToChan(t.Context(), s.client(wire.ClientConfig{}).Subscribe("modest", 0))
		synctest.Wait()
		greedy := s.client(wire.ClientConfig{})
		for range 10 {
			flow.ToChan(t.Context(), greedy.Subscribe("greedy", 0))
		}
		time.Sleep(time.Minute)
		Equal(t, "readings", readings.Load(), 1)
	})
}
