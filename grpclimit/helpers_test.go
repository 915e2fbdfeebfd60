package grpclimit_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/test/bufconn"

	"github.com/weirflow/weir/grpclimit"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

var oneSlot = limit.GateConfig{Concurrency: limit.ConcurrencyConfig{Max: 1}}

// A service is a real gRPC server in memory, so that it runs in virtual time.
type service struct {
	pb.UnimplementedTestServiceServer
	t        *testing.T
	limits   *grpclimit.Server
	listener *bufconn.Listener
	handle   func(context.Context) error

	arrived, handled atomic.Int32
}

func serve(t *testing.T, cfg grpclimit.ServerConfig, handle func(context.Context) error) *service {
	s := &service{t: t, limits: Must(grpclimit.NewServer(cfg)), listener: bufconn.Listen(1 << 20), handle: handle}
	count := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		s.arrived.Add(1)
		return next(ctx, request)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(count, s.limits.Unary), grpc.ChainStreamInterceptor(s.limits.Stream), grpc.WaitForHandlers(true))
	pb.RegisterTestServiceServer(server, s)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go server.Serve(s.listener) //nolint:errcheck // It ends by being stopped.
	t.Cleanup(server.Stop)
	return s
}

func (s *service) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	s.handled.Add(1)
	return &pb.SimpleResponse{Hostname: limit.PriorityOf(ctx).String()}, s.handle(ctx)
}

func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	return s.handle(stream.Context())
}

type connection struct{ *grpc.ClientConn }

func (s *service) dial(options ...grpc.DialOption) connection {
	conn := Must(grpc.NewClient("passthrough:///memory", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.listener.DialContext(ctx) }))...))
	s.t.Cleanup(func() { conn.Close() })
	return connection{conn}
}

func (s *service) dialWith(cfg grpclimit.ClientConfig, options ...grpc.DialOption) connection {
	client := Must(grpclimit.NewClient(cfg))
	return s.dial(append(options, grpc.WithChainUnaryInterceptor(client.Unary), grpc.WithChainStreamInterceptor(client.Stream))...)
}

func (c connection) call(ctx context.Context, options ...grpc.CallOption) error {
	_, err := c.priority(ctx, options...)
	return err
}

// priority makes a unary call, and returns the priority that its handler saw.
func (c connection) priority(ctx context.Context, options ...grpc.CallOption) (string, error) {
	reply, err := pb.NewTestServiceClient(c).UnaryCall(ctx, &pb.SimpleRequest{}, options...)
	return reply.GetHostname(), err
}

// stream opens a stream and waits for its end.
func (c connection) stream(ctx context.Context) error {
	stream, err := pb.NewTestServiceClient(c).FullDuplexCall(ctx)
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

// stockPolicy is grpc-go's own retry policy, with a backoff too long to be taken for pushback.
var stockPolicy = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 3, "initialBackoff": "100s", "maxBackoff": "100s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`)
