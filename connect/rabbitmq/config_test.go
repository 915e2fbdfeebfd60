package rabbitmq_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestBadConfigsAreRefused(t *testing.T) {
	const url = "amqp://weir:" + Password + "@127.0.0.1"
	refused := func(err error, want string) {
		t.Helper()
		Contains(t, fmt.Sprint(err), want)
		if strings.Contains(fmt.Sprint(err), Password) {
			t.Errorf("the password shows: %v", err)
		}
	}
	for bad, want := range map[string]string{
		"":                                       "must start with",
		"http://weir:" + Password + "@127.0.0.1": "must start with",
		"amqp://":                                "malformed",
		url + ":70000":                           "malformed",
		url + "?heartbeat=" + Password:           "malformed",
		"amqp://weir:" + Password + "%@127.0.0.1":   "malformed",
		"amqp://weir:1/" + Password + "@127.0.0.1":  "malformed",
		"amqp://weir:1#" + Password + "@127.0.0.1":  "malformed",
		"amqp://weir:1@" + Password + "/@127.0.0.1": "malformed",
		url + "?cacertfile=ca.pem":                  "not amqps",
	} {
		_, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: bad, Queue: "q"})
		refused(err, want)
	}
	for want, cfg := range map[string]rabbitmq.SourceConfig{
		"queue is required": {},
		"AMQP allows 255":   {Queue: strings.Repeat("q", 256)},
		"not classic":       {Queue: "q", QueueType: "stream"},
		"prefetch -1":       {Queue: "q", Prefetch: -1},
		"prefetch 65536":    {Queue: "q", Prefetch: 1 << 16},
		"hold is negative":  {Queue: "q", Hold: -1},
		"needs an exchange": {Queue: "q", Bindings: []rabbitmq.Binding{{Key: "k"}}},
		"is not direct":     {Queue: "q", Bindings: []rabbitmq.Binding{{Exchange: "e", ExchangeType: "tropic"}}},
		"url is not amqps":  {Queue: "q", TLS: &tls.Config{}},
	} {
		cfg.URL = url
		_, err := rabbitmq.NewSource(cfg)
		refused(err, want)
	}
	for want, cfg := range map[string]rabbitmq.SinkConfig{
		"give a queue":      {},
		"not both":          {Queue: "q", Exchange: "e"},
		"needs an exchange": {Queue: "q", RoutingKey: "k"},
		"needs a queue":     {Exchange: "e", QueueType: rabbitmq.Quorum},
		"delay exchange":    {Queue: strings.Repeat("q", 250), Delay: delayInBody},
	} {
		cfg.URL = url
		_, err := rabbitmq.NewSink(cfg)
		refused(err, want)
	}
	s := Must(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, Queue: "q"}))
	defer s.Close()
	_, err := s.Retry(nil, time.Second, 0)
	refused(err, "above zero")
}

func TestFailuresToConnectAreOutagesWithoutThePassword(t *testing.T) {
	f := parallel(t)
	for want, url := range map[string]string{
		"connection refused": strings.Replace(f.URL, f.Address, FreeAddress(), 1),
		"password":           strings.Replace(f.URL, Password, Password+"2", 1),
		"vhost":              f.URL + "missing",
	} {
		s, sink := f.source(rabbitmq.SourceConfig{URL: url}), f.sink(rabbitmq.SinkConfig{URL: url})
		written := make(chan error) // The broker takes seconds over a refusal.
		go func() { written <- sink.Write(t.Context(), Messages(0, "a")) }()
		_, fetchErr := s.Fetch(t.Context(), weir.Size{Count: 1})
		writeErr := <-written
		Equal(t, "Write", Results(writeErr), "outage")
		for _, err := range []error{fetchErr, s.Stats().Err, writeErr} {
			text := fmt.Sprint(err)
			Contains(t, text, want)
			Equal(t, "the password shows", strings.Contains(text, Password), false)
		}
	}
}

func TestASilentBrokerHoldsNobody(t *testing.T) {
	t.Parallel()
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	url := "amqp://" + listener.Addr().String()

	s := Must(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, Queue: "q"}))
	fetched := make(chan error)
	go func() {
		_, err := s.Fetch(t.Context(), weir.Size{Count: 1})
		fetched <- err
	}()
	defer Must(listener.Accept()).Close()
	Equal(t, "Close", s.Close(), nil)
	Equal(t, "Fetch", <-fetched, weir.ErrClosed)

	sink := Must(rabbitmq.NewSink(rabbitmq.SinkConfig{URL: url, Queue: "q"}))
	defer sink.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	Equal(t, "Write", Results(sink.Write(ctx, Messages(0, "a"))), "outage")
}

// terminateTLS stands before the broker, and returns its URL and whom to trust.
func (f *fixture) terminateTLS() (string, *tls.Config) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(certified.Certificate())

	listener := Must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: certified.TLS.Certificates}))
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server := Must(net.Dial("tcp", f.Address))
			for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
				running.Go(func() {
					_, _ = io.Copy(ends[0], ends[1])
					ends[0].Close()
				})
			}
		}
	})
	f.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return "amqps://weir:" + Password + "@" + listener.Addr().String(), trust
}

func TestTLS(t *testing.T) {
	f := parallel(t)
	url, trust := f.terminateTLS()
	Contains(t, Write(t, f.sink(rabbitmq.SinkConfig{URL: url}), Messages(0, "a"), "outage"), "certificate")
	Write(t, f.sink(rabbitmq.SinkConfig{URL: url, TLS: trust}), Messages(0, "a"), "ok")
	Equal(t, "fetched", bodies(f.fetch(f.source(rabbitmq.SourceConfig{URL: url, TLS: trust}), 1).Messages), []string{"a"})
	Equal(t, "the caller's config", trust.ServerName, "")
}
