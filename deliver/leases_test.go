package deliver_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// A hookedSource has the test do its commits.
type hookedSource struct {
	*source
	commit func(weir.Progress) error
}

func (s hookedSource) Commit(_ context.Context, progress weir.Progress) error {
	return s.commit(progress)
}

func TestAtMostOnceWritesNothingWhoseCommitMayHaveBeenIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, revoked := newSource(), &recorder{}, make(chan struct{})
		src.feed(2, 1, weir.Lease{Revoked: revoked})
		start(t, hookedSource{src, func(weir.Progress) error { close(revoked); return nil }}, dst, deliver.Config{AtMostOnce: true})
		time.Sleep(time.Second)
		equal(t, "written", dst.count(t), 0)
	})
}

func TestAtMostOnceNeverCommitsBackwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := newSource()
		src.feedKeys("a")
		start(t, src, &recorder{judge: failKeys("a", weir.ErrDuplicate)}, deliver.Config{AtMostOnce: true})
		time.Sleep(time.Second)
		equal(t, "position", src.position(), 1)
	})
}

func TestAFailingCommitEndsWithItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, revoked := newSource(), make(chan struct{})
		src.feed(2, 1, weir.Lease{Revoked: revoked})
		d, _ := start(t, hookedSource{src, func(weir.Progress) error { return errServer }}, discard, deliver.Config{})
		time.Sleep(time.Second)
		close(revoked)
		time.Sleep(time.Minute)
		equal(t, "state and window", fmt.Sprint(d.Stats().State, d.Stats().InFlight), "ok{0 0}")
	})
}

func TestWhatCouldNotBeCommittedStaysInFlight(t *testing.T) {
	src := newSource()
	src.feedKeys("ab")
	d := must(deliver.Open(hookedSource{src, func(weir.Progress) error { return weir.ErrClosed }}, discard, deliver.Config{}))
	equal(t, "stopped as closed", errors.Is(d.Run(t.Context()), weir.ErrClosed), true)
	equal(t, "in flight", d.Stats().InFlight.Count, 2)
	equal(t, "a second Run", fmt.Sprint(d.Run(t.Context())), "deliver: Run was called twice")
}

func TestOnlyALessorIsCommittedToConcurrently(t *testing.T) {
	for want, lessor := range map[int64]weir.Lessor{1: nil, 3: &sharedSource{}} {
		synctest.Test(t, func(t *testing.T) {
			var committing atomic.Int64
			src, resume := newSource(), make(chan struct{})
			start(t, hookedSource{src, func(weir.Progress) error {
				committing.Add(1)
				defer committing.Add(-1)
				<-resume
				return nil
			}}, discard, deliver.Config{})
			defer close(resume)
			for partition := range int32(4) {
				src.feed(1, 1, weir.Lease{Partition: partition, Lessor: lessor})
				time.Sleep(time.Second)
			}
			resume <- struct{}{}
			time.Sleep(time.Second)
			equal(t, "commits at once", committing.Load(), want)
		})
	}
}

func TestARevocationTouchesOnlyItsOwnLease(t *testing.T) {
	for _, partition := range []int32{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, revoked := newSource(), make(sink, 2), make(chan struct{})
			d, _ := start(t, src, dst, deliver.Config{})
			src.feed(1, 1, weir.Lease{Revoked: revoked})
			dst.expect(t, 0)
			src.feed(1, 1, weir.Lease{Partition: partition})
			answer := dst.expect(t, 1)
			close(revoked)
			synctest.Wait()
			answer <- nil
			synctest.Wait()
			equal(t, "position and retries", fmt.Sprint(src.position(), d.Stats().Retries), "2 0")
		})
	}
}

func TestALessorIsGivenTheWindowUnlessParkingMakesRoom(t *testing.T) {
	for parkDir, want := range map[string]int{"": 30, t.TempDir(): 0} {
		synctest.Test(t, func(t *testing.T) {
			src := &sharedSource{source: newSource()}
			_, stop := start(t, src, discard, deliver.Config{Order: deliver.ByKey, Window: smallWindow.Window, ParkDir: parkDir})
			for range 2 {
				src.feedKeys("a")
				synctest.Wait()
			}
			equal(t, "Run's error", stop(), nil)
			equal(t, "windows", src.windows, []int{want})
			equal(t, "committed at the stop, before that was due", src.position(), 2)
		})
	}
}

func TestAWriteCutOffByARevocationIsNoFailureOfTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, revoked := newSource(), make(sink, 1), make(chan struct{})
		d, _ := start(t, src, dst, deliver.Config{Concurrency: 1})
		src.feed(1, 1, weir.Lease{})
		first := dst.expect(t, 0)
		src.feed(1, 1, weir.Lease{Partition: 1, Revoked: revoked})
		src.feed(1, 1, weir.Lease{Partition: 2})
		synctest.Wait()
		first <- nil
		dst.expect(t, 1, 2)
		close(revoked)
		dst.expect(t, 2) <- nil
		equal(t, "retries", d.Stats().Retries, 0)
	})
}
