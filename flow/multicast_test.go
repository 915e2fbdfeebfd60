package flow_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/queue"
)

func multicast(buffer int) *flow.Multicast[int64] {
	return must(flow.NewMulticast[int64](flow.MulticastConfig{Buffer: buffer}))
}

func submit(t *testing.T, m *flow.Multicast[int64], items ...int64) {
	t.Helper()
	for _, item := range items {
		wantErr(t, m.Submit(t.Context(), item), nil)
	}
}

func TestSubmitBlocksAndResumesOneForOne(t *testing.T) {
	for buffer, holds := range map[int]int64{0: 256, 1: 1, 5: 5} {
		synctest.Test(t, func(t *testing.T) {
			m := multicast(buffer)
			fast, slow := record(m, flow.Unbounded), record(m, 0)
			go func() {
				for i := int64(0); m.Submit(t.Context(), i) == nil; i++ { //nolint:revive // The condition does the work.
				}
			}()
			for consumed := range int64(4) {
				slow.want(t, upTo(consumed), errOpen)
				fast.want(t, upTo(holds+consumed), errOpen)
				want(t, "Stats", m.Stats(), flow.MulticastStats{Subscribers: 2, Published: uint64(holds + consumed), MaxLag: holds, MinDemand: -holds})
				slow.Request(1)
			}
			synctest.Wait()
			m.Close()
			slow.Request(flow.Unbounded)
			slow.want(t, upTo(holds+4), nil)
			fast.want(t, upTo(holds+4), nil)
		})
	}
}

func TestWhatEndsABlockedSubmit(t *testing.T) {
	type ending struct {
		act  func(m *flow.Multicast[int64], stuck *recorder, cancel context.CancelCauseFunc)
		want error
	}
	for name, e := range map[string]ending{
		"context": {func(_ *flow.Multicast[int64], _ *recorder, cancel context.CancelCauseFunc) { cancel(errBoom) }, errBoom},
		"close":   {func(m *flow.Multicast[int64], _ *recorder, _ context.CancelCauseFunc) { m.Close() }, weir.ErrClosed},
		"cancel":  {func(_ *flow.Multicast[int64], stuck *recorder, _ context.CancelCauseFunc) { stuck.Cancel() }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := multicast(1)
				defer m.Close()
				stuck := &recorder{onNext: func(int64) { <-t.Context().Done() }}
				m.Subscribe(stuck)
				stuck.Request(1)
				submit(t, m, 0)

				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				var producers sync.WaitGroup
				for range 3 {
					producers.Go(func() { wantErr(t, m.Submit(ctx, 1), e.want) })
				}
				synctest.Wait()
				want(t, "Published", m.Stats().Published, 1)
				e.act(m, stuck, cancel)
				producers.Wait()
				want(t, "whether more were published", m.Stats().Published > 1, e.want == nil)
			})
		})
	}
}

func TestOfferDropsOnlyForTheSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(2)
		fast, slow := record(m, flow.Unbounded), record(m, 0)
		var missed []int64
		offer := func(item int64, timeout, wantWait time.Duration, wantDropped int) {
			t.Helper()
			synctest.Wait()
			start := time.Now()
			want(t, "dropped", must(m.Offer(t.Context(), item, timeout, func(s flow.Subscriber[int64], item int64) bool {
				want(t, "the slow subscriber", s, flow.Subscriber[int64](slow))
				missed = append(missed, item)
				return false
			})), wantDropped)
			want(t, "the wait", time.Since(start), wantWait)
		}
		offer(0, 0, 0, 0)
		offer(1, time.Second, 0, 0)
		offer(2, 0, 0, 1)
		offer(3, time.Second, time.Second, 1)
		time.AfterFunc(time.Second, func() { slow.Request(1) })
		offer(4, time.Minute, time.Second, 0)
		want(t, "dropped with no handler", must(m.Offer(t.Context(), 5, 0, nil)), 1)

		m.Close()
		_, err := m.Offer(t.Context(), 6, time.Second, nil)
		wantErr(t, err, weir.ErrClosed)
		slow.Request(10)
		slow.want(t, []int64{0, 1, 4}, nil)
		fast.want(t, upTo(6), nil)
		wantItems(t, missed, []int64{2, 3})
		want(t, "Dropped", m.Stats().Dropped, 3)
	})
}

func TestADropHandlerGetsOneRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(1)
		fast, slow := record(m, flow.Unbounded), record(m, 0)
		submit(t, m, 0)
		want(t, "dropped", must(m.Offer(t.Context(), 1, time.Second, func(flow.Subscriber[int64], int64) bool { return true })), 1)
		want(t, "dropped", must(m.Offer(t.Context(), 2, time.Second, func(flow.Subscriber[int64], int64) bool {
			slow.Request(1)
			synctest.Wait()
			return true
		})), 0)
		m.Close()
		slow.Request(10)
		slow.want(t, []int64{0, 2}, nil)
		fast.want(t, upTo(3), nil)
	})
}

func TestWaitReturnsWhenEveryoneHasFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(0)
		submit(t, m, -1) // Nobody is there for it.
		r := record(m, 1)
		submit(t, m, 0, 1)
		m.Close()
		m.CloseWithError(errBoom)
		wantErr(t, m.Submit(t.Context(), 2), weir.ErrClosed)
		record(m, 0).want(t, nil, nil)

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		wantErr(t, m.Wait(ctx), context.DeadlineExceeded)
		r.Request(1)
		wantErr(t, m.Wait(t.Context()), nil)
		want(t, "ended", r.ended, true)
		r.want(t, upTo(2), nil)
	})
}

func TestCloseWithErrorDoesNotWaitForDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(0)
		eager, idle := record(m, flow.Unbounded), record(m, 1)
		submit(t, m, 0, 1, 2)
		m.CloseWithError(errBoom)
		eager.want(t, upTo(3), errBoom)
		idle.want(t, upTo(1), errBoom)
		record(m, 0).want(t, nil, errBoom)
		want(t, "Stats", m.Stats(), flow.MulticastStats{Published: 3, Dropped: 2})
	})
}

func TestASubscriberChoosesItsOverflowPolicy(t *testing.T) {
	// Item 0 has left the queue and waits for demand.
	for policy, kept := range map[queue.Overflow][]int64{
		queue.DropNewest: {0, 1, 2},
		queue.DropOldest: {0, 998, 999},
		queue.Sample:     nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			m := multicast(4)
			var dropped atomic.Int64
			fast := record(m, flow.Unbounded)
			slow := record(flow.Buffer(m, queue.Config[int64]{Capacity: 2, Overflow: policy, OnDrop: func(int64) { dropped.Add(1) }}), 0)
			submit(t, m, 0)
			synctest.Wait()
			submit(t, m, upTo(1000)[1:]...)
			m.Close()
			fast.want(t, upTo(1000), nil)
			want(t, "dropped", dropped.Load(), 997)
			slow.Request(flow.Unbounded)
			synctest.Wait()
			if kept == nil {
				kept = []int64{0, slow.items[1], slow.items[1] + 10}
			}
			slow.want(t, kept, nil)
		})
	}
}

func TestAPanickingSubscriberHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(1)
		broken := &recorder{onNext: func(int64) { panic(errBoom) }}
		m.Subscribe(broken)
		broken.Request(flow.Unbounded)
		sound := record(m, flow.Unbounded)
		submit(t, m, upTo(5)...)
		m.Close()
		broken.want(t, nil, errBoom)
		sound.want(t, upTo(5), nil)
	})
}

func TestConsumedItemsAreLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := must(flow.NewMulticast[*[64]byte](flow.MulticastConfig{}))
		defer m.Close()
		flow.Consume(t.Context(), m, func(context.Context, *[64]byte) error { return nil })
		item := new([64]byte)
		ref := weak.Make(item)
		wantErr(t, m.Submit(t.Context(), item), nil)
		synctest.Wait()
		runtime.GC()
		want(t, "the item", ref.Value(), nil)
	})
}

// Producers submit and offer while subscribers come and go. Each that stays must
// get every producer's items in order, apart from those reported as dropped.
func TestMulticastUnderContention(t *testing.T) {
	const producers, each = 4, 3000
	for _, buffer := range []int{1, 3, 64} {
		synctest.Test(t, func(t *testing.T) {
			m := multicast(buffer)
			missed := map[flow.Subscriber[int64]]*atomic.Int64{}
			for range 3 {
				missed[record(m, flow.Unbounded)] = new(atomic.Int64)
			}
			onDrop := func(s flow.Subscriber[int64], item int64) bool {
				if count := missed[s]; count != nil && item%3 != 0 {
					count.Add(1)
				}
				return item%3 == 0
			}
			var wg sync.WaitGroup
			for p := range int64(producers) {
				wg.Go(func() {
					for i := range int64(each) {
						if item := i*producers + p; p%2 == 0 {
							submit(t, m, item)
						} else {
							must(m.Offer(t.Context(), item, 0, onDrop))
						}
						if i%100 == 0 {
							flow.Consume(t.Context(), flow.Take(m, 5), func(context.Context, int64) error { return nil })
						}
					}
				})
			}
			wg.Wait()
			m.Close()
			wantErr(t, m.Wait(t.Context()), nil)
			for s, count := range missed {
				accounted := count.Load()
				last := [producers]int64{-1, -1, -1, -1}
				for _, item := range s.(*recorder).items {
					if item <= last[item%producers] {
						t.Fatalf("item %d came after %d", item, last[item%producers])
					}
					last[item%producers] = item
					// Whether a retried offer arrived is not reported for each subscriber.
					if retried := item%2 == 1 && item%3 == 0; !retried {
						accounted++
					}
				}
				want(t, "items received or dropped", accounted, producers*each*5/6)
			}
		})
	}
}

func TestSubmitDoesNotAllocate(t *testing.T) {
	m := multicast(8)
	wait := flow.Consume(t.Context(), m, func(context.Context, int64) error { return nil })
	want(t, "allocations", testing.AllocsPerRun(100, func() {
		for i := range int64(100) {
			_ = m.Submit(t.Context(), i)
		}
	}), 0)
	m.Close()
	wantErr(t, wait(), nil)
}

func TestAnEndedContextPublishesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(1)
		r := record(m, 0)
		submit(t, m, 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, second(m.Offer(ctx, 1, time.Hour, nil)), context.DeadlineExceeded)
		r.Request(9)
		synctest.Wait()
		wantErr(t, second(m.Offer(ctx, 2, 0, nil)), context.DeadlineExceeded)
		wantErr(t, m.Submit(ctx, 3), context.DeadlineExceeded)
		m.Close()
		r.want(t, upTo(1), nil)
	})
}

type panicsOnSubscribe struct{ *recorder }

func (panicsOnSubscribe) OnSubscribe(flow.Subscription) { panic(errBoom) }

func TestAPanicInOnSubscribeEndsTheSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, r := multicast(0), new(recorder)
		m.Subscribe(panicsOnSubscribe{r})
		r.want(t, nil, errBoom)
		want(t, "Subscribers", m.Stats().Subscribers, 0)
	})
}
