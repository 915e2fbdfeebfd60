package wire_test

import (
	"context"
	"io"
	"iter"
	"net"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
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
	server := Must(wire.NewServer(wire.ServerConfig{
		Subscribe: func(context.Context, string, uint64) iter.Seq2[weir.Message, error] {
			return func(yield func(weir.Message, error) bool) {
				for m := sized(1000); yield(m, nil); {
					m.Offset++
				}
			}
		},
		OnError: func(err error) { t.Error(err) },
	}))
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Background(t, func(ctx context.Context) error { return server.Serve(ctx, listener) })

	for range 100 { // The server's reader or its writer may be the first to notice.
		client := Must(wire.NewClient(wire.ClientConfig{Address: listener.Addr().String()}))
		first := flow.Take(client.Subscribe("s", 0), 10)
		Equal(t, "ForEach", flow.ForEach(t.Context(), first, func(context.Context, weir.Message) error { return nil }), nil)
		Equal(t, "Close", client.Close(), nil)
	}
	Eventually(t, "the connections end", func() bool { return server.Stats().Connections == 0 })
}
