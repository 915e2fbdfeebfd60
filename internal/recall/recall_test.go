package recall_test

import (
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"github.com/weirflow/weir/internal/recall"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestWhatWasNotSentNeverArrives(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client, server := Must(net.Dial("tcp", listener.Addr().String())), Must(listener.Accept())
	defer server.Close()
	recall.AtClose(tls.Client(client, &tls.Config{}))

	// The server reads nothing yet, so the end of this stays with the client's kernel.
	data, written := make([]byte, 64<<20), 0
	for written == 0 { // The deadline may pass before the write begins.
		Equal(t, "error", client.SetWriteDeadline(time.Now().Add(50*time.Millisecond)), nil)
		written, _ = client.Write(data)
	}
	Equal(t, "error", client.Close(), nil)
	if arrived, _ := io.Copy(io.Discard, server); arrived >= int64(written) {
		t.Errorf("%d bytes arrived, of %d", arrived, written)
	}
}
