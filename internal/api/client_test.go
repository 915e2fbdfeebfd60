package api_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestARequestThatIsAbandonedIsRecalled(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client := Must(api.NewClient(listener.Addr().String(), "", nil))
	ctx, abandon := context.WithCancel(t.Context())
	Background(t, func(context.Context) error {
		_, _ = api.Call[api.Result](ctx, client, api.Request{Method: http.MethodPost, Body: bytes.NewReader(make([]byte, 1<<20))})
		return nil
	})
	relay := Must(listener.Accept())
	defer relay.Close()
	Must(io.CopyN(io.Discard, relay, 1000))

	abandon()
	if rest, err := io.Copy(io.Discard, relay); err == nil {
		t.Errorf("%d more bytes came, and the connection was not reset", rest)
	}
}
