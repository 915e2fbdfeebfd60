package webhook

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"time"

	"github.com/weirflow/weir/internal/recall"
)

const (
	maxIdleConnections = 1024
	maxRedirects       = 5

	// keyHeader is not in canonical form on purpose. Seeing "Idempotency-Key",
	// net/http sends a request again whenever a reused connection breaks, once for
	// each idle connection, unseen by the caller's pacing and at-most-once rule.
	// This way it still repeats a request that it could not send, or that an
	// HTTP/2 server turned away.
	keyHeader = "idempotency-key"
)

// recallUntilAnswered lets what the kernel has of a request leave once it has a final answer,
// since some servers answer first and then read. An HTTP/2 connection has other requests to recall.
func recallUntilAnswered(ctx context.Context) context.Context {
	var conn net.Conn
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) {
			if secure, ok := got.Conn.(*tls.Conn); !ok || secure.ConnectionState().NegotiatedProtocol != "h2" {
				conn = got.Conn
				recall.AtClose(conn)
			}
		},
		GotFirstResponseByte: func() { recall.Never(conn) },
		Got1xxResponse: func(int, textproto.MIMEHeader) error {
			recall.AtClose(conn)
			return nil
		},
	})
}

func newClient(config *tls.Config) *http.Client {
	return &http.Client{
		CheckRedirect: checkRedirect,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         recall.Dial,
			TLSHandshakeTimeout: 30 * time.Second,
			TLSClientConfig:     config.Clone(),

			ForceAttemptHTTP2: true,
			// A write that times out leaves its HTTP/2 connection open, so without
			// pings every later write would go to the same dead one.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second},

			MaxIdleConnsPerHost:    maxIdleConnections,
			IdleConnTimeout:        30 * time.Second,
			MaxResponseHeaderBytes: maxAnswer,
			DisableCompression:     true,
		},
	}
}

// checkRedirect follows only what repeats the POST to the same server. A GET
// would succeed without the events, and another server must not see the headers.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	if next.Method != http.MethodPost || next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}
