package grpclimit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// ClientConfig describes a [Client]. The zero value suits most. A method is
// named in full, as in "/package.Service/Method".
type ClientConfig struct {
	Limits limit.CallerConfig
	// Scope names what a pause and a budget apply to. The default is the target.
	// Narrow it where a server has quotas for each method.
	Scope func(target, method string) string
	// Idempotent picks out the unary methods that may be repeated although a handler
	// may have run. By default there are none.
	Idempotent func(method string) bool
	// Fallback, if not nil, answers a unary call in place of a busy server, by
	// filling in reply.
	Fallback func(ctx context.Context, method string, request, reply any, busy error) error
}

// A Client is the interceptors that obey a server's pushback.
//
// While a server has asked for a pause, calls to it fail at once. That error, and
// a server's own refusal, are each both a gRPC status and a [weir.BusyError].
type Client struct {
	cfg    ClientConfig
	caller *limit.Caller
}

// NewClient returns interceptors that know of no server.
func NewClient(cfg ClientConfig) (*Client, error) {
	caller, err := limit.NewCaller(cfg.Limits)
	if err != nil {
		return nil, fmt.Errorf("grpclimit: Limits: %w", err)
	}
	if cfg.Scope == nil {
		cfg.Scope = func(target, _ string) string { return target }
	}
	if cfg.Idempotent == nil {
		cfg.Idempotent = func(string) bool { return false }
	}
	return &Client{cfg: cfg, caller: caller}, nil
}

// Unary is a [grpc.UnaryClientInterceptor].
func (c *Client) Unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	var trailer metadata.MD
	claiming, options := claim(ctx), append(slices.Clip(options), grpc.Trailer(&trailer))
	err := c.caller.Do(ctx, c.cfg.Scope(conn.Target(), method), func() (safe bool, err error) {
		trailer = nil // An attempt that gets no stream leaves it as it was.
		if err = invoke(claiming, method, request, reply, conn, options...); err == nil {
			return false, nil
		}
		passing, err := fromStatus(err, trailer)
		return passing && (len(trailer[UnprocessedKey]) > 0 || c.cfg.Idempotent(method)), err
	})
	err = asStatus(ctx, err)
	if _, busy := weir.RetryAfter(err); busy && c.cfg.Fallback != nil {
		return c.cfg.Fallback(ctx, method, request, reply, err)
	}
	return err
}

// Stream is a [grpc.StreamClientInterceptor]. It never retries, since it keeps no
// copy of what was sent. A refusal arrives as the error of the first receive.
func (c *Client) Stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &watchedStream{ctx: ctx, caller: c.caller, scope: c.cfg.Scope(conn.Target(), method)}
	err := c.caller.Do(ctx, s.scope, func() (safe bool, err error) {
		s.ClientStream, err = open(claim(ctx), desc, conn, method, options...)
		return false, err
	})
	if err != nil {
		return nil, asStatus(ctx, err)
	}
	return s, nil
}

// Stats returns a snapshot.
func (c *Client) Stats() limit.CallerStats { return c.caller.Stats() }

// claim tells the server the priority of ctx. Metadata that a handler passes on has
// its own client's claim, which may have been refused.
func claim(ctx context.Context) context.Context {
	priority := limit.PriorityOf(ctx)
	outgoing, _ := metadata.FromOutgoingContext(ctx) // A copy, or nil.
	if priority == limit.Normal && len(outgoing[PriorityKey]) == 0 {
		return ctx
	}
	delete(outgoing, PriorityKey)
	return metadata.NewOutgoingContext(ctx, metadata.Join(outgoing, metadata.Pairs(PriorityKey, priority.String())))
}

// asStatus gives a status to the errors that a [limit.Caller] makes itself.
func asStatus(ctx context.Context, err error) error {
	switch {
	case err == nil:
	case errors.Is(err, limit.ErrPaused):
		_, err = toStatus(err)
	case errors.Is(err, context.Cause(ctx)):
		err = status.FromContextError(ctx.Err()).Err()
	}
	return err
}

type watchedStream struct {
	grpc.ClientStream
	ctx    context.Context
	caller *limit.Caller
	scope  string
}

func (s *watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err != nil {
		_, err = fromStatus(err, s.Trailer())
		s.caller.Record(s.ctx, s.scope, err)
	}
	return err
}
