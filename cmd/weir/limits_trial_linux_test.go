package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weirflow/weir/connect/otlp"
	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

// A trial is a relay under load. Its clients keep their connections to the end.
type trial struct {
	*process
	grpcAddress, wireAddress, syslogAddress string

	trust     *tls.Config // nil without TLS
	ctx       context.Context
	lingering sync.WaitGroup

	mu      sync.Mutex
	stored  uint64
	slowest map[int]time.Duration // by final status
}

// start runs a relay whose sinks are stalled. It has only the listeners that the loads
// are named for, and so as many connections on those as it ever may.
func (tr *trial) start(t *testing.T, secure bool, names string) {
	const sink = "sinks: {k: {type: file, path: absent/%s}}"
	yaml := "streams:\n  urgent: {priority: high, " + fmt.Sprintf(sink, "urgent") + "}\n"
	for _, stream := range []string{"s", "small", "large"} {
		yaml += fmt.Sprintf("  %s: {"+sink+"}\n", stream, stream)
	}
	if strings.Contains(names, "syslog") {
		yaml += fmt.Sprintf("  logs: {sources: {in: {type: syslog, listen: %q}}, buffer: {max_size: 1MiB}, "+sink+"}\n", tr.syslogAddress, "logs")
	}
	yaml += "otlp:\n  stream: s\n"
	if strings.Contains(names, "grpc") {
		yaml += fmt.Sprintf("  grpc: %q\n", tr.grpcAddress)
	}
	if strings.Contains(names, "wire") {
		yaml += fmt.Sprintf("wire: {listen: %q}\n", tr.wireAddress)
	}
	if secure {
		certificate := NewCertificate()
		yaml, tr.trust = yaml+"tls: {cert: "+WriteFile(t, t.TempDir(), "relay.pem", string(certificate.PEM()))+"}", certificate.Trust()
	}
	tr.process = newProcess(t, yaml)
	tr.cmd = exec.Command(binary, "run", "--config", "weir.yaml", "--listen", tr.Address)
	tr.cmd.Dir, tr.cmd.Stderr, tr.cmd.SysProcAttr = tr.dir, t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Equal(t, "error", tr.cmd.Start(), nil)
}

// try puts the named loads on a relay, beside senders that are well behaved.
func try(t *testing.T, secure bool, names []string, clients func(load) int) {
	ctx, end := context.WithCancel(t.Context())
	tr := &trial{grpcAddress: FreeAddress(), wireAddress: FreeAddress(), syslogAddress: FreeAddress(), ctx: ctx, slowest: map[int]time.Duration{}}
	defer tr.lingering.Wait()
	defer end()
	tr.start(t, secure, fmt.Sprint(names))
	good, batch := tr.transport(false), strings.Repeat(a+"\n", 1000)
	senders := []*goodSender{{stream: "good", events: 1000, send: func() { tr.post(good, "good", batch) }}}
	if strings.Contains(fmt.Sprint(names), "wire") {
		senders = append(senders, &goodSender{stream: "urgent", events: 1, send: tr.goodProducer()})
	}
	for _, s := range senders {
		s.send()
		s.send() // It is a regular.
	}

	var loading, sending sync.WaitGroup
	loaded, done := context.WithCancel(ctx)
	for _, s := range senders {
		sending.Go(func() { s.run(loaded) })
	}
	for _, name := range names {
		for _, l := range loads[name] {
			for range clients(l) {
				loading.Go(func() { l.client(tr) })
			}
		}
	}
	loading.Wait()
	done()
	sending.Wait()

	var answer string
	Eventually(t, "the relay gives its status", func() bool {
		_, answer = tr.exchange(good, Must(http.NewRequest(http.MethodGet, tr.url("/v1/status"), nil)))
		return strings.HasPrefix(answer, "{")
	})
	streams := Decode[api.Status](answer)[0].Streams
	t.Logf("peak %d MiB; slowest by status %v", tr.peakMiB(), tr.slowest)
	Equal(t, "events of the load accepted", streams["s"].Accepted, tr.stored)
	for _, s := range senders {
		slices.Sort(s.waits)
		t.Logf("the %s sender waited %v at the median and %v at most", s.stream, s.waits[len(s.waits)/2], slices.Max(s.waits))
		Equal(t, s.stream+" events accepted", streams[s.stream].Accepted, s.events*uint64(2+len(s.waits)))
	}
	if tr.peakMiB() > mostMiB {
		t.Errorf("the relay took more than %d MiB", mostMiB)
	}
}

// A goodSender sends so many events ten times a second.
type goodSender struct {
	stream string
	events uint64
	send   func()
	waits  []time.Duration
}

