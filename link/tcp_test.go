package link_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/link"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T, l *link.Link, cfg link.Admission) *link.Listener {
	ln := Must(l.Admit(Must(net.Listen("tcp", "127.0.0.1:0")), cfg))
	t.Cleanup(func() { ln.Close() })
	return ln
}

func connect(t *testing.T, l *link.Link, secure bool) (ours, peer net.Conn) {
	ln := listen(t, l, link.Admission{})
	peer, ours = Must(net.Dial("tcp", ln.Addr().String())), Must(ln.Accept())
	t.Cleanup(func() { peer.Close() })
	if !secure {
		return ours, peer
	}
	keys := httptest.NewTLSServer(nil)
	keys.Close()
	client := tls.Client(peer, &tls.Config{RootCAs: keys.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, ServerName: "example.com"})
	go func() { _ = client.Handshake() }()
	return tls.Server(ours, keys.TLS), client
}

func TestMessagesArriveWholeAndInOrder(t *testing.T) {
	const each = 500
	for _, secure := range []bool{false, true} {
		for _, cfg := range []link.Config{{}, {Rate: 50e6}, {MaxBytes: 512 * kib, MaxWatermarkBytes: 1, Stall: -1, Nagle: true, SendBufferBytes: 256 * kib}} {
			t.Run(fmt.Sprint(secure, cfg.Rate, cfg.MaxBytes), func(t *testing.T) {
				l := Must(link.New(cfg))
				ours, peer := connect(t, l, secure)
				w := Must(l.NewWriter(ours))
				var senders sync.WaitGroup
				for sender := range byte(8) {
					senders.Go(func() {
						sizes := rand.New(rand.NewPCG(1, uint64(sender)))
						for i := range each {
							body := bytes.Repeat([]byte{byte(i)}, sizes.IntN(1<<sizes.IntN(17)))
							head := binary.BigEndian.AppendUint32([]byte{sender}, uint32(len(body)))
							Must(w.Write(t.Context(), link.Urgent+link.Class(sender%4), head, body))
						}
					})
				}
				go func() {
					senders.Wait()
					_ = w.Flush(t.Context())
					w.Close()
				}()

				var seen [8]int
				for data := Must(io.ReadAll(peer)); len(data) > 0; {
					sender, size := data[0], int(binary.BigEndian.Uint32(data[1:]))
					Equal(t, "bytes in their place", bytes.Count(data[5:5+size], []byte{byte(seen[sender])}), size)
					seen[sender]++
					data = data[5+size:]
				}
				Equal(t, "messages", seen, [8]int{each, each, each, each, each, each, each, each})
				Equal(t, "queued", l.Stats().QueuedBytes, 0)
			})
		}
	}
}

func TestStalledSocketIsEvicted(t *testing.T) {
	for _, secure := range []bool{false, true} {
		l := Must(link.New(link.Config{Stall: 200 * time.Millisecond}))
		ours, peer := connect(t, l, secure)
		w := Must(l.NewWriter(ours))
		var err error
		for err == nil {
			_, err = w.Write(t.Context(), link.Normal, make([]byte, 16*kib))
		}
		w.Close()
		stalled, ok := errors.AsType[*link.StalledError](err)
		if !ok {
			t.Fatal(err)
		}
		Equal(t, "address", stalled.Addr.String(), peer.LocalAddr().String())
		Equal(t, "limit", l.Stats().Rate, 0)
	}
}

func TestKeepAliveGivesWayButARequestDoesNot(t *testing.T) {
	ln := listen(t, Must(link.New(link.Config{})), link.Admission{MaxConns: 2, Patience: time.Nanosecond})
	entered, release := make(chan struct{}), make(chan struct{})
	server := &http.Server{ConnState: link.ConnState, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(entered)
			<-release
		}
		fmt.Fprint(w, r.URL.Path)
	})}
	go func() { _ = server.Serve(ln) }()
	defer server.Close()

	// An http.Client may close a connection of its own accord, on a loaded machine.
	get := func(path string) {
		conn := Must(net.Dial("tcp", ln.Addr().String()))
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path)
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Error(err)
			return
		}
		defer answer.Body.Close()
		Equal(t, "body", string(Must(io.ReadAll(answer.Body))), path)
	}
	var slow sync.WaitGroup
	slow.Go(func() { get("/slow") })
	<-entered
	for range 5 {
		get("/quick")
	}
	close(release)
	slow.Wait()
	Equal(t, "stats", ln.Stats(), link.ListenerStats{Open: 2, Admitted: 6, Displaced: 4})
}

func TestListenerServesGRPC(t *testing.T) {
	ln := listen(t, Must(link.New(link.Config{Rate: 1e6, ReadRate: 1e6})), link.Admission{MaxConns: 1})
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()
	for range 3 { // Each has to free the only place.
		client := Must(grpc.NewClient(ln.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
		answer := Must(grpc_health_v1.NewHealthClient(client).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest)))
		Equal(t, "status", answer.GetStatus(), grpc_health_v1.HealthCheckResponse_SERVING)
		client.Close()
	}
	Equal(t, "admitted", ln.Stats().Admitted, 3)
}

func TestIdleWriterHoldsNoGoroutine(t *testing.T) {
	l := Must(link.New(link.Config{Rate: 1e6}))
	ours, peer := connect(t, l, false)
	before := goleak.IgnoreCurrent()
	w := Must(l.NewWriter(ours))
	defer w.Close()
	Must(w.Write(t.Context(), link.Normal, make([]byte, 20*kib)))
	Must(io.ReadFull(peer, make([]byte, 20*kib)))
	Eventually(t, "no goroutine is left", func() bool { return goleak.Find(before) == nil })
}

func TestCloseWriteLeavesReading(t *testing.T) {
	ours, peer := connect(t, Must(link.New(link.Config{})), false)
	defer ours.Close()
	is(t, link.ConnOf(ours).CloseWrite(), nil)
	Equal(t, "read by the peer", len(Must(io.ReadAll(peer))), 0)
	Must(peer.Write([]byte("x")))
	Equal(t, "read by us", Must(ours.Read(make([]byte, 1))), 1)
}
