package grpclimit_test

import (
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weirflow/weir/grpclimit"
)

func ExampleServer() {
	limiter, err := grpclimit.NewServer(grpclimit.ServerConfig{})
	if err != nil {
		log.Panic(err)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limiter.Unary), grpc.ChainStreamInterceptor(limiter.Stream))
	defer server.Stop()
	// Output:
}

func ExampleClient() {
	credentials := grpc.WithTransportCredentials(insecure.NewCredentials())
	client, err := grpclimit.NewClient(grpclimit.ClientConfig{
		Idempotent: func(method string) bool { return method == "/shop.Orders/Get" },
	})
	if err != nil {
		log.Panic(err)
	}
	conn, err := grpc.NewClient("127.0.0.1:50051", credentials,
		grpc.WithChainUnaryInterceptor(client.Unary), grpc.WithChainStreamInterceptor(client.Stream))
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	// Output:
}
