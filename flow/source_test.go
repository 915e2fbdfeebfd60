package flow_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/queue"
)

// A memorySource has messages at the offsets below length, and then returns end.
type memorySource struct {
	length, next uint64
	end          error
	lease        func(offset uint64) weir.Lease
	onCommit     func(weir.Progress) error

	mu      sync.Mutex
	commits []uint64
}

func (s *memorySource) Fetch(_ context.Context, limit weir.Size) (run weir.Run, err error) {
	if s.next == s.length {
		return run, s.end
	}
	if s.lease != nil {
		run.Lease = s.lease(s.next)
	}
	for ; s.next < s.length && len(run.Messages) < limit.Count; s.next++ {
		run.Messages = append(run.Messages, weir.Message{Offset: s.next, Body: fmt.Append(nil, "event ", s.next)})
	}
	return run, nil
}

func (s *memorySource) Commit(_ context.Context, p weir.Progress) error {
	if s.onCommit != nil {
		if err := s.onCommit(p); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commits = append(s.commits, p.Next)
	return nil
}

var inTwos = weir.Size{Count: 2, Bytes: 1 << 20}

func done(t *testing.T, deliveries ...flow.Delivery) {
	t.Helper()
	for _, d := range deliveries {
		wantErr(t, d.Done(t.Context()), nil)
	}
}

func TestCommitsStopAtTheFirstGap(t *testing.T) {
	src := &memorySource{length: 8, end: io.EOF}
	d := must(flow.Collect(t.Context(), flow.FromSource(src, inTwos)))
	done(t, d[1], d[3])
	wantItems(t, src.commits, nil)
	done(t, d[0], d[0], d[1])
	wantItems(t, src.commits, []uint64{4})
	done(t, d[2])
	wantItems(t, src.commits, []uint64{4, 8})
}

func TestASecondSubscriptionCannotCommitPastTheFirst(t *testing.T) {
	src := &memorySource{length: 6, end: io.EOF}
	runs := flow.FromSource(src, inTwos)
	first := must(flow.Collect(t.Context(), flow.Take(runs, 1)))
	done(t, must(flow.Collect(t.Context(), runs))...)
	wantItems(t, src.commits, nil)
	done(t, first...)
	wantItems(t, src.commits, []uint64{6})
}

func TestAFailedCommitCanBeRepeated(t *testing.T) {
	src := &memorySource{length: 2, end: io.EOF, onCommit: func(weir.Progress) error { return errBoom }}
	d := must(flow.Collect(t.Context(), flow.FromSource(src, inTwos)))[0]
	wantErr(t, d.Done(t.Context()), errBoom)
	src.onCommit = nil
	done(t, d)
	wantItems(t, src.commits, []uint64{2})
}

func TestLeasesAreCommittedApart(t *testing.T) {
	revoked := make(chan struct{})
	close(revoked)
	leases := []weir.Lease{{Revoked: revoked}, {Partition: 1}, {}}
	src := &memorySource{length: 6, end: io.EOF, lease: func(offset uint64) weir.Lease { return leases[offset/2] }}
	var written []uint64
	wantErr(t, flow.ToSink(t.Context(), flow.FromSource(src, inTwos), weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		written = append(written, msgs[0].Offset)
		return nil
	})), nil)
	wantItems(t, written, []uint64{2, 4})
	wantItems(t, src.commits, []uint64{4, 6})
}

func TestToSinkCommitsOnlyWhatWasWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := map[uint64]bool{}
		src := &memorySource{length: 200, end: io.EOF, onCommit: func(p weir.Progress) error {
			for offset := range p.Next {
				if !written[offset] {
					return fmt.Errorf("offset %d was committed before it was written", offset)
				}
			}
			return nil
		}}
		shuffled := flow.ParallelMap(flow.FromSource(src, inTwos), flow.ParallelConfig{Workers: 8, Unordered: true},
			func(_ context.Context, d flow.Delivery) (flow.Delivery, error) {
				time.Sleep(time.Duration(d.Messages[0].Offset*7%11) * time.Second)
				return d, nil
			})
		wantErr(t, flow.ToSink(t.Context(), shuffled, weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			if msgs[0].Offset == 150 {
				return errBoom
			}
			for _, m := range msgs {
				written[m.Offset] = true
			}
			return nil
		})), errBoom)
		if len(src.commits) == 0 || !slices.IsSorted(src.commits) {
			t.Errorf("commits are %v", src.commits)
		}
	})
}

func TestADeliveryThatIsNeverDoneLeaksNothing(t *testing.T) {
	const runs = 200_000
	src := &memorySource{length: runs, end: io.EOF}
	runsOfOne := flow.FromSource(src, weir.Size{Count: 1, Bytes: 1})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	wantErr(t, flow.ForEach(t.Context(), runsOfOne, func(ctx context.Context, d flow.Delivery) error {
		if d.Messages[0].Offset == 0 {
			return nil
		}
		return d.Done(ctx)
	}), nil)
	if grown := heap() - before; grown > runs*8 {
		t.Errorf("the heap grew by %d bytes over %d runs", grown, runs)
	}
	runtime.KeepAlive(runsOfOne)
	wantItems(t, src.commits, nil)
}

func TestAWrappedEOFIsAnError(t *testing.T) {
	_, err := flow.Collect(t.Context(), flow.FromSource(&memorySource{end: fmt.Errorf("read: %w", io.EOF)}, inTwos))
	wantErr(t, err, io.EOF)
}

func messages(p numbers) flow.Publisher[weir.Message] {
	return flow.Map(p, func(context.Context, int64) (weir.Message, error) { return weir.Message{Body: []byte("four")}, nil })
}

func TestToSource(t *testing.T) {
	for _, end := range []error{nil, errBoom} {
		synctest.Test(t, func(t *testing.T) {
			src := must(flow.ToSource(messages(countThen(6, end)), queue.Config[weir.Message]{}))
			defer src.Close()
			synctest.Wait()
			ids := map[weir.ID]bool{}
			var lasts []uint64
			for _, limit := range []weir.Size{{Count: 2, Bytes: 100}, {Count: 100, Bytes: 13}, {Count: 100, Bytes: 1}} {
				msgs := must(src.Fetch(t.Context(), limit)).Messages
				lasts = append(lasts, msgs[len(msgs)-1].Offset)
				for _, m := range msgs {
					ids[m.ID] = true
				}
			}
			wantItems(t, lasts, []uint64{1, 4, 5})
			if len(ids) != 6 || ids[weir.ID{}] {
				t.Errorf("the IDs are %v", ids)
			}
			_, err := src.Fetch(t.Context(), inTwos)
			wantErr(t, err, cmp.Or(end, io.EOF))
		})
	}
}

func TestClosingASourceEndsAWaitingFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := must(flow.ToSource(messages(never()), queue.Config[weir.Message]{}))
		time.AfterFunc(time.Second, func() { src.Close() })
		_, err := src.Fetch(t.Context(), inTwos)
		wantErr(t, err, weir.ErrClosed)
	})
}

// Any other error from a source invites another Fetch, and a failed stream never recovers.
func TestASourceWhoseStreamFailedIsClosed(t *testing.T) {
	src := must(flow.ToSource(messages(countThen(0, errBoom)), queue.Config[weir.Message]{}))
	defer src.Close()
	_, err := src.Fetch(t.Context(), inTwos)
	wantErr(t, err, errBoom)
	wantErr(t, err, weir.ErrClosed)
}
