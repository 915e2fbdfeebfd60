package grpclimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/grpclimit"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

func taking(d time.Duration, result error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return result
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// occupy starts a call, and returns once it has gone as far as it can.
func occupy(t *testing.T, conn connection) {
	go conn.call(t.Context()) //nolint:errcheck // The test's end cancels it.
	synctest.Wait()
}

func TestARefusalSaysWhenToReturnInBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, grpclimit.ServerConfig{Limits: oneSlot}, taking(time.Hour, nil)).dial()
		occupy(t, conn)
		var trailer metadata.MD
		s := status.Convert(conn.call(t.Context(), grpc.Trailer(&trailer)))
		Equal(t, "code", s.Code(), codes.Unavailable)
		wait := s.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
		Equal(t, "a wait is asked for", wait > 0, true)
		Equal(t, "pushback", trailer["grpc-retry-pushback-ms"], []string{strconv.Itoa(int(wait.Milliseconds()))})
		Equal(t, "a stream", status.Code(conn.stream(t.Context())), codes.Unavailable)
		Must(grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}))
	})
}

func TestTheStockPolicyRetriesARefusal(t *testing.T) {
	for name, run := range map[string]func(connection, context.Context) error{
		"unary":  func(c connection, ctx context.Context) error { return c.call(ctx) },
		"stream": connection.stream,
	} {
		synctest.Test(t, func(t *testing.T) {
			service := serve(t, grpclimit.ServerConfig{Limits: oneSlot}, taking(700*time.Millisecond, nil))
			conn := service.dial(stockPolicy)
			occupy(t, conn)
			start := time.Now()
			if err := run(conn, t.Context()); err != nil && !errors.Is(err, io.EOF) {
				t.Fatal(name, err)
			}
			Equal(t, name+": refusals", service.limits.Stats().Refused, 1)
			Equal(t, name+": time", time.Since(start), 1400*time.Millisecond)
		})
	}
}

func TestTheStockPolicyWaitsAsABusyHandlerAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := fmt.Errorf("save: %w", weir.Busy(7*time.Second, errors.New("secret")))
		service := serve(t, grpclimit.ServerConfig{}, taking(0, busy))
		conn := service.dial(stockPolicy)
		for _, run := range []func() error{func() error { return conn.call(t.Context()) }, func() error { return conn.stream(t.Context()) }} {
			start := time.Now()
			err := run()
			Equal(t, "code", status.Code(err), codes.Unavailable)
			Equal(t, "two waits", time.Since(start), 14*time.Second)
			Equal(t, "the cause is sent", strings.Contains(err.Error(), "secret"), false)
		}
	})
}

func TestOnlyLoadLowersTheLimit(t *testing.T) {
	for _, c := range []struct {
		result error
		limit  int
	}{
		{nil, 10},
		{errors.New("a bug"), 10},
		{status.Error(codes.NotFound, ""), 10},
		{status.Error(codes.ResourceExhausted, ""), 10},
		{weir.Busy(0, limit.ErrOverRate), 10},
		{weir.Busy(0, nil), 4},
		{status.Error(codes.Unavailable, ""), 4},
		{context.DeadlineExceeded, 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			service := serve(t, grpclimit.ServerConfig{}, taking(time.Millisecond, c.result))
			conn := service.dial()
			for range 100 {
				_ = conn.call(t.Context())
			}
			Equal(t, fmt.Sprint("limit after ", c.result), service.limits.Stats().Limit, c.limit)
			Equal(t, "latency learnt", service.limits.Stats().Baseline > 0, c.result == nil)
		})
	}
}

func TestAClientsShortDeadlineDoesNotLowerTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := serve(t, grpclimit.ServerConfig{}, taking(10*time.Millisecond, nil))
		conn := service.dial()
		for i := range 200 {
			ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Second, time.Millisecond}[i/100])
			Equal(t, "timed out", conn.call(ctx) != nil, i >= 100)
			cancel()
		}
		Equal(t, "limit", service.limits.Stats().Limit, 10)
	})
}

func TestAPanicGivesItsSlotBack(t *testing.T) {
	server := Must(grpclimit.NewServer(grpclimit.ServerConfig{}))
	defer func() {
		Equal(t, "panic", recover(), any("bug"))
		Equal(t, "in flight", server.Stats().InFlight, 0)
	}()
	_, _ = server.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("bug") })
}

func TestStreamsAreCountedApartUnlessTheyAreWork(t *testing.T) {
	for inFlight, longLived := range []func(string, bool) bool{nil, func(string, bool) bool { return false }} {
		synctest.Test(t, func(t *testing.T) {
			service := serve(t, grpclimit.ServerConfig{Limits: limit.GateConfig{MaxStreams: 1}, LongLived: longLived}, taking(time.Hour, nil))
			conn := service.dial()
			time.AfterFunc(time.Minute, func() {
				Equal(t, "in flight", service.limits.Stats().InFlight, inFlight)
				if longLived == nil {
					Equal(t, "one too many", status.Code(conn.stream(t.Context())), codes.Unavailable)
				}
			})
			Equal(t, "end", conn.stream(t.Context()), io.EOF)
			Equal(t, "left", service.limits.Stats().Streams+service.limits.Stats().InFlight, 0)
		})
	}
}

func TestAClientCanRaiseItsPriorityOnlyIfTrusted(t *testing.T) {
	trust := func(_ context.Context, _ string, claimed limit.Priority) limit.Priority { return claimed }
	for want, cfg := range map[string]grpclimit.ServerConfig{"low normal normal ": {}, "low normal high ": {Priority: trust}} {
		conn, got := serve(t, cfg, taking(0, nil)).dialWith(grpclimit.ClientConfig{}), ""
		for p := limit.Low; p <= limit.High; p++ {
			got += Must(conn.priority(limit.WithPriority(t.Context(), p))) + " "
		}
		Equal(t, "priorities", got, want)
	}
}
