package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// reader is an open named reader. A journal has the one partition 0.
type reader struct {
	j     *Journal
	place *place

	fetching sync.Mutex // guards cursor
	cursor   cursor
}

// usable needs Journal.mu.
func (r *reader) usable() error {
	if r.j.closed || r.place.reader != r {
		return weir.ErrClosed
	}
	return nil
}

func (r *reader) Wait(ctx context.Context) (bytes int, _ error) {
	seg, offset, _, err := r.await(ctx)
	if err != nil {
		return 0, err
	}
	r.fetching.Lock()
	defer r.fetching.Unlock()
	return r.cursor.peek(seg, offset), nil
}

// await waits for a message to fetch, and says where it is.
func (r *reader) await(ctx context.Context) (segment, uint64, weir.Lease, error) {
	j, p := r.j, r.place
	j.mu.Lock()
	defer j.mu.Unlock()
	for {
		if err := cmp.Or(r.usable(), context.Cause(ctx)); err != nil {
			return segment{}, 0, weir.Lease{}, err
		}
		p.passGone(j.head.First, j.lost)
		if p.fetched < j.head.Synced.Offset {
			return j.segmentAt(p.fetched), p.fetched, p.lease(), nil
		}
		await.Unlocked(ctx, &j.mu, j.changed.Next())
	}
}

// Wait returns once the message at offset has been stored.
func (j *Journal) Wait(ctx context.Context, offset uint64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for ; offset >= j.head.Synced.Offset; await.Unlocked(ctx, &j.mu, j.changed.Next()) {
		if j.closed {
			return weir.ErrClosed
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (r *reader) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	for {
		seg, offset, lease, err := r.await(ctx)
		if err != nil {
			return weir.Run{}, err
		}
		r.fetching.Lock()
		msgs, err := r.cursor.read(seg, offset, limit)
		r.fetching.Unlock()
		if err != nil && !errors.Is(err, errEvicted) {
			return weir.Run{}, err
		}

		r.j.mu.Lock()
		current := err == nil && lease.Held() && r.place.fetched == offset
		if current {
			r.place.fetched += uint64(len(msgs))
			if mark := &r.place.mark; offset < mark.reach() && mark.doneBeyond() > 0 {
				msgs = slices.DeleteFunc(msgs, func(m weir.Message) bool { return mark.done(m.Offset) })
			}
		}
		r.j.mu.Unlock()
		if current {
			return weir.Run{Lease: lease, Messages: msgs}, nil
		}
	}
}

func (r *reader) Commit(_ context.Context, progress weir.Progress) error {
	j, p := r.j, r.place
	p.saving.Lock()
	defer p.saving.Unlock()

	j.mu.Lock()
	err := r.usable()
	stale := !progress.Lease.Held() || progress.Next < p.mark.Next
	if err == nil && !stale && progress.Next > p.fetched {
		err = fmt.Errorf("cannot commit up to offset %d: only what is before %d was fetched", progress.Next, p.fetched)
	}
	m, evicted := p.mark, slices.Clone(p.gaps)
	j.mu.Unlock()
	if err != nil || stale {
		return err
	}
	m.advance(progress, p.duplicates, evicted, j.lost)
	if err := p.cell.save(m); err != nil {
		return err
	}
	p.duplicates.ForgetBefore(progress.Next)

	j.mu.Lock()
	defer j.mu.Unlock()
	p.mark, p.hold, p.fetched = m, m.Next, max(p.fetched, m.Next)
	p.gaps = slices.DeleteFunc(p.gaps, func(g gap) bool { return g.to <= m.Next })
	j.wake.Send() // An append may be waiting for this room.
	return nil
}

func (r *reader) SeekOffset(_ context.Context, partition int32, offset uint64) error {
	j, p := r.j, r.place
	p.saving.Lock()
	defer p.saving.Unlock()

	j.mu.Lock()
	first, end := j.head.First, j.head.Synced.Offset
	err := r.usable()
	if err == nil && (partition != 0 || offset < first || offset > end) {
		err = fmt.Errorf("cannot seek to offset %d of partition %d: the journal has offsets %d to %d of partition 0", offset, partition, first, end)
	}
	if err != nil {
		j.mu.Unlock()
		return err
	}
	p.hold = min(p.hold, offset)
	m := p.mark
	m.seek(offset, first, j.lost)
	j.mu.Unlock()

	err = p.cell.save(m)

	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		return err // The lower hold stays, since the new mark may have reached the disk.
	}
	p.mark = m
	p.restart()
	j.changed.Raise()
	j.wake.Send()
	return nil
}

func (r *reader) SeekTime(ctx context.Context, t time.Time) error {
	offset, err := r.j.OffsetAt(t)
	if err != nil {
		return err
	}
	return r.SeekOffset(ctx, 0, offset)
}

func (r *reader) Close() error {
	j, p := r.j, r.place
	p.saving.Lock()
	defer p.saving.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	if p.reader == r {
		p.reader = nil
		p.restart()
		j.changed.Raise()
	}
	return nil
}
