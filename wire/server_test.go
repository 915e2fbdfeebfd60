package wire_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/link"
	"github.com/weirflow/weir/wire"
)

func TestTokens(t *testing.T) {
	tokens := []wire.Token{{Secret: "sender", PublishOnly: true}, {Secret: Password}}
	onSite(t, wire.ServerConfig{Tokens: tokens}, func(t *testing.T, s *site) {
		s.store("s", "a")
		for token, want := range map[string][2]bool{Password: {true, true}, "sender": {true, false}, "": {}, Password + "x": {}} {
			c := s.client(wire.ClientConfig{Token: token})
			_, publishErr := Must(c.Producer("s", 0)).Publish(t.Context(), message("b"))
			_, readErr := flow.Collect(t.Context(), flow.Take(c.Subscribe("s", 0), 1))
			for i, err := range []error{publishErr, readErr} {
				if want[i] {
					Equal(t, "error", err, nil)
				} else if is(t, err, wire.ErrDenied); strings.Contains(err.Error(), Password) {
					t.Errorf("%q shows the token", err)
				}
			}
		}
		Equal(t, "stored", len(s.stored("s")), 3)
	})
}

// serveTCP serves one journal on loopback until the test ends.
func serveTCP(t testing.TB, cfg wire.ServerConfig) (address string) {
	j := Must(journal.Open(t.TempDir(), journal.Config{}))
	cfg.Publish = func(context.Context, string) (weir.Appender, error) { return j, nil }
	cfg.Hold, cfg.Handshake = time.Minute, time.Minute // Time is real here.
	server, listener := Must(wire.NewServer(cfg)), Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { Equal(t, "Close", j.Close(), nil) })
	Background(t, func(ctx context.Context) error { return server.Serve(ctx, listener) })
	return listener.Addr().String()
}

