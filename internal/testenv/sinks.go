package testenv

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirflow/weir"
)

// Results spells what a sink's write returned: ok, busy, duplicate, rejected or
// outage for the batch, or one of them for each message, in brackets.
func Results(err error) string {
	if outcomes, ok := errors.AsType[weir.Outcomes](err); ok {
		var words []string
		for _, err := range outcomes {
			words = append(words, Results(err))
		}
		return fmt.Sprint(words)
	}
	switch _, busy := weir.RetryAfter(err); {
	case err == nil:
		return "ok"
	case busy:
		return "busy"
	case errors.Is(err, weir.ErrDuplicate):
		return "duplicate"
	case weir.IsRejected(err):
		return "rejected"
	default:
		return "outage"
	}
}

// Write fails the test unless a write has those [Results], and returns the text
// of its error.
func Write(t testing.TB, sink weir.Sink, msgs []weir.Message, want string) string {
	t.Helper()
	err := sink.Write(t.Context(), msgs)
	if got := Results(err); got != want {
		t.Fatalf("got %s, want %s: %v", got, want, err)
	}
	return fmt.Sprint(err)
}

// CrashUnder kills and starts the server twice, while several writers give a sink
// message 0, 1 and so on, and retry until each is taken. It returns how many were.
func (s *Server) CrashUnder(t testing.TB, sink weir.Sink, message func(n int) weir.Message) int {
	const writers, batch = 3, 25
	var next, written, failures atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	finish := func() {
		stop.Store(true)
		running.Wait()
	}
	defer finish()
	for range writers {
		running.Go(func() {
			for !stop.Load() {
				from, msgs := int(next.Add(batch))-batch, make([]weir.Message, batch)
				for i := range msgs {
					msgs[i] = message(from + i)
				}
				Eventually(t, "a batch is written", func() bool {
					err := sink.Write(t.Context(), msgs)
					if strings.Contains(Results(err), "rejected") {
						t.Errorf("a crash was blamed on a message: %v", err)
					} else if err != nil {
						failures.Add(1)
					}
					return err == nil || t.Failed()
				})
				written.Add(1)
			}
		})
	}
	awaitWrites := func() {
		goal := written.Load() + 10
		Eventually(t, "writes go through", func() bool { return written.Load() >= goal })
	}
	for range 2 {
		awaitWrites()
		before := failures.Load()
		s.Kill()
		Eventually(t, "a write fails", func() bool { return failures.Load() > before })
		Equal(t, "Start", s.Start(), nil)
	}
	awaitWrites()
	finish()
	return int(next.Load())
}

// MessageTime is the time of all [Messages].
var MessageTime = time.Date(2026, 1, 2, 3, 4, 5, 678_900_000, time.UTC)

// Messages returns consecutive messages of one log. An event is a body, after
// "id=" if it has an EventID.
func Messages(from int, events ...string) (msgs []weir.Message) {
	for i, event := range events {
		m := weir.Message{ID: weir.ID{Origin: weir.Origin{1}, Offset: uint64(from + i)}, Time: MessageTime, Body: []byte(event)}
		if id, body, ok := strings.Cut(event, "="); ok {
			m.EventID, m.Body = id, []byte(body)
		}
		msgs = append(msgs, m)
	}
	return msgs
}
