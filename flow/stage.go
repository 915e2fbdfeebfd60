package flow

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// The protocol of signals and demand is spoken in two places only: a
// subscription serves it to a Subscriber, and an inlet takes it from a foreign
// Publisher. Between them items travel by plain function calls, and
// backpressure is a call that has not returned yet.

// A feed passes one subscription's items to emit, on the calling goroutine,
// until they run out, emit fails or the subscription's context ends. Whatever
// it started has stopped by the time it returns or panics.
type feed[T any] func(emit func(T) error) error

// A stage is a Publisher in two steps. Calling it attaches to upstream, so that
// nothing published afterwards is missed. The feed must then be run, once.
type stage[T any] func(ctx context.Context) feed[T]

func (s stage[T]) Subscribe(subscriber Subscriber[T]) {
	sub := newSubscription(context.Background(), subscriber)
	serve(sub, subscriber, s(sub.ctx), func() {})
}

// open subscribes to p for as long as ctx lasts.
func open[T any](ctx context.Context, p Publisher[T]) feed[T] {
	// Exact types, not an interface: a user's type may embed a Multicast and have a Subscribe of its own.
	switch p := p.(type) {
	case stage[T]:
		return p(ctx)
	case *Multicast[T]:
		return p.open(ctx)
	case nil:
		return open(ctx, invalid[T]("the publisher is nil"))
	}
	in := newInlet[T]()
	if err := try(func() error { p.Subscribe(in); return nil }); err != nil {
		in.OnError(err)
	}
	return in.open(ctx)
}

// source returns a publisher that runs body for each subscriber.
func source[T any](body func(ctx context.Context, emit func(T) error) error) Publisher[T] {
	return stage[T](func(ctx context.Context) feed[T] {
		return func(emit func(T) error) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return body(ctx, emit)
		}
	})
}

// operator returns a publisher that runs body for each subscriber. The body
// must run the upstream feed, once.
func operator[In, Out any](p Publisher[In], body func(ctx context.Context, upstream feed[In], emit func(Out) error) error) Publisher[Out] {
	return stage[Out](func(ctx context.Context) feed[Out] {
		upstream := open(ctx, p)
		return func(emit func(Out) error) error { return body(ctx, upstream, emit) }
	})
}

// invalid is what an operator returns for bad arguments.
func invalid[T any](format string, args ...any) Publisher[T] {
	return Fail[T](fmt.Errorf("flow: "+format, args...))
}

var errGoexit = errors.New("flow: a function called runtime.Goexit")

// guard runs fn and tells done how it ended, however it ended.
func guard(fn func() error, done func(error)) {
	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = panicked(value)
		}
		done(err)
	}()
	err = fn()
}

// try runs fn and turns a panic into an error.
func try(fn func() error) (err error) {
	guard(fn, func(outcome error) { err = outcome })
	return err
}

func panicked(value any) error { return &PanicError{Value: value, Stack: debug.Stack()} }
