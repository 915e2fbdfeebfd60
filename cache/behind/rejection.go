package behind

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/deliver"
)

const (
	// maxRejections is the bytes of them that are kept on disk. Beyond it, flushes wait.
	maxRejections = 1 << 30
	maxCause      = 4 << 10
)

// A Rejection is a write that had returned, and that the database would not take.
// Its key went back to the write before it.
type Rejection[K comparable, V any] struct {
	cache.Write[K, V]
	// Encoded is the value as it is stored. If Codec cannot decode it, Value is unset.
	Encoded []byte
	Cause   string
	Time    time.Time

	next uint64 // The offset after its own.
}

// Rejections returns those that have not been dismissed, oldest first. A crash
// can make one appear twice.
func (s *Store[K, V]) Rejections() iter.Seq2[Rejection[K, V], error] {
	return func(yield func(Rejection[K, V], error) bool) {
		for m, err := range s.rejections.Messages(startOf(s.rejections)) {
			var r record[K]
			if err == nil {
				r, err = s.coder.parse(m)
			}
			if err != nil {
				yield(Rejection[K, V]{}, explain(fmt.Errorf("read the rejections: %w", err)))
				return
			}
			if !yield(s.rejection(r, deliver.Unpack(m).Error, m.Time, m.Offset), nil) {
				return
			}
		}
	}
}

// Dismiss forgets a rejection, and all before it.
func (s *Store[K, V]) Dismiss(ctx context.Context, r Rejection[K, V]) error {
	s.dismissing.Lock()
	defer s.dismissing.Unlock()
	return s.undismissed.SeekOffset(ctx, 0, max(r.next, startOf(s.rejections)))
}

func (s *Store[K, V]) rejection(r record[K], cause string, at time.Time, offset uint64) Rejection[K, V] {
	w, err := s.coder.decode(r)
	if err != nil {
		w = cache.Write[K, V]{Key: r.key}
	}
	return Rejection[K, V]{Write: w, Encoded: slices.Clone(r.body[headerSize:]), Cause: cause, Time: at, next: offset + 1}
}

// reject keeps a ticket's write as a rejection, and only then lets go of it. After
// a crash at any step before the last, the write is tried again.
func (s *Store[K, V]) reject(ctx context.Context, letter deliver.DeadLetter) error {
	ticket := letter.Message.Offset
	w, hidden := s.backlog.lastTried(ticket)
	if !hidden {
		letter.Message = weir.Message{Time: time.Now(), Key: w.name, Body: w.body}
		letter.Error = letter.Error[:min(len(letter.Error), maxCause)]
		receipt, err := s.rejections.Append(ctx, weir.BatchOf(letter.Pack()))
		if err != nil {
			return err
		}
		s.backlog.hide(ticket)
		// The deadline of ctx is one for an append.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.cfg.Timeout)
		defer cancel()
		s.cfg.Rejected(ctx, s.rejection(w.record, letter.Error, letter.Message.Time, receipt.Offset))
	}
	if err := s.log.submit([]record[K]{w.about(kindRejected, w.offset, nil)}, 0); err != nil {
		return err
	}
	s.backlog.rejected(ticket)
	return nil
}
