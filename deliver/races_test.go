package deliver_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

func TestLettersBeforeOneThatFailsAreNotStoredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		var given []uint64
		start(t, src, dst, deliver.Config{DeadLetters: deliver.DeadLetterFunc(func(_ context.Context, l deliver.DeadLetter) error {
			if given = append(given, l.Message.Offset); len(given) == 2 {
				return errServer
			}
			return nil
		})})
		src.feedKeys("aaa")
		dst.expect(t, 0, 1, 2) <- weir.Outcomes{weir.Reject(nil), weir.Reject(nil), weir.Reject(nil)}
		time.Sleep(time.Second)
		equal(t, "letters given, and position", fmt.Sprint(given, src.position()), "[0 1 1 2] 3")
	})
}

func TestAtMostOnceAccountsForALetterThatAStopCutsShort(t *testing.T) {
	for mended, want := range map[bool]deliver.Counts{true: {Dead: 1}, false: {Lost: 1}} {
		synctest.Test(t, func(t *testing.T) {
			src, dead := newSource(), &letters{gate: make(chan struct{})}
			d, stop := start(t, src, &recorder{judge: failKeys("x", weir.Reject(nil))}, deliver.Config{AtMostOnce: true, DeadLetters: dead, Grace: 1})
			src.feedKeys("x")
			time.Sleep(time.Second)
			if mended {
				time.AfterFunc(time.Millisecond, func() { close(dead.gate) })
			}
			equal(t, "Run failed", stop() != nil, !mended)
			equal(t, "counts", d.Stats().Counts, want)
		})
	}
}

func TestAtMostOnceWritesWhatItCommittedBeforeAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		start(t, src, dst, deliver.Config{AtMostOnce: true, Batch: weir.Size{Count: 1}})
		src.feed(2, 1, weir.Lease{})
		first := dst.expect(t, 0)
		src.feed(1, 1, weir.Lease{Furthest: 2})
		synctest.Wait()
		equal(t, "writes begun meanwhile", len(dst), 0)
		first <- nil
		dst.expect(t, 1) <- nil
	})
}

// A watchedSource calls a function before each commit.
type watchedSource struct {
	weir.Source
	before func(weir.Progress)
}

func (s watchedSource) Commit(ctx context.Context, progress weir.Progress) error {
	s.before(progress)
	return s.Source.Commit(ctx, progress)
}

func TestAReportOfDuplicatesDoesNotTakeBackACommitInAdvance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		start(t, watchedSource{src, func(p weir.Progress) { time.Sleep(time.Duration(1+len(p.Duplicates)) * time.Second) }}, dst, deliver.Config{AtMostOnce: true})
		src.feedKeys("a")
		src.feedKeys("a")
		dst.expect(t, 0) <- weir.ErrDuplicate
		dst.expect(t, 1) <- nil
		time.Sleep(time.Minute)
		equal(t, "position and duplicates", fmt.Sprint(src.position(), src.duplicateCount()), "2 1")
	})
}

func TestAReplayThatVoidsTheCommitOfParkedDuplicatesCountsThemOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, cfg := must(journal.Open(t.TempDir(), journal.Config{})), keyed(t)
		defer log.Close()
		var msgs []weir.Message
		for range 100 {
			msgs = append(msgs, weir.Message{Key: []byte("c"), EventID: "e"})
		}
		must(log.Append(t.Context(), weir.BatchOf(msgs...)))
		reader, dst, replayed := must(log.Reader("r")), &recorder{judge: failKeys("c", errServer)}, false
		d, _ := start(t, watchedSource{reader, func(p weir.Progress) {
			if p.Next > 0 && !replayed {
				replayed = reader.SeekOffset(t.Context(), 0, 0) == nil
				time.Sleep(time.Nanosecond)
			}
		}}, deliver.Handler(func(ctx context.Context, m weir.Message) error { return dst.Write(ctx, []weir.Message{m}) }), cfg)
		for range 10 {
			time.Sleep(time.Second)
			must(log.Append(t.Context(), weir.BatchOf(weir.Message{Key: []byte("a")})))
		}
		equal(t, "parked, twice over", d.Stats().Parked.Count, 200)
		dst.set(failKeys("c", weir.ErrDuplicate))
		time.Sleep(time.Minute)
		equal(t, "replayed, and duplicates", fmt.Sprint(replayed, log.Stats().Readers["r"].Duplicates+d.Stats().ParkedDuplicates), "true 100")
	})
}

// slowLetters keeps the store job busy for a second with each letter.
var slowLetters = deliver.DeadLetterFunc(func(context.Context, deliver.DeadLetter) error {
	time.Sleep(time.Second)
	return nil
})

func TestAKeyThatIsHeldAgainJustAfterItsReleaseStaysHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys(alphabet+"x", weir.Reject(nil))}, keyed(t)
		cfg.HoldKeys, cfg.DeadLetters = true, slowLetters
		d, stop := start(t, src, dst, cfg)
		src.feedKeys(alphabet)
		time.Sleep(time.Minute)
		src.feedKeys("x")
		time.Sleep(100 * time.Millisecond)
		d.Release(d.Held()...)
		src.feedKeys(alphabet)
		time.Sleep(time.Minute)
		equal(t, "Run's error", stop(), nil)
		d, _ = start(t, src, dst, cfg)
		equal(t, "held", len(d.Held()), len(alphabet)+1)
	})
}

func TestWhatArrivesAsAParkedKeyBecomesHeldIsParkedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, cfg := newSource(), keyed(t)
		cfg.HoldKeys, cfg.DeadLetters = true, slowLetters
		parkKey(t, src, cfg, 1)
		d, _ := start(t, src, &recorder{judge: failKeys("c", weir.Reject(nil))}, cfg)
		time.Sleep(100 * time.Millisecond)
		src.feedKeys("c")
		time.Sleep(time.Minute)
		equal(t, "in the window, and parked", fmt.Sprint(d.Stats().InFlight.Count, d.Stats().Parked.Count), "0 1")
	})
}
