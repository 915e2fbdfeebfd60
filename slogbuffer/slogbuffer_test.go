package slogbuffer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/slogtest"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/slogbuffer"
)

var errDown = errors.New("the sink is down")

// A store is a sink whose answers a test can choose.
type store struct {
	mu      sync.Mutex
	answer  func(ctx context.Context, msgs []weir.Message) error
	tried   []weir.Message
	written []weir.Message
}

func (s *store) Write(ctx context.Context, msgs []weir.Message) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tried = append(s.tried, msgs...)
	if s.answer != nil {
		err = s.answer(ctx, msgs)
	}
	if err == nil {
		s.written = append(s.written, msgs...)
	}
	return err
}

func (s *store) answerWith(answer func(context.Context, []weir.Message) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func down(context.Context, []weir.Message) error { return errDown }

type entry struct {
	Msg        string
	N, Dropped int
}

func (s *store) entries() (entries []entry) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.written {
		entries = append(entries, Decode[entry](strings.NewReplacer(`"msg"`, `"Msg"`, `"dropped"`, `"Dropped"`).Replace(string(m.Body)))...)
	}
	return entries
}

// timeline runs a test in virtual time, with a handler that is closed at its end.
func timeline(t *testing.T, cfg slogbuffer.Config, test func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store)) {
	synctest.Test(t, func(t *testing.T) {
		sink := new(store)
		h := Must(slogbuffer.New(sink, cfg))
		defer h.Close()
		test(t, slog.New(h), h, sink)
	})
}

func TestSlogtest(t *testing.T) {
	var (
		sink *store
		h    *slogbuffer.Handler
	)
	slogtest.Run(t, func(*testing.T) slog.Handler {
		sink = new(store)
		h = Must(slogbuffer.New(sink, slogbuffer.Config{}))
		return h
	}, func(t *testing.T) (record map[string]any) {
		Equal(t, "error", h.Close(), nil)
		Equal(t, "error", json.Unmarshal(sink.written[0].Body, &record), nil)
		return record
	})
}

func TestFlushesByTimeBySizeAndOnClose(t *testing.T) {
	timeline(t, slogbuffer.Config{}, func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store) {
		log.Debug("below the level")
		log.Info("first")
		time.Sleep(time.Second - 1)
		Equal(t, "before a second", len(sink.entries()), 0)
		time.Sleep(time.Nanosecond)
		Equal(t, "after it", len(sink.entries()), 1)

		for range 501 {
			log.Info("more")
		}
		Equal(t, "at once", len(sink.entries()), 501)
		closing := time.Now()
		Equal(t, "error", h.Close(), nil)
		Equal(t, "on Close", len(sink.entries()), 502)
		Equal(t, "time to close", time.Since(closing), 0)
		Equal(t, "too late", errors.Is(h.Handle(t.Context(), slog.Record{}), weir.ErrClosed), true)
	})
}

func TestDropsTheOldestAndSaysHowMany(t *testing.T) {
	for name, c := range map[string]struct {
		padding, logged, least, most int
	}{
		"by count": {0, 20_000, 10_000, 11_503},
		"by bytes": {100_000, 200, 83, 83 + 32},
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, slogbuffer.Config{}, func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store) {
				sink.answerWith(down)
				for n := range c.logged {
					log.Info("record", "N", n, "padding", strings.Repeat("x", c.padding))
					synctest.Wait()
				}
				time.Sleep(time.Minute)
				stats := h.Stats()
				if held := int(stats.Waiting); held < c.least || held > c.most || !errors.Is(stats.Cause, errDown) {
					t.Fatalf("%+v", stats)
				}
				sink.answerWith(nil)
				Equal(t, "error", h.Close(), nil)

				var kept []int
				told := 0
				for _, e := range sink.entries() {
					told += e.Dropped
					if e.Msg == "record" {
						kept = append(kept, e.N)
					}
				}
				Equal(t, "in order", slices.IsSorted(kept), true)
				Equal(t, "the first, whose batch failed", kept[0], 0)
				Equal(t, "the newest", kept[len(kept)-c.least], c.logged-c.least)
				Equal(t, "drops told of", told, c.logged-len(kept))
				Equal(t, "drops counted", h.Stats().Dropped, uint64(told))
			})
		})
	}
}

