package wire

import (
	"context"
	"iter"
	"math/rand/v2"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/journal"
)

// Follow returns a journal's messages from an offset on, or from the oldest kept,
// until ctx ends. It suits [ServerConfig.Subscribe]. If the journal drops later
// messages before they are reached, it fails with [ErrGap].
func Follow(ctx context.Context, j *journal.Journal, from uint64) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		for next, begun := from, false; ; {
			if first := j.Stats().First; first > next && begun {
				yield(weir.Message{}, gap(next, first))
				return
			} else if first > next {
				next = first
			}
			if err := j.Wait(ctx, next); err != nil {
				yield(weir.Message{}, err)
				return
			}
			for m, err := range fewAtOnce(j.Messages(next)) {
				if err == nil && begun && m.Offset != next {
					m, err = weir.Message{}, gap(next, m.Offset)
				}
				if !yield(m, err) || err != nil {
					return
				}
				next, begun = m.Offset+1, true
			}
		}
	}
}

// reading bounds how many followers load messages at once. A server can charge for a
// large one only once it is loaded, and its subscribers often reach it together. These
// are mutexes because a semaphore would make them take turns message by message.
var reading [4]sync.Mutex

func fewAtOnce(messages iter.Seq2[weir.Message, error]) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		turn := &reading[rand.N(len(reading))]
		turn.Lock()
		for m, err := range messages {
			turn.Unlock()
			if !yield(m, err) {
				return
			}
			turn.Lock()
		}
		turn.Unlock()
	}
}