func TestTLS(t *testing.T) {
	web := httptest.NewTLSServer(nil) // For its certificate.
	web.Close()
	trusting := &tls.Config{RootCAs: web.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	secure, plain := serveTCP(t, wire.ServerConfig{TLS: &tls.Config{Certificates: web.TLS.Certificates}}), serveTCP(t, wire.ServerConfig{})
	for _, c := range []struct {
		cfg          wire.ClientConfig
		result, text string
	}{
		{wire.ClientConfig{Address: secure, TLS: trusting}, "ok", ""},
		{wire.ClientConfig{Address: secure, TLS: &tls.Config{}}, "outage", "certificate"},
		{wire.ClientConfig{Address: secure}, "outage", "agree about TLS"},
		{wire.ClientConfig{Address: plain, TLS: trusting}, "outage", "TLS handshake"},
	} {
		client := Must(wire.NewClient(c.cfg))
		Contains(t, Write(t, Must(client.Producer("s", 0)), []weir.Message{sized(1 << 20), sized(1)}, c.result), c.text)
		client.Close()
	}
}

func TestAHandshakeUnderWayIsDisplacedLast(t *testing.T) {
	pem := NewCertificate().PEM()
	cfg := wire.ServerConfig{TLS: &tls.Config{Certificates: []tls.Certificate{Must(tls.X509KeyPair(pem, pem))}}, Admission: link.Admission{MaxConns: 1}}
	onSite(t, cfg, func(t *testing.T, s *site) {
		for says, want := range map[string]time.Duration{"": 500 * time.Millisecond, "\x16\x03\x01": 2500 * time.Millisecond} {
			stalled, began := Must(s.dial(t.Context(), "")), time.Now()
			Must(stalled.Write([]byte(says)))
			newcomer := Must(s.dial(t.Context(), ""))
			Must(io.ReadAll(stalled))
			Equal(t, "it kept its place for", time.Since(began).Truncate(100*time.Millisecond), want)
			newcomer.Close()
			time.Sleep(time.Second)
		}
	})
}

func TestOnlyAConnectionWithNoChannelIsDisplaced(t *testing.T) {
	onSite(t, wire.ServerConfig{Admission: link.Admission{MaxConns: 1}}, func(t *testing.T, s *site) {
		first, second := s.producer("s"), s.client(wire.ClientConfig{})
		resume, began := s.stall("s"), time.Now()
		held := publishing(t.Context(), first, message("a"))
		synctest.Wait()
		time.AfterFunc(10*time.Second, resume)
		Must(second.Ping(t.Context()))
		Equal(t, "the second waited for the first's work", time.Since(began) > 10*time.Second, true)
		Equal(t, "error", <-held, nil)
		Must(first.Publish(t.Context(), message("b")))
		Equal(t, "stored", s.stored("s"), []string{"a", "b"})
	})
}

// A distant connection hears everything late.
type distant struct{ net.Conn }

func (d distant) Read(p []byte) (int, error) {
	defer time.Sleep(700 * time.Millisecond)
	return d.Conn.Read(p)
}

func TestADistantClientHasTimeToOpenAChannelInACrowd(t *testing.T) {
	onSite(t, wire.ServerConfig{Admission: link.Admission{MaxConns: 1}}, func(t *testing.T, s *site) {
		client := s.client(wire.ClientConfig{Dial: func(ctx context.Context, address string) (net.Conn, error) {
			own := Must(s.dial(ctx, address))
			Must(s.dial(ctx, address)) // It waits for the place.
			return distant{own}, nil
		}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := Must(client.Producer("s", priorities["s"])).Publish(ctx, message("a"))
		Equal(t, "error", err, nil)
		Equal(t, "dials", s.dials.Load(), 2)
		client.Close()
		time.Sleep(time.Second)
	})
}

func TestShutdownAnswersWhatHasBegun(t *testing.T) {
	onSite(t, wire.ServerConfig{Grace: time.Minute}, func(t *testing.T, s *site) {
		resume, p := s.stall("s"), s.producer("s")
		begun, waiting := publishing(t.Context(), p, message("a")), publishing(within(t, time.Minute), p, message("b"))
		stopped := make(chan error, 1)
		go func() { stopped <- s.stop() }()
		time.Sleep(5 * time.Second)
		Equal(t, "stopped early", len(stopped), 0)
		resume()
		synctest.Wait()
		Equal(t, "stopped", len(stopped), 1)
		Equal(t, "errors", errors.Join(<-stopped, <-begun), nil)
		err := <-waiting
		is(t, err, context.DeadlineExceeded)
		Equal(t, "in doubt", errors.Is(err, wire.ErrInDoubt), false)
		Equal(t, "stored", s.stored("s"), []string{"a"})
	})
}

func TestShutdownOutOfTime(t *testing.T) {
	onSite(t, wire.ServerConfig{Grace: time.Millisecond}, func(t *testing.T, s *site) {
		deaf, mute := Must(s.dial(t.Context(), "")), Must(s.dial(t.Context(), ""))
		defer mute.Close()
		Must(deaf.Write([]byte(hello)))
		synctest.Wait()
		start := time.Now()
		Equal(t, "Serve", s.stop(), nil)
		Equal(t, "took", time.Since(start), time.Millisecond)
	})
}

const hello = "\x01\x00\x00\x00\x00\x01\x00\x01"

func TestSilentClientsAreDropped(t *testing.T) {
	reports := make(chan string, 1)
	cfg := wire.ServerConfig{Silence: 3 * time.Second, OnError: func(err error) { reports <- err.Error() }}
	onSite(t, cfg, func(t *testing.T, s *site) {
		Must(s.client(wire.ClientConfig{}).Ping(t.Context())) // This one is idle, and stays.
		for _, c := range []struct {
			says  string
			lasts time.Duration
			why   string
		}{{hello[:3], 10 * time.Second, "handshake"}, {hello, 3 * time.Second, "nothing was heard for 3s"}} {
			conn, start := Must(s.dial(t.Context(), "")), time.Now()
			Must(conn.Write([]byte(c.says)))
			Must(io.ReadAll(conn))
			Equal(t, "lasted", time.Since(start), c.lasts)
			Contains(t, <-reports, c.why)
		}
		synctest.Wait()
		Equal(t, "connections", s.server.Stats().Connections, 1)
	})
}

func TestSilentServerIsLeft(t *testing.T) {
	const welcome = "\x02\x00\x00\x00\x00\x04\x00\x01\xe8\x07\x7f"
	for says, want := range map[string]string{
		"": "no answer in 30s", welcome: "nothing was heard for 30s", "HTTP/1.1 400": "is this a wire server",
		"\x02\x00\x00\x00\x00\x03\x00\x02\x00\x00": "speaks version 2",
	} {
		synctest.Test(t, func(t *testing.T) {
			c := Must(wire.NewClient(wire.ClientConfig{Dial: func(context.Context, string) (net.Conn, error) {
				near, far := net.Pipe()
				go func() { _, _ = far.Write([]byte(says)) }()
				go func() { _, _ = io.Copy(io.Discard, far) }()
				return near, nil
			}}))
			defer c.Close()
			Contains(t, Write(t, Must(c.Producer("s", 0)), messages("a"), "outage"), want)
		})
	}
}

type everywhere struct{ *pipeListener }

func (everywhere) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 7471} }

func TestBadSettings(t *testing.T) {
	open := func(context.Context, string) (weir.Appender, error) { return nil, weir.ErrClosed }
	for want, cfg := range map[string]wire.ServerConfig{
		"Publish or Subscribe": {},
		"at least 524288":      {Publish: open, MaxBytes: 1000},
		"negative":             {Publish: open, Silence: -1},
		"no certificate":       {Publish: open, TLS: &tls.Config{}},
		"token 0":              {Publish: open, Tokens: []wire.Token{{}}},
	} {
		_, err := wire.NewServer(cfg)
		Contains(t, err.Error(), want)
	}
	for _, address := range []string{"", "core", "core:", "weir://" + Password + "@core:7471", Password + "@core:7471"} {
		_, err := wire.NewClient(wire.ClientConfig{Address: address})
		Equal(t, "error", err.Error(), "wire: the address must be a host and a port, such as 127.0.0.1:7471")
	}
	c := Must(wire.NewClient(wire.ClientConfig{Address: FreeAddress()}))
	defer c.Close()
	_, err := c.Producer("", 0)
	Contains(t, err.Error(), "1 to 255")

	err = Must(wire.NewServer(wire.ServerConfig{Publish: open})).Serve(t.Context(), everywhere{&pipeListener{closed: make(chan struct{})}})
	Contains(t, err.Error(), "beyond loopback")
}