func TestRetriesKeepTheirIDsAndTheirValues(t *testing.T) {
	timeline(t, slogbuffer.Config{}, func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store) {
		sink.answerWith(down)
		value := new(1)
		log.Info("a", "N", value)
		*value = 2
		log.With("N", value).Info("b")
		*value = 3
		time.Sleep(time.Minute)
		sink.answerWith(nil)
		Equal(t, "error", h.Close(), nil)
		Equal(t, "records", sink.entries(), []entry{{Msg: "a", N: 1}, {Msg: "b", N: 2}})

		bodies := map[weir.ID]string{}
		for _, m := range sink.tried {
			bodies[m.ID] = string(m.Body)
		}
		Equal(t, "IDs", bodies, map[weir.ID]string{sink.written[0].ID: string(sink.written[0].Body), sink.written[1].ID: string(sink.written[1].Body)})
		Equal(t, "different IDs", len(bodies), 2)
	})
}

func TestABadRecordCostsOnlyItself(t *testing.T) {
	timeline(t, slogbuffer.Config{}, func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store) {
		sink.answerWith(func(_ context.Context, msgs []weir.Message) error {
			if slices.ContainsFunc(msgs, func(m weir.Message) bool { return strings.Contains(string(m.Body), "poison") }) {
				return weir.Reject(errors.New("no such column"))
			}
			return nil
		})
		for range 200 {
			log.Info("poison")
		}
		log.Info(strings.Repeat("x", 1<<20))
		log.Info("good")
		Equal(t, "error", h.Close(), nil)
		Equal(t, "records", sink.entries(), []entry{{Msg: "log records were dropped", Dropped: 1}, {Msg: "good"}})
		stats := h.Stats()
		Equal(t, "counts", [...]uint64{stats.Logged, stats.Written, stats.Dropped, stats.Rejected}, [...]uint64{203, 2, 1, 200})
		Contains(t, stats.LastRejection, "no such column")
	})
}

func TestASinkThatLogs(t *testing.T) {
	timeline(t, slogbuffer.Config{}, func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store) {
		sink.answerWith(func(ctx context.Context, _ []weir.Message) error {
			log.With("a", 1).InfoContext(ctx, "writing")
			return nil
		})
		log.Info("one")
		time.Sleep(time.Minute)
		Equal(t, "with its context", sink.entries(), []entry{{Msg: "one"}})
		Equal(t, "echoes", h.Stats().Echoes, 1)

		sink.answerWith(func(context.Context, []weir.Message) error { log.Info("writing"); return nil })
		log.Info("two")
		time.Sleep(time.Minute)
		Equal(t, "without it, one a second", len(sink.entries()), 61)
		Equal(t, "error", h.Close(), nil)
	})
}

func TestCloseGivesUpOnADeadSink(t *testing.T) {
	for name, write := range map[string]func(ctx context.Context, released <-chan struct{}) error{
		"the sink is down": func(context.Context, <-chan struct{}) error { return errDown },
		"closed":           func(context.Context, <-chan struct{}) error { return weir.ErrClosed },
		"hung":             func(ctx context.Context, _ <-chan struct{}) error { <-ctx.Done(); return ctx.Err() },
		"deaf":             func(_ context.Context, released <-chan struct{}) error { <-released; return errDown },
	} {
		synctest.Test(t, func(t *testing.T) {
			released := make(chan struct{})
			defer close(released)
			h := Must(slogbuffer.New(weir.SinkFunc(func(ctx context.Context, _ []weir.Message) error { return write(ctx, released) }), slogbuffer.Config{}))
			slog.New(h).Info("a")
			slog.New(h).Info("b")
			closing, err := time.Now(), h.Close()
			Contains(t, fmt.Sprint(err), "2 records were not written")
			if strings.Contains(name, "down") || name == "closed" {
				Contains(t, err.Error(), name)
			}
			Equal(t, name+": in time", time.Since(closing) <= 6*time.Second, true)
			Equal(t, "again", h.Close(), err)
		})
	}
}

func TestConcurrentRecordsAreAllAccountedFor(t *testing.T) {
	timeline(t, slogbuffer.Config{Buffer: weir.Size{Count: 16}}, func(t *testing.T, log *slog.Logger, h *slogbuffer.Handler, sink *store) {
		var loggers sync.WaitGroup
		for range 8 {
			loggers.Go(func() {
				for range 500 {
					log.Info("record")
					if stats := h.Stats(); stats.Waiting > stats.Logged {
						t.Errorf("%+v", stats)
					}
				}
			})
		}
		loggers.Wait()
		Equal(t, "error", h.Close(), nil)
		total := 0
		for _, e := range sink.entries() {
			total += max(e.Dropped, 1)
		}
		Equal(t, "written or told of", total, 4000)
	})
}

func TestBadConfig(t *testing.T) {
	for _, cfg := range []slogbuffer.Config{{Buffer: weir.Size{Bytes: -1}}, {Batch: weir.Size{Count: -1}}, {Interval: -1}} {
		_, err := slogbuffer.New(new(store), cfg)
		Contains(t, fmt.Sprint(err), "negative")
	}
}
