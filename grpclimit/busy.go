package grpclimit

import (
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/retryafter"
)

// pushbackKey is the trailer that gRPC's own retry policy reads. Other clients,
// such as OTLP exporters, read only RetryInfo.
const pushbackKey = "grpc-retry-pushback-ms"

// A busyError is both a gRPC status and a [weir.BusyError].
type busyError struct {
	status *status.Status
	busy   error
}

func (e *busyError) Error() string              { return e.status.String() }
func (e *busyError) GRPCStatus() *status.Status { return e.status }
func (e *busyError) Unwrap() error              { return e.busy }

// toStatus gives a busy error its form on the wire, which leaves out the cause.
// Any other error is returned as it is, with no trailer.
func toStatus(err error) (metadata.MD, error) {
	wait, busy := weir.RetryAfter(err)
	if !busy {
		return nil, err
	}
	wait = retryafter.ToAsk(wait)
	info := &errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}
	s, _ := status.New(codes.Unavailable, "busy: try again later").WithDetails(info) // Fails only for OK.
	return metadata.Pairs(pushbackKey, strconv.FormatInt(wait.Milliseconds(), 10)), &busyError{status: s, busy: err}
}

// fromStatus reverses toStatus, for any server that says when to come back. It
// also reports whether the failure may pass: a pushback that is not a plain
// number is a server's way to forbid retries.
func fromStatus(err error, trailer metadata.MD) (passing bool, _ error) {
	s := status.Convert(err)
	if s.Code() != codes.Unavailable && s.Code() != codes.ResourceExhausted {
		return false, err
	}
	busy := func(wait time.Duration) error {
		return &busyError{status: s, busy: weir.Busy(min(max(wait, 0), retryafter.Max), err)}
	}
	if pushback := trailer[pushbackKey]; len(pushback) > 0 {
		milliseconds, malformed := strconv.ParseUint(pushback[0], 10, 32)
		if malformed != nil || len(pushback) > 1 {
			return false, err
		}
		return true, busy(time.Duration(milliseconds) * time.Millisecond)
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return true, busy(info.GetRetryDelay().AsDuration())
		}
	}
	return s.Code() == codes.Unavailable, err
}
