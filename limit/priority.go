package limit

import "context"

// Priority orders the callers that wait for a [Concurrency]. The highest is
// served first and shed last, so under lasting overload the lowest gets nothing.
type Priority int8

// The zero Priority is Normal.
const (
	Low Priority = iota - 1
	Normal
	High
)

func (p Priority) String() string {
	switch {
	case p < Normal:
		return "low"
	case p > Normal:
		return "high"
	}
	return "normal"
}

// PriorityNamed reverses [Priority.String]. Any other name is Normal.
func PriorityNamed(name string) Priority {
	for p := Low; p <= High; p++ {
		if name == p.String() {
			return p
		}
	}
	return Normal
}

type priorityKey struct{}

// WithPriority returns a context whose calls through a [Caller] have that priority.
func WithPriority(ctx context.Context, p Priority) context.Context {
	if p == PriorityOf(ctx) {
		return ctx
	}
	return context.WithValue(ctx, priorityKey{}, min(max(p, Low), High))
}

// PriorityOf returns what [WithPriority] set, or Normal.
func PriorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return p
}
