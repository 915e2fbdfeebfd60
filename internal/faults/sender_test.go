//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/internal/faults/check"
)

const keysEach = 8

// A record is what a stream's senders know.
type record struct {
	mu     sync.Mutex
	events []check.Event
	acked  int
	// bad counts the lines that were sent to be rejected at intake.
	bad int
}

// sending notes a batch that is about to be sent. The result notes its acknowledgement.
func (r *record) sending(b batch) (acked func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := len(r.events)
	r.events = append(r.events, b.events...)
	if b.badLine {
		r.bad++
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.acked += len(b.events)
		for i := range b.events {
			r.events[first+i].Acked = time.Now()
		}
	}
}

func (r *record) totals() (acked, sent int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.acked, len(r.events)
}

// A batch is one request, which is repeated unchanged until it is acknowledged.
type batch struct {
	sender  string
	number  uint64
	events  []check.Event
	badLine bool
}

// An intake is a way to send a batch. It is used by one sender.
type intake func(batch) error

// errWrongAnswer marks an answer that no fault excuses.
var errWrongAnswer = errors.New("a wrong answer")

// A sender has one request outstanding at a time, and keys of its own.
type sender struct {
	name   string
	send   intake
	record *record
	random *rand.Rand
	// repeats has it send ids again, and badLines has it send lines that are not events.
	repeats, badLines bool

	// surge is how many large batches it is to send next, with no pause.
	surge atomic.Int32

	made     int
	ordinary []check.Event
}

// run sends until ctx ends, and then until its last batch is acknowledged or abort ends.
func (s *sender) run(ctx, abort context.Context) error {
	const meanBatch, largeBatch = 8, 500
	for number := uint64(0); ctx.Err() == nil; number++ {
		b := batch{sender: s.name, number: number, badLine: s.badLines && s.random.IntN(50) == 0}
		size, pause := 1+s.random.IntN(2*meanBatch-1), s.random.Float64()*2*meanBatch / *rate
		if s.surge.Load() > 0 {
			s.surge.Add(-1)
			size, pause = largeBatch, 0
		}
		for range size {
			b.events = append(b.events, s.next())
		}
		acked := s.record.sending(b)
		for err := s.send(b); err != nil; err = s.send(b) {
			if errors.Is(err, errWrongAnswer) || abort.Err() != nil {
				return fmt.Errorf("batch %d of %s: %w", number, s.name, err)
			}
			time.Sleep(100 * time.Millisecond)
		}
		acked()
		sleep(ctx, time.Duration(pause*float64(time.Second)))
	}
	return nil
}

func (s *sender) next() check.Event {
	s.made++
	e := check.Event{ID: fmt.Sprint(s.name, "-", s.made), Sender: s.name, Key: fmt.Sprint(s.name, "/", s.random.IntN(keysEach))}
	text := s.text()
	switch draw := s.random.IntN(400); {
	case draw == 0:
		e.Kind, text = check.Poison, "poison"
	case s.repeats && draw < 100 && len(s.ordinary) > 0:
		e = s.ordinary[len(s.ordinary)-1-s.random.IntN(min(len(s.ordinary), 500))]
		e.Kind = check.Repeat
		if draw < 5 {
			e.Kind, text = check.Variant, fmt.Sprint("variant ", s.made)
		}
	}
	e.Sent = time.Now()
	if e.Kind != check.Repeat {
		e.Body = fmt.Sprintf(`{"id":%q,"key":%q,"text":"%s"}`, e.ID, e.Key, text)
	}
	if s.repeats && e.Kind == check.Ordinary {
		s.ordinary = append(s.ordinary, e)
	}
	return e
}

// text is the inside of a JSON string, mostly short, that careless quoting would alter.
func (s *sender) text() string {
	words := []string{"weir", " ", "é", "水", "🌊", `\"`, `\\`, `\n`, `\u00e9`, "'", "%s", "<&>", "$1", "?"}
	var text strings.Builder
	for range s.random.IntN(100) {
		text.WriteString(words[s.random.IntN(len(words))])
	}
	if s.random.IntN(1000) == 0 {
		return strings.Repeat(text.String(), 500)
	}
	return text.String()
}

func (b batch) bodies() []string {
	bodies := make([]string, len(b.events))
	for i, e := range b.events {
		bodies[i] = e.Body
	}
	if b.badLine {
		bodies = slices.Insert(bodies, len(bodies)/2, `"not an object"`)
	}
	return bodies
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
