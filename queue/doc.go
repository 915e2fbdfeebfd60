// Package queue passes items between goroutines in bounded memory.
//
// A [Queue] is first in, first out. It is bounded by count and optionally by
// bytes, and its [Config] says what happens to an item that does not fit. A
// [Fair] queue holds several classes of items, and shares its output among them
// by priority and weight.
//
// These rules hold for both:
//
//   - Any number of goroutines may call any method. A queue starts none.
//   - An item whose put returned nil is taken once, or else dropped by the
//     chosen [Overflow] policy and counted. A put that returned an error has
//     added nothing, and a take that returned an error has removed nothing.
//   - Those who wait are served in order of arrival, so small items cannot
//     starve a large one.
//   - A call whose context has ended returns [context.Cause], even if it would
//     not have had to wait.
//   - Close fails puts with [weir.ErrClosed], those that are waiting too. Takes
//     go on until the queue is empty, and then return that error.
//   - Storage grows with use, so a large bound costs nothing until it is needed.
package queue
