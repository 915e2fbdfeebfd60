package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/otlp"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/ingest"
	"github.com/weirflow/weir/link"
)

// checkLogs is check. A stream that wants signatures takes no export without a token.
func (r *Relay) checkLogs(req *http.Request) (code int, _ error) {
	if len(r.tokens) == 0 && r.settings(r.cfg.OTLP.Stream).Signature.Scheme != "" {
		return http.StatusUnauthorized, errNoToken
	}
	return r.check(mayWrite, req)
}

func (r *Relay) handleLogs(w http.ResponseWriter, req *http.Request) {
	name, export := r.cfg.OTLP.Stream, otlp.NewExport(w, req)
	if code, err := r.checkLogs(req); err != nil {
		if code == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		export.Refuse(code, err)
		return
	}
	var body io.Reader
	if req.ProtoMajor == 1 {
		body = pacedBody(req)
	} else {
		body = &timedCall{req.Body, http.NewResponseController(w), time.Now().Add(callGrace)}
	}
	var result api.Result
	payload, err := export.Open(body)
	if err == nil {
		result, err = r.post(name, req.Header, ingest.Body{Reader: payload, Length: payload.Length, Encoding: payload.Encoding, Logs: payload.Format})
	}
	switch {
	case err != nil:
		export.Refuse(r.refusal(name, err), err)
	case result.Rejected > 0:
		export.Accept(result.Rejected+result.Dropped, fmt.Sprintf("record %d: %s", result.Errors[0].Line, result.Errors[0].Error))
	default:
		export.Accept(result.Dropped, "dropped by the stream's overflow policy")
	}
}

// A timedCall is the body of one of a connection's many calls, so it has deadlines of its own.
// No newcomer can take its place, so it must keep up a fair rate.
type timedCall struct {
	body    io.Reader
	control *http.ResponseController
	due     time.Time
}

func (c *timedCall) Read(p []byte) (int, error) {
	if err := c.control.SetReadDeadline(time.Now().Add(min(bodySilence, time.Until(c.due)))); err != nil {
		return 0, err
	}
	n, err := c.body.Read(p)
	c.due = c.due.Add(time.Duration(n) * time.Second / fairRate)
	return n, err
}

const (
	// maxGRPC, by default, is the most connections, and the most calls on them all. It is low
	// because HTTP/2 takes three goroutines a connection, and reads ahead of its handlers.
	maxGRPC = 128
	// maxCalls is the most that one connection has under way. Its others wait at the sender.
	maxCalls = 8
	// callGrace is how far a call may fall behind [fairRate]. Exporters give up after as long.
	callGrace = 10 * time.Second
)

func (r *Relay) maxGRPC() int { return cmp.Or(r.cfg.Admission.MaxConns, maxGRPC) }

func (r *Relay) listenGRPC(admission link.Admission) (*link.Listener, error) {
	admission.MaxConns = min(admission.MaxConns, r.maxGRPC())
	return r.admit(r.cfg.OTLP.GRPC, admission)
}

// An h2Listener adds TLS that offers HTTP/2.
type h2Listener struct {
	*link.Listener
	secure *tls.Config
}

func (r *Relay) overH2(admitted *link.Listener) net.Listener {
	if r.cfg.TLS == nil {
		return admitted
	}
	return h2Listener{admitted, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		secure := r.certificates.Load().Clone()
		secure.NextProtos = []string{"h2"}
		return secure, nil
	}}}
}

func (l h2Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return link.ConnOf(accepted).ServeTLS(l.secure), nil
}

func (r *Relay) serveGRPC(ctx context.Context) error {
	server := &http.Server{
		Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxCalls, MaxReadFrameSize: 16 << 10, WriteByteTimeout: bodySilence,
			// A handler never waits for memory as it reads, so this fills only while the processors are short.
			MaxReceiveBufferPerConnection: 128 << 10, MaxReceiveBufferPerStream: 128 << 10,
		},
		MaxHeaderBytes: maxHeadBytes, ReadHeaderTimeout: headerSilence, IdleTimeout: idleSilence,
		ConnState: link.ConnState,
		ErrorLog:  r.connectionLog(),
	}
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	// Calls are bounded as requests are on the HTTP listener, where each has a connection.
	calls := make(await.Turn, r.maxGRPC())
	return serveUntil(ctx, server, r.overH2(r.grpc), func(w http.ResponseWriter, req *http.Request) {
		switch refuse, tooLarge := otlp.NewExport(w, req).Refuse, checkHead(req); {
		case req.Method != http.MethodPost || req.URL.Path != otlp.GRPCPath:
			refuse(http.StatusNotFound, errors.New("the relay takes only logs"))
		case tooLarge != nil:
			refuse(http.StatusRequestEntityTooLarge, tooLarge)
		case !calls.TryTake():
			refuse(http.StatusServiceUnavailable, weir.Busy(time.Second, errors.New("too many calls at once")))
		default:
			defer calls.Release()
			r.handleLogs(w, req)
		}
	})
}