// run goes on a little after ctx ends, since the relay may have yet to act on what the kernel took for it.
func (s *goodSender) run(ctx context.Context) {
	for more := 3; more > 0; <-time.After(100 * time.Millisecond) {
		if ctx.Err() != nil {
			more--
		}
		began := time.Now()
		s.send()
		s.waits = append(s.waits, time.Since(began))
	}
}

func (tr *trial) post(transport *http.Transport, stream, events string) {
	if code, answer, _ := tr.insist(transport, request{path: "/v1/streams/" + stream, body: func() []byte { return []byte(events) }}); code != http.StatusOK {
		tr.T.Errorf("good events got %d %s", code, answer)
	}
}

func (tr *trial) atEnd(do func()) { context.AfterFunc(tr.ctx, do) }

func (tr *trial) url(path string) string {
	address := tr.Address
	if path == otlp.GRPCPath {
		address = tr.grpcAddress
	}
	if tr.trust != nil {
		return "https://" + address + path
	}
	return "http://" + address + path
}

// transport returns a client of one connection.
func (tr *trial) transport(h2 bool) *http.Transport {
	transport := &http.Transport{TLSClientConfig: tr.trust.Clone(), MaxConnsPerHost: 1, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!h2)
	transport.Protocols.SetHTTP2(h2)
	transport.Protocols.SetUnencryptedHTTP2(h2)
	tr.atEnd(transport.CloseIdleConnections)
	return transport
}

// exchange gives 503 for whatever a sender would retry.
func (tr *trial) exchange(transport *http.Transport, req *http.Request) (code int, answer string) {
	response, err := transport.RoundTrip(req)
	if err != nil {
		return http.StatusServiceUnavailable, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch status := response.Header.Get("Grpc-Status"); {
	case err != nil || status == "14":
		return http.StatusServiceUnavailable, ""
	case status != "":
		return http.StatusBadRequest, response.Header.Get("Grpc-Message")
	}
	return response.StatusCode, string(body)
}

// insist returns the final answer, and how long its attempt took once it was connected.
func (tr *trial) insist(transport *http.Transport, r request) (code int, answer string, took time.Duration) {
	key, body := rand.Text(), r.body()
	for pause, first := 10*time.Millisecond, time.Now(); time.Since(first) < 5*time.Minute; pause = min(2*pause, 2*time.Second) {
		req := Must(http.NewRequest(http.MethodPost, tr.url(r.path), bytes.NewReader(body)))
		req.Header = http.Header{"Content-Type": {r.mediaType}, "Content-Encoding": {r.encoding}, "Idempotency-Key": {key}}
		// With TLS, this leaves out the wait for a place. Without, a client cannot tell when it has one.
		var began atomic.Pointer[time.Time]
		req = req.WithContext(httptrace.WithClientTrace(tr.ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { began.Store(new(time.Now())) }}))
		if code, answer = tr.exchange(transport, req); code != http.StatusServiceUnavailable {
			return code, answer, time.Since(*began.Load())
		}
		<-time.After(pause)
	}
	return code, answer, 0
}

func (r request) send(tr *trial) {
	code, answer, took := tr.insist(tr.transport(r.mediaType == grpc), r)
	if code != r.code || !strings.Contains(answer, r.says) {
		tr.T.Errorf("%s %s %.20q: got %d %.200q, want %d %q", r.mediaType, r.encoding, r.body(), code, answer, r.code, r.says)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.stored, tr.slowest[code] = tr.stored+r.events, max(tr.slowest[code], took)
}

// saying is a client that says so much, and then no more.
func saying(text string) func(*trial) {
	return func(tr *trial) { tr.say(tr.Address, "http/1.1", text, time.Time{}) }
}

func sayingOverH2(text string) func(*trial) {
	return func(tr *trial) { tr.say(tr.grpcAddress, "h2", text, time.Time{}) }
}

// say does not mind being turned away or cut off, which is the relay's right.
func (tr *trial) say(address, protocol, text string, deadline time.Time) {
	// It has an address of its own, since the relay holds silence against an address.
	conn, err := (&net.Dialer{Deadline: deadline, LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", address)
	if err != nil {
		if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ETIMEDOUT) && !os.IsTimeout(err) {
			tr.T.Error(err)
		}
		return
	}
	_ = conn.(*net.TCPConn).SetLinger(0) // The next trial needs the port.
	tr.atEnd(func() { conn.Close() })
	var to io.Writer = conn
	_ = conn.SetDeadline(deadline)
	// What begins as a record of a handshake is to be taken for one.
	if tr.trust != nil && !strings.HasPrefix(text, "\x16") {
		to = tls.Client(conn, &tls.Config{RootCAs: tr.trust.RootCAs, ServerName: "127.0.0.1", NextProtos: strings.Fields(protocol)})
	}
	if _, err := io.WriteString(to, text); err != nil {
		conn.Close()
	}
}
