package grpclimit_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/grpclimit"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

func TestOnlyWhatIsSafeIsRetried(t *testing.T) {
	unavailable := status.Error(codes.Unavailable, "")
	for name, c := range map[string]struct {
		handle     func(context.Context) error
		idempotent bool
		attempts   int32
	}{
		"a busy handler":          {taking(0, weir.Busy(time.Second, nil)), false, 1},
		"busy, idempotent":        {taking(0, weir.Busy(time.Second, nil)), true, 3},
		"unavailable":             {taking(0, unavailable), false, 1},
		"unavailable, idempotent": {taking(0, unavailable), true, 3},
		"a bug":                   {taking(0, errors.New("bug")), true, 1},
		"a quota":                 {taking(0, status.Error(codes.ResourceExhausted, "")), true, 1},
		"forbidden": {func(ctx context.Context) error {
			_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", "-1"))
			return unavailable
		}, true, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			service := serve(t, grpclimit.ServerConfig{}, c.handle)
			err := service.dialWith(grpclimit.ClientConfig{Idempotent: func(string) bool { return c.idempotent }}).call(t.Context())
			Equal(t, name+": failed", err != nil, true)
			Equal(t, name+": attempts", service.handled.Load(), c.attempts)
		})
	}
}

func TestARefusedCallIsHandledOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := serve(t, grpclimit.ServerConfig{Limits: oneSlot}, taking(700*time.Millisecond, nil))
		conn := service.dialWith(grpclimit.ClientConfig{})
		occupy(t, conn)
		Equal(t, "error", conn.call(t.Context()), nil)
		Equal(t, "arrived and handled", []int32{service.arrived.Load(), service.handled.Load()}, []int32{3, 2})
	})
}

func TestPressurePassesThroughAServiceThatMustNotBeRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := serve(t, grpclimit.ServerConfig{Limits: oneSlot}, taking(time.Hour, nil)).dialWith(grpclimit.ClientConfig{})
		occupy(t, back)
		front := serve(t, grpclimit.ServerConfig{}, func(ctx context.Context) error { return back.call(ctx) })
		_, busy := weir.RetryAfter(front.dialWith(grpclimit.ClientConfig{}).call(t.Context()))
		Equal(t, "busy", busy, true)
		Equal(t, "handled", front.handled.Load(), 1)
	})
}

func TestCallsFailFastDuringAPause(t *testing.T) {
	foreign := Must(status.New(codes.ResourceExhausted, "").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Minute)})).Err()
	for _, answer := range []error{weir.Busy(time.Minute, nil), foreign} {
		for first := range 2 {
			synctest.Test(t, func(t *testing.T) {
				conn := serve(t, grpclimit.ServerConfig{}, taking(0, answer)).dialWith(grpclimit.ClientConfig{})
				calls := []func(context.Context) error{func(ctx context.Context) error { return conn.call(ctx) }, conn.stream}
				wait, _ := weir.RetryAfter(calls[first](t.Context()))
				Equal(t, "hint", wait, time.Minute)
				for _, call := range calls {
					err := call(t.Context())
					Equal(t, "paused", errors.Is(err, limit.ErrPaused), true)
					Equal(t, "code", status.Code(err), codes.Unavailable)
				}
				Equal(t, "urgent is paused", errors.Is(conn.call(limit.WithPriority(t.Context(), limit.High)), limit.ErrPaused), false)
				time.Sleep(time.Minute)
				Equal(t, "paused afterwards", errors.Is(conn.call(t.Context()), limit.ErrPaused), false)
			})
		}
	}
}

func TestTheFallbackAnswersForABusyServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := serve(t, grpclimit.ServerConfig{}, taking(0, weir.Busy(time.Second, nil)))
		conn := service.dialWith(grpclimit.ClientConfig{
			Limits: limit.CallerConfig{Attempts: 1},
			Fallback: func(_ context.Context, _ string, _, reply any, _ error) error {
				reply.(*pb.SimpleResponse).Hostname = "fallback"
				return nil
			},
		}, stockPolicy)
		for range 2 {
			Equal(t, "reply", Must(conn.priority(t.Context())), "fallback")
			Equal(t, "the stock policy's attempts", service.handled.Load(), 3)
		}
	})
}

func TestCancellingEndsTheWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := serve(t, grpclimit.ServerConfig{}, taking(0, weir.Busy(time.Second, nil)))
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Millisecond, func() { cancel(errors.New("enough")) })
		err := service.dialWith(grpclimit.ClientConfig{Idempotent: func(string) bool { return true }}).call(ctx)
		Equal(t, "code", status.Code(err), codes.Canceled)
	})
}

func TestAClaimThatWasRefusedIsNotPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trust := func(_ context.Context, _ string, claimed limit.Priority) limit.Priority { return claimed }
		conn := serve(t, grpclimit.ServerConfig{Priority: trust}, taking(0, nil)).dialWith(grpclimit.ClientConfig{})
		forwarding := metadata.NewOutgoingContext(t.Context(), metadata.Pairs(grpclimit.PriorityKey, "high"))
		for _, ranked := range []limit.Priority{limit.Normal, limit.Low} {
			Equal(t, "at the backend", Must(conn.priority(limit.WithPriority(forwarding, ranked))), ranked.String())
		}
	})
}
