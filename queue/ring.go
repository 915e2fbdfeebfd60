package queue

// A ring is a first-in, first-out store that grows on demand. Single items go in
// and out by pointer, here and in its callers, so that a large one is copied once.
type ring[T any] struct {
	slots   []T // The length is zero or a power of two.
	head, n int
}

const (
	minSlots = 8
	// keptSlots is the size below which a ring is not worth shrinking.
	keptSlots = 1024
)

func (r *ring[T]) index(i int) int { return (r.head + i) & (len(r.slots) - 1) }

func (r *ring[T]) front() T { return r.slots[r.head] }

func (r *ring[T]) push(item *T) {
	if r.n == len(r.slots) {
		r.resize(r.n + 1)
	}
	r.slots[r.index(r.n)] = *item
	r.n++
}

func (r *ring[T]) pushAll(items []T) {
	if r.n+len(items) > len(r.slots) {
		r.resize(r.n + len(items))
	}
	first, second := r.span(r.n, len(items))
	copy(second, items[copy(first, items):])
	r.n += len(items)
}

func (r *ring[T]) pop(dst *T) {
	var zero T
	*dst = r.slots[r.head]
	r.slots[r.head] = zero
	r.head = r.index(1)
	r.n--
}

// popInto moves the first n items to the end of dst.
func (r *ring[T]) popInto(dst []T, n int) []T {
	first, second := r.span(0, n)
	dst = append(append(dst, first...), second...)
	clear(first)
	clear(second)
	r.head = r.index(n)
	r.n -= n
	return dst
}

// span returns the n slots from position i on, which may wrap around.
func (r *ring[T]) span(i, n int) (first, second []T) {
	first = r.slots[r.index(i):]
	if n <= len(first) {
		return first[:n], nil
	}
	return first, r.slots[:n-len(first)]
}

// shrink gives back the memory of a burst that has passed.
func (r *ring[T]) shrink() {
	if len(r.slots) > keptSlots && r.n < len(r.slots)/8 {
		r.resize(max(2*r.n, keptSlots))
	}
}

func (r *ring[T]) resize(atLeast int) {
	size := minSlots
	for size < atLeast {
		size *= 2
	}
	slots := make([]T, size)
	first, second := r.span(0, r.n)
	copy(slots[copy(slots, first):], second)
	r.slots, r.head = slots, 0
}
