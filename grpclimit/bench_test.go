package grpclimit_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/weirflow/weir/grpclimit"
	. "github.com/weirflow/weir/internal/testenv"
)

// BenchmarkServer is the interceptor's cost around a handler that does nothing.
func BenchmarkServer(b *testing.B) {
	server, info := Must(grpclimit.NewServer(grpclimit.ServerConfig{})), &grpc.UnaryServerInfo{FullMethod: "/shop.Orders/Get"}
	ctx := metadata.NewIncomingContext(b.Context(), metadata.Pairs(":authority", "shop", "content-type", "application/grpc", "user-agent", "grpc-go"))
	b.ReportAllocs()
	for b.Loop() {
		Must(server.Unary(ctx, nil, info, func(context.Context, any) (any, error) { return nil, nil }))
	}
}

// BenchmarkClient is the interceptor's cost around an invoker that does nothing.
func BenchmarkClient(b *testing.B) {
	client := Must(grpclimit.NewClient(grpclimit.ClientConfig{}))
	conn := Must(grpc.NewClient("passthrough:///unused", grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
	b.ReportAllocs()
	for b.Loop() {
		if err := client.Unary(b.Context(), "/shop.Orders/Get", nil, nil, conn, invoke); err != nil {
			b.Fatal(err)
		}
	}
}
