package queue

import (
	"fmt"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// Watermarks warn a producer before a queue is full. They are in bytes if the
// queue has a Size function, and in items if not. The zero value is no marks.
type Watermarks struct {
	// The queue stops being writable when it holds High or more, and is writable
	// again when it holds Low or less. The gap keeps the state from flapping.
	Low, High int
}

// A gauge follows a level between watermarks.
type gauge struct {
	Watermarks
	high    bool
	changed await.Signal
	meter   weir.PressureMeter
}

func (g *gauge) update(level int) {
	if g.high && level <= g.Low || !g.high && level >= g.High {
		g.flip()
	}
}

func (g *gauge) flip() {
	if g.high = !g.high; g.high {
		g.meter.Count()
		g.meter.Pause()
	} else {
		g.meter.Resume()
	}
	g.changed.Raise()
}

// level is what the watermarks measure.
func (q *Queue[T]) level() int {
	if q.closed {
		return 0
	}
	level := 0
	for i := range q.lanes {
		if l := &q.lanes[i]; l.sized {
			level += l.bytes
		} else {
			level += l.items.n
		}
	}
	return level
}

// Writable reports the state of the [Watermarks], with a channel that is closed
// when it next changes. The state is advice: puts are limited only by the bounds.
// A closed queue is writable, so that a paused producer goes on to find it closed.
func (q *Queue[T]) Writable() (writable bool, changed <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.gauge.high, q.gauge.changed.Next()
}

// SetWatermarks moves the marks, and applies them at once to what is queued.
func (q *Queue[T]) SetWatermarks(marks Watermarks) error {
	none := marks == Watermarks{}
	if !none && (marks.Low < 0 || marks.Low >= marks.High) {
		return fmt.Errorf("queue: watermarks need 0 <= Low < High, not %d and %d", marks.Low, marks.High)
	}
	q.mu.Lock()
	defer q.unlock()
	q.gauge.Watermarks = marks
	if none && q.gauge.high {
		q.gauge.flip()
	}
	return nil
}
