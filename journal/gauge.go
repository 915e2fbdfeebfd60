package journal

import (
	"fmt"
	"math"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/record"
)

// A gauge measures an append. The caller of Append does that, in parallel with others.
type gauge struct {
	measurements
	prefix []byte
	yield  func(weir.Message, error) bool // add, bound once so that measuring allocates nothing
}

type measurements struct {
	keyed   bool
	hash    xxhash.Digest // of the records, if there is a producer
	sizes   weir.Histogram
	records int64 // bytes
	err     error
}

var gauges = sync.Pool{New: func() any {
	g := &gauge{}
	g.yield = func(m weir.Message, err error) bool { return g.add(&m, err) }
	return g
}}

// measure sets p's count and size.
func (g *gauge) measure(p *pending) error {
	g.measurements = measurements{keyed: p.keyed}
	g.hash.Reset()
	p.messages(g.yield)
	p.entry.Stored, p.size = uint32(g.sizes.Count), 0
	if g.sizes.Count > 0 {
		p.size = framedSize(g.records)
	}
	return g.err
}

func (g *gauge) add(m *weir.Message, err error) bool {
	switch {
	case g.err != nil:
	case err != nil:
		g.err = err
	case m.Bytes() > MaxMessageBytes:
		g.err = fmt.Errorf("%w: a message has %d bytes and the limit is %d", weir.ErrTooLarge, m.Bytes(), MaxMessageBytes)
	case g.sizes.Count == math.MaxInt32:
		g.err = fmt.Errorf("%w: a batch has more than %d messages", weir.ErrTooLarge, math.MaxInt32)
	default:
		g.prefix = record.AppendPrefix(g.prefix[:0], m)
		g.sizes.Observe(float64(len(m.Body)))
		g.records += int64(len(g.prefix) + len(m.Body))
		if g.keyed {
			_, _ = g.hash.Write(g.prefix) // Hashes do not fail.
			_, _ = g.hash.Write(m.Body)
		}
	}
	return g.err == nil
}
