package wire_test

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/wire"
)

// After a plain close, or a kill, the kernel would go on sending old batches behind a successor's.
func TestAClientThatLeavesRecallsWhatItHasNotSent(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client := Must(wire.NewClient(wire.ClientConfig{Address: listener.Addr().String()}))
	defer client.Close()
	producer := Must(client.Producer("s", 0))
	Background(t, func(ctx context.Context) error {
		_, _ = producer.Publish(ctx, weir.Message{Body: make([]byte, 1<<20)})
		return nil
	})
	server := Must(listener.Accept())
	defer server.Close()
	Must(server.Write([]byte("\x02\x00\x00\x00\x00\x07\x00\x01\xb0\xea\x01\x80\xff\x6f"))) // WELCOME
	Must(io.CopyN(io.Discard, server, 1000))

	Equal(t, "Close", client.Close(), nil)
	if rest, err := io.Copy(io.Discard, server); err == nil {
		t.Errorf("%d more bytes came, and the connection was not reset", rest)
	}
}

func TestAClientThatLeavesIsNoError(t *testing.T) {
	reports := make(chan error, 1)
	server := Must(wire.NewServer(wire.ServerConfig{
		Publish: func(context.Context, string) (weir.Appender, error) { return nil, wire.ErrDenied },
		OnError: func(err error) { reports <- err },
	}))
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Background(t, func(ctx context.Context) error { return server.Serve(ctx, listener) })
	client := Must(wire.NewClient(wire.ClientConfig{Address: listener.Addr().String()}))
	Must(client.Ping(t.Context()))

	Equal(t, "Close", client.Close(), nil)
	Eventually(t, "the connection ends", func() bool { return server.Stats().Connections == 0 })
	if len(reports) > 0 {
		t.Error(<-reports)
	}
}
