package queue_test

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

type item struct{ id, size int }

func itemSize(it item) int { return it.size }

func bytesOf(items []item) (n int) {
	for _, it := range items {
		n += it.size
	}
	return n
}

// A model is the specification of a queue, for calls that do not wait. Its
// methods leave the receiver alone, as a linearizability checker requires.
type model struct {
	cfg       *queue.Config[item]
	items     []item
	overflows int
	closed    bool
}

func (m model) fits(it item) bool {
	return len(m.items) < m.cfg.Capacity && (m.cfg.MaxBytes == 0 || bytesOf(m.items)+it.size <= m.cfg.MaxBytes)
}

func (m model) put(it item) (next model, dropped []item, err error) {
	switch {
	case m.cfg.MaxBytes > 0 && it.size > m.cfg.MaxBytes:
		return m, nil, weir.ErrTooLarge
	case m.closed:
		return m, nil, weir.ErrClosed
	case m.fits(it):
	case m.cfg.Overflow == queue.Block:
		return m, nil, queue.ErrFull
	case m.cfg.Overflow == queue.DropNewest:
		return m, []item{it}, nil
	case m.cfg.Overflow == queue.Sample:
		if m.overflows = (m.overflows + 1) % m.cfg.SampleEvery; m.overflows != 0 {
			return m, []item{it}, nil
		}
	}
	for !m.fits(it) {
		dropped, m.items = append(dropped, m.items[0]), m.items[1:]
	}
	m.items = append(slices.Clip(m.items), it)
	return m, dropped, nil
}

func (m model) take(limit queue.BatchLimit) (next model, taken []item, err error) {
	switch {
	case len(m.items) == 0 && m.closed:
		return m, nil, weir.ErrClosed
	case len(m.items) == 0:
		return m, nil, queue.ErrEmpty
	}
	n := 1
	for n < min(limit.Count, len(m.items)) && (limit.Bytes == 0 || bytesOf(m.items[:n+1]) <= limit.Bytes) {
		n++
	}
	taken, m.items = m.items[:n], m.items[n:]
	return m, taken, nil
}

// A pairing applies the same calls to a queue and to its model.
type pairing struct {
	q                    *queue.Queue[item]
	m                    model
	stats                queue.Stats
	dropped, wantDropped []item
	marks                queue.Watermarks
	high                 bool
	ids                  int
}

func newPairing(t *rapid.T) *pairing {
	p := new(pairing)
	cfg := queue.Config[item]{
		Capacity:    rapid.IntRange(1, 50).Draw(t, "capacity"),
		Overflow:    queue.Overflow(rapid.IntRange(0, 3).Draw(t, "overflow")),
		SampleEvery: rapid.IntRange(1, 4).Draw(t, "sampleEvery"),
		OnDrop:      func(it item) { p.dropped = append(p.dropped, it) },
	}
	if rapid.Bool().Draw(t, "sized") {
		cfg.Size, cfg.MaxBytes = itemSize, rapid.IntRange(0, 200).Draw(t, "maxBytes")
	}
	if cfg.Overflow == queue.Block && rapid.Bool().Draw(t, "unbounded") {
		cfg.Capacity = queue.Unbounded
	}
	q, err := queue.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	p.q, p.m = q, model{cfg: &cfg}
	return p
}

// offer puts a new item into the model.
func (p *pairing) offer(t *rapid.T) (item, error) {
	p.ids++
	it := item{id: p.ids}
	if p.m.cfg.Size != nil {
		it.size = rapid.IntRange(1, 20).Draw(t, "size")
	}
	next, dropped, err := p.m.put(it)
	p.m, p.wantDropped = next, append(p.wantDropped, dropped...)
	if err == nil {
		p.stats.Put++
	}
	p.followMarks()
	return it, err
}

func (p *pairing) Put(t *rapid.T) {
	it, want := p.offer(t)
	if err := p.q.TryPut(it); !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func (p *pairing) PutBatch(t *rapid.T) {
	var batch []item
	for range rapid.IntRange(0, 70).Draw(t, "count") {
		if it, err := p.offer(t); err == nil {
			batch = append(batch, it)
		}
	}
	if n, err := p.q.PutBatch(t.Context(), batch); n != len(batch) || err != nil && !p.m.closed {
		t.Fatalf("put %d of %d: %v", n, len(batch), err)
	}
}

func (p *pairing) Take(t *rapid.T) {
	it, err := p.q.TryTake()
	p.taken(t, queue.BatchLimit{Count: 1}, []item{it}, err)
}

func (p *pairing) TakeBatch(t *rapid.T) {
	if len(p.m.items) == 0 && !p.m.closed {
		t.Skip("it would wait")
	}
	limit := queue.BatchLimit{Count: rapid.IntRange(1, 60).Draw(t, "count")}
	if p.m.cfg.Size != nil {
		limit.Bytes = rapid.IntRange(0, 60).Draw(t, "bytes")
	}
	got, err := p.q.TakeBatch(t.Context(), make([]item, 1), limit)
	p.taken(t, limit, got[1:], err)
}

func (p *pairing) taken(t *rapid.T, limit queue.BatchLimit, got []item, err error) {
	next, want, wantErr := p.m.take(limit)
	if !errors.Is(err, wantErr) || err == nil && !slices.Equal(got, want) {
		t.Fatalf("got %v, %v, want %v, %v", got, err, want, wantErr)
	}
	p.m = next
	p.stats.Taken += uint64(len(want))
}

func (p *pairing) SetWatermarks(t *rapid.T) {
	p.marks.Low = rapid.IntRange(0, 30).Draw(t, "low")
	p.marks.High = p.marks.Low + rapid.IntRange(1, 30).Draw(t, "gap")
	if err := p.q.SetWatermarks(p.marks); err != nil {
		t.Fatal(err)
	}
}

func (p *pairing) Close(t *rapid.T) {
	if p.ids < 200 {
		t.Skip("too early to be interesting")
	}
	p.q.Close()
	p.m.closed = true
}

func (p *pairing) followMarks() {
	switch level := cmp.Or(bytesOf(p.m.items), len(p.m.items)); {
	case p.m.closed || p.marks.High == 0 || level <= p.marks.Low:
		p.high = false
	case level >= p.marks.High:
		p.high = true
	}
}

func (p *pairing) Check(t *rapid.T) {
	p.stats.Len, p.stats.Bytes, p.stats.Dropped = len(p.m.items), bytesOf(p.m.items), uint64(len(p.wantDropped))
	got := p.q.Stats()
	p.stats.Pressure = got.Pressure
	if got != p.stats {
		t.Fatalf("got %+v, want %+v", got, p.stats)
	}
	if !slices.Equal(p.dropped, p.wantDropped) {
		t.Fatalf("dropped %v, want %v", p.dropped, p.wantDropped)
	}
	p.followMarks()
	if writable, _ := p.q.Writable(); writable == p.high {
		t.Fatalf("writable is %v with %+v and %+v", writable, p.stats, p.marks)
	}
}

func TestQueueFollowsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { t.Repeat(rapid.StateMachineActions(newPairing(t))) })
}
