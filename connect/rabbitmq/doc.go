// Package rabbitmq makes a RabbitMQ queue a [weir.Source], and a queue or an
// exchange a [weir.Sink].
//
// Both connect when first used, and again after any failure. Whatever is missing
// on the broker is declared durable, and whatever exists is used as it is.
//
// A [Source] acknowledges only what has been committed, and never requeues a
// message to retry it. A [Sink] returns nil only for what the broker has routed
// and confirmed. How messages are known again after a failure is described in
// docs/rabbitmq.md.
package rabbitmq
