package deliver_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

// reader is a source that can be waited for.
type reader struct {
	weir.Reader
	src    *source
	broken error // fails every fetch
}

func (r reader) Commit(ctx context.Context, p weir.Progress) error { return r.src.Commit(ctx, p) }

func (r reader) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if r.broken != nil {
		return weir.Run{}, r.broken
	}
	return r.src.Fetch(ctx, limit)
}

func (r reader) Wait(ctx context.Context) (bytes int, _ error) {
	if len(r.src.rest.Messages) == 0 {
		select {
		case r.src.rest = <-r.src.runs:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return r.src.rest.Messages[0].Bytes(), nil
}

const kilobyte = 1000

func backlog(count int) reader {
	src := newSource()
	src.feed(count, kilobyte, weir.Lease{})
	return reader{src: src}
}

// pooled has a reserve of 3 messages of a kilobyte, and a pool with room for one window of 30.
func pooled() deliver.Config {
	window := weir.Size{Count: 30, Bytes: 30 * kilobyte}
	return deliver.Config{Window: window, Reserve: weir.Size{Count: 3, Bytes: 3 * kilobyte}, Pool: must(deliver.NewPool(36 * kilobyte))}
}

// stalled returns what a new delivery fetches for a sink that does not answer.
func stalled(t *testing.T, src reader, cfg deliver.Config) (count int, stop func() error) {
	d, stop := start(t, src, make(sink, 100), cfg)
	synctest.Wait()
	return d.Stats().InFlight.Count, stop
}

// taking is a sink that takes so long for each write.
func taking(took time.Duration, dst *recorder) weir.SinkFunc {
	return func(ctx context.Context, msgs []weir.Message) error {
		time.Sleep(took)
		return dst.Write(ctx, msgs)
	}
}

func TestAPoolBoundsItsDeliveriesTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := pooled()
		first, stop := stalled(t, backlog(100), cfg)
		second, _ := stalled(t, backlog(100), cfg)
		unreserved := cfg
		unreserved.Reserve = weir.Size{}
		third, stopThird := stalled(t, backlog(100), unreserved)
		equal(t, "errors", errors.Join(stopThird(), stop()), nil)
		fourth, _ := stalled(t, backlog(100), cfg)
		equal(t, "in flight", []int{first, second, third, fourth}, []int{30, 3, 0, 30})
	})
}

func TestADeliveryThatFetchesNothingHoldsNoLoan(t *testing.T) {
	for events := 1; events <= 40; events++ {
		synctest.Test(t, func(t *testing.T) {
			cfg, dst, damaged := pooled(), new(recorder), backlog(1)
			damaged.broken = errors.New("damaged")
			start(t, damaged, dst, cfg)
			start(t, backlog(events), dst, cfg)
			time.Sleep(time.Second)
			other, _ := stalled(t, backlog(100), cfg)
			equal(t, "delivered, and in flight in another", []int{dst.count(t), other}, []int{events, 30})
		})
	}
}

func TestBusyDeliveriesTakeTurnsWithLargeBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, sinks := pooled(), make([]recorder, 20)
		for i := range sinks {
			time.Sleep(37 * time.Microsecond) // Real sinks do not march in step.
			start(t, backlog(5000), &sinks[i], cfg)
		}
		time.Sleep(time.Second)
		for i := range sinks {
			calls, offsets := sinks[i].seen(t)
			equal(t, "it has had its turns, with large batches", []any{i, calls > 50, len(offsets) > 7*calls}, []any{i, true, true})
		}
	})
}

func TestSlowSinksThatHaveThePoolDelayNobody(t *testing.T) {
	for _, slow := range []time.Duration{400 * time.Millisecond, time.Second, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			cfg, sharing, alone := pooled(), new(recorder), new(recorder)
			start(t, backlog(5000), sharing, cfg)
			start(t, backlog(5000), alone, deliver.Config{Window: cfg.Reserve})
			time.Sleep(20 * time.Millisecond)
			start(t, backlog(5000), taking(slow, new(recorder)), cfg)
			time.Sleep(2 * time.Second)
			if sharing.count(t) < alone.count(t) {
				t.Errorf("beside writes of %v it wrote %d, and with only its reserve %d", slow, sharing.count(t), alone.count(t))
			}
		})
	}
}

func TestAFailingSinkBorrowsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, src, dst := pooled(), backlog(1), new(recorder)
		dst.set(failOffsets(0, 100, errors.New("down")))
		d, _ := start(t, src, dst, cfg)
		time.Sleep(time.Second)
		src.src.feed(99, kilobyte, weir.Lease{})
		time.Sleep(time.Second)
		equal(t, "in flight", d.Stats().InFlight.Count, 3)
	})
}

func TestLargeMessagesOverdrawAPoolOnlySoFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, held, stops := pooled(), 0, []func() error{}
		large := func() reader {
			src := newSource()
			src.feed(2, 2<<20, weir.Lease{})
			return reader{src: src}
		}
		for range 12 {
			count, stop := stalled(t, large(), cfg)
			held, stops = held+count, append(stops, stop)
		}
		equal(t, "held: one in the pool, and the overdraft", held, 1+8)

		small, waiting := new(recorder), new(recorder)
		start(t, backlog(100), small, cfg)
		start(t, large(), waiting, cfg)
		time.Sleep(10 * time.Second)
		equal(t, "written", []int{small.count(t), waiting.count(t)}, []int{100, 0})
		for _, stop := range stops {
			equal(t, "error", stop(), nil)
		}
		time.Sleep(time.Second)
		equal(t, "written", waiting.count(t), 2)
	})
}

func TestAKeyThatHasAllThatThePoolCanLendIsParked(t *testing.T) {
	for _, reserve := range []weir.Size{{}, {Count: 30, Bytes: kilobyte}} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, cfg := reader{src: newSource()}, &recorder{}, keyed(t)
			cfg.Window, cfg.Reserve, cfg.Pool = weir.Size{Count: 300, Bytes: 10 * kilobyte}, reserve, must(deliver.NewPool(30*kilobyte))
			dst.set(failKeys("a", errors.New("stuck")))
			start(t, src, dst, cfg)
			src.src.feedKeys(strings.Repeat("caa", 600))
			time.Sleep(time.Minute)
			equal(t, "written", dst.count(t), 600)
		})
	}
}

func TestAKeyIsParkedWhileItsDeliveryWaitsForThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := reader{src: newSource()}, &recorder{}, keyed(t)
		cfg.Window, cfg.Pool = weir.Size{Count: 30, Bytes: 30}, must(deliver.NewPool(3*kilobyte))
		dst.set(failKeys("a", errServer))
		start(t, src, dst, cfg)
		src.src.feedKeys(strings.Repeat("a", 30) + "c")
		time.Sleep(time.Minute)
		equal(t, "written", dst.count(t), 1)
	})
}

func TestADeliveryLeavesALineThatHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const write = 10 * time.Millisecond
		cfg, dst, gate := pooled(), new(recorder), make(chan struct{})
		cfg.Grace = 1
		_, stopFirst := stalled(t, backlog(100), cfg)
		start(t, backlog(100), weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
			<-gate
			return dst.Write(ctx, msgs)
		}), cfg)
		time.Sleep(write)
		// The pool changes hands during that write, and then never again.
		equal(t, "error", stopFirst(), nil)
		stalled(t, backlog(100), cfg)
		close(gate)
		time.Sleep(30 * write)
		equal(t, "written", dst.count(t), 100)
	})
}

func TestASeekPastTheBacklogLeavesNoLoanBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, cfg, dst := must(journal.Open(t.TempDir(), journal.Config{})), pooled(), new(recorder)
		defer log.Close()
		cfg.Reserve = weir.Size{}
		_, stop := stalled(t, backlog(100), cfg)
		must(log.Append(t.Context(), weir.BatchOf(weir.Message{})))
		src := must(log.Reader("r"))
		d, _ := start(t, src, dst, cfg)
		synctest.Wait()
		equal(t, "errors", errors.Join(src.SeekOffset(t.Context(), 0, 1), stop()), nil)
		time.Sleep(time.Minute)
		other, stop := stalled(t, backlog(100), cfg)
		equal(t, "in flight in another, and retries", []int{other, int(d.Stats().Retries)}, []int{30, 0})

		must(log.Append(t.Context(), weir.BatchOf(weir.Message{})))
		equal(t, "error", stop(), nil)
		time.Sleep(time.Second)
		equal(t, "written", dst.count(t), 1)
	})
}

func TestAPoolNeedsAReader(t *testing.T) {
	_, err := deliver.Open(newSource(), new(recorder), pooled())
	equal(t, "error", err.Error(), "deliver: Pool needs a source that is a weir.Reader")
}
