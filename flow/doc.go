// Package flow is Reactive Streams 1.0.4 for Go: streams in which a fast
// producer is held to the pace of a slow consumer, in bounded memory.
//
// A pipeline starts with a From function or a [Multicast], passes through
// operators, and ends in [ForEach], [Collect] or a To function. Only code that
// wants to meter demand itself needs to write a [Subscriber].
//
// These rules hold for every publisher and operator here:
//
//   - Nothing runs until it is subscribed to, and each subscription runs the
//     whole chain for itself. To share one run, submit it to a [Multicast].
//   - A pipeline is attached to a Multicast, or a publisher of another package,
//     when Subscribe returns. The From functions may start a little later.
//   - Reading ahead is bounded: by one item, so that the end of a stream is
//     seen without demand, plus what each operator documents, plus 256 from a
//     publisher of another package. Cancelling discards what was read ahead.
//   - An error ends the stream. It cancels everything upstream, and reaches the
//     subscriber behind the items already on their way. A panic does the same,
//     as a [PanicError], and so does an argument that makes no sense.
//   - When the terminal signal comes or ForEach returns, the pipeline's
//     goroutines have finished. So a function that blocks must watch the
//     context that it is given. Only [Timeout] will leave one behind.
//
// Package [github.com/weirflow/weir/flow/flowtest] checks an implementation of
// the interfaces against the specification's rules.
package flow
