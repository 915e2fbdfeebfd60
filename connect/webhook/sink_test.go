package webhook_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestFormats(t *testing.T) {
	const pretty = "{\r\n \"n\": 12345678901234567890.0,\n \"n\": \"\\u00e9 \\n\"\n}"
	const compact = `{"n":12345678901234567890.0,"n":"\u00e9 \n"}`
	long := `{"s":"` + strings.Repeat("x", 100_000) + `"}`
	eachProtocol(t, func(t *testing.T, protocol string) {
		for name, want := range map[string]struct {
			contentType string
			bodies      []string
		}{
			"ndjson": {"application/x-ndjson", []string{"{}\n" + compact + "\n" + long + "\n"}},
			"array":  {"application/json", []string{"[{}," + pretty + "," + long + "]"}},
			"object": {"application/json", []string{"{}", pretty, long}},
		} {
			for _, gzip := range []bool{false, true} {
				cfg := webhook.Config{Gzip: gzip}
				Equal(t, "parsing", cfg.Format.UnmarshalText([]byte(name)), nil)
				Equal(t, "name", cfg.Format.String(), name)
				var r recorder
				sink := serve(t, protocol, r.handle).sink(t, cfg)
				msgs := messages("{}", pretty, long)
				write(t, sink, "ok", msgs)
				write(t, sink, "ok", nil)

				SameList(t, name, r.bodies(), want.bodies)
				Equal(t, "the caller's messages", msgs, messages("{}", pretty, long))
				last := r.requests()[len(want.bodies)-1]
				Equal(t, "type", last.Header.Get("Content-Type"), want.contentType)
				Equal(t, "HTTP/2", last.ProtoMajor == 2, protocol == http2)
				Equal(t, "has a length", last.ContentLength > 0, true)
				Equal(t, "compressed", last.ContentLength < 10_000, gzip)
			}
		}
	})
}

func TestBodyThatIsNotJSONIsRejectedAlone(t *testing.T) {
	for format, want := range map[webhook.Format]string{webhook.NDJSON: "1\n2\n", webhook.Array: "[1,2]"} {
		for _, bad := range []string{"", " ", "\n", "text", `{"a":`, "{},{}", "{}\n{}", "{}{}", "\"a\nb\"", "1]"} {
			var r recorder
			sink := serve(t, plain, r.handle).sink(t, webhook.Config{Format: format})
			write(t, sink, "[rejected][ok][rejected][ok]", messages(bad, "1", bad, "2"))
			write(t, sink, "[rejected][rejected]", messages(bad, bad))
			write(t, sink, "rejected", messages(bad))
			SameList(t, "requests", r.bodies(), []string{want})
		}
	}
}

func TestRejectedRequestCondemnsNoMessageBesideABadBody(t *testing.T) {
	write(t, serve(t, plain, answerBodyAsStatus).sink(t, webhook.Config{}), "rejected", messages("400", "bad", "{}"))
}

func TestObjectsStopAtTheFirstFailure(t *testing.T) {
	for second, want := range map[string]string{
		"400": "[ok][rejected][outage]", "413": "[ok][too large][outage]", "429": "[ok][busy][outage]", "500": "[ok][outage][outage]",
	} {
		r := recorder{answer: func(w http.ResponseWriter, req request) { w.WriteHeader(Must(strconv.Atoi(req.body))) }}
		sink := serve(t, plain, r.handle).sink(t, webhook.Config{Format: webhook.Object})
		write(t, sink, want, messages("200", second, "200"))
		SameList(t, "requests", r.bodies(), []string{"200", second})
	}
}

// backlog is a source of one run.
type backlog []weir.Message

func (b *backlog) Commit(context.Context, weir.Progress) error { return nil }

func (b *backlog) Fetch(context.Context, weir.Size) (run weir.Run, _ error) {
	run.Messages, *b = *b, nil
	if run.Messages == nil {
		return run, io.EOF
	}
	return run, nil
}

func TestObjectsThatWereNotSentAreNotGivenUpOn(t *testing.T) {
	r := recorder{answer: func(w http.ResponseWriter, req request) { w.WriteHeader(Must(strconv.Atoi(req.body))) }}
	sink := serve(t, plain, r.handle).sink(t, webhook.Config{Format: webhook.Object})
	source := backlog(messages("400", "200", "500", "201"))
	d := Must(deliver.Open(&source, sink, deliver.Config{AtMostOnce: true}))
	Equal(t, "Run's error", d.Run(t.Context()), nil)
	SameList(t, "requests", r.bodies(), []string{"400", "200", "500", "201"})
}

func TestHeaders(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		var r recorder
		s := serve(t, protocol, r.handle)
		write(t, s.sink(t, webhook.Config{
			URL:     strings.Replace(s.URL, "//", "//ann:p%40ss@", 1) + "/a%2Fb?c=d",
			Headers: map[string]string{"x-team": "ops", "content-type": "text/x-events", "host": "events.test"},
		}), "ok", messages("{}"))
		got := r.requests()[0]
		user, password, _ := got.BasicAuth()
		SameList(t, "request",
			[]string{got.Method, got.RequestURI, user, password, got.Host, got.Header.Get("X-Team"), got.Header.Get("Content-Type"), got.UserAgent()},
			[]string{"POST", "/a%2Fb?c=d", "ann", "p@ss", "events.test", "ops", "text/x-events", "weir"})
	})
}

func TestCertificates(t *testing.T) {
	var r recorder
	s := serve(t, secure, r.handle)
	s.TLS.ClientAuth = tls.RequireAnyClientCert
	Contains(t, write(t, open(t, webhook.Config{URL: s.URL}), "outage", messages("1")), "unknown authority")
	write(t, s.sink(t, webhook.Config{}), "outage", messages("2"))
	config := &tls.Config{Certificates: s.TLS.Certificates}
	write(t, s.sink(t, webhook.Config{TLS: config}), "ok", messages("3"))
	SameList(t, "requests", r.bodies(), []string{"3\n"})
	Equal(t, "the caller's protocols", config.NextProtos, nil)
}

func TestRequestWhoseAnswerIsLostIsNotSentAgain(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		r := recorder{answer: func(_ http.ResponseWriter, req request) {
			if req.body == "2\n" {
				panic(http.ErrAbortHandler)
			}
		}}
		sink := serve(t, protocol, r.handle).sink(t, webhook.Config{})
		write(t, sink, "ok", messages("1"))
		write(t, sink, "outage", messages("2"))
		SameList(t, "requests", r.bodies(), []string{"1\n", "2\n"})
	})
}

func TestServerThatAnswersFirstGetsTheWholeRequest(t *testing.T) {
	for _, protocol := range []string{plain, secure} {
		written, returned, got := make(chan struct{}), make(chan struct{}), make(chan int64)
		s := serve(t, protocol, func(w http.ResponseWriter, req *http.Request) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			<-written
			fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
			<-returned
			n, _ := io.CopyN(io.Discard, buffered, req.ContentLength)
			got <- n
		})
		// It is more than the server's kernel takes unread, and less than the client's does.
		body := `"` + strings.Repeat("x", 400<<10) + `"`
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { close(written) }})
		err := s.sink(t, webhook.Config{Format: webhook.Object}).Write(ctx, messages(body))
		close(returned)
		Equal(t, "bytes that came by "+protocol, <-got, int64(len(body)))
		Equal(t, "error", err, nil)
	}
}

func TestAbandonedRequestIsRecalledThoughTheLastWasAnswered(t *testing.T) {
	ctx, abandon := context.WithCancel(t.Context())
	ending := make(chan error)
	s := serve(t, plain, func(w http.ResponseWriter, req *http.Request) {
		if len(Must(io.ReadAll(req.Body))) < 100 {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			abandon()
			_, err := conn.Read(make([]byte, 1))
			ending <- err
		}
	})
	sink := s.sink(t, webhook.Config{})
	write(t, sink, "ok", events(1000, 200))
	Equal(t, "abandoned", errors.Is(sink.Write(ctx, messages("1")), context.Canceled), true)
	Contains(t, fmt.Sprint(<-ending), "reset")
}

func TestAbandonedRequestIsRecalledAfterAnInterimAnswer(t *testing.T) {
	ctx, abandon := context.WithCancel(t.Context())
	ending := make(chan error)
	s := serve(t, plain, func(w http.ResponseWriter, req *http.Request) {
		Must(io.ReadAll(req.Body))
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		// The client has dealt with the first in full by the time that it sees the second.
		fmt.Fprint(conn, "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n")
		_, err := conn.Read(make([]byte, 1))
		ending <- err
	})
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
		if code == http.StatusContinue {
			abandon()
		}
		return nil
	}})
	Equal(t, "abandoned", errors.Is(s.sink(t, webhook.Config{}).Write(ctx, messages("1")), context.Canceled), true)
	Contains(t, fmt.Sprint(<-ending), "reset")
}

func TestConcurrentWritesKeepTheirConnections(t *testing.T) {
	const writers = 300
	var arrived [3]sync.WaitGroup
	r := recorder{answer: func(w http.ResponseWriter, req request) {
		round := &arrived[req.body[0]-'0']
		round.Done()
		round.Wait()
		fmt.Fprint(w, strings.Repeat("thanks ", 1000))
	}}
	for round := range arrived {
		arrived[round].Add(writers)
	}
	s := serve(t, plain, r.handle)
	sink := s.sink(t, webhook.Config{Gzip: true})
	for round := range arrived {
		var writes sync.WaitGroup
		for range writers {
			writes.Go(func() {
				if err := sink.Write(t.Context(), messages(strconv.Itoa(round))); err != nil {
					t.Error(err)
				}
			})
		}
		writes.Wait()
	}
	// net/http gives up a connection whose writer is slow to report, as under load.
	if n := s.connections.Load(); n >= 2*writers {
		t.Fatalf("%d connections for %d writers", n, writers)
	}
}

// The race detector fails this test if net/http still reads the slice.
func TestCancelledWriteReturnsAndLeavesTheSlice(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		ctx, cancel := context.WithCancel(t.Context())
		returned := make(chan struct{})
		s := serve(t, protocol, func(_ http.ResponseWriter, req *http.Request) {
			cancel()
			_, _ = io.Copy(io.Discard, req.Body)
			<-returned
		})
		msgs := events(20_000, 200)
		err := s.sink(t, webhook.Config{}).Write(ctx, msgs)
		clear(msgs)
		close(returned)
		Equal(t, fmt.Sprint(err), errors.Is(err, context.Canceled), true)
	})
}

func TestClose(t *testing.T) {
	arrived, release, written := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	s := serve(t, plain, func(_ http.ResponseWriter, _ *http.Request) {
		close(arrived)
		<-release
	})
	sink := s.sink(t, webhook.Config{})
	Equal(t, "connections before a write", s.connections.Load(), 0)
	go func() { written <- sink.Write(t.Context(), messages("1")) }()
	<-arrived
	var closing sync.WaitGroup
	closing.Go(func() { sink.Close() })
	refused := func() bool { return errors.Is(sink.Write(t.Context(), nil), weir.ErrClosed) }
	Eventually(t, "writes are refused", refused)
	close(release)
	closing.Wait()
	Equal(t, "the write in progress", <-written, nil)
	Equal(t, "still refused", refused(), true)
}

func TestBadConfig(t *testing.T) {
	const url = "http://127.0.0.1/hunter2"
	for _, c := range []struct {
		cfg  webhook.Config
		want string
	}{
		{webhook.Config{}, "url is required"},
		{webhook.Config{URL: "localhost/hunter2"}, "must start with http"},
		{webhook.Config{URL: "http://:80/hunter2"}, "and a host"},
		{webhook.Config{URL: "http://u:hunter2/@localhost"}, "malformed"},
		{webhook.Config{URL: url + "?a=b c"}, "malformed"},
		{webhook.Config{URL: url + "?a=b#c"}, "malformed"},
		{webhook.Config{URL: "http://localhost:70000"}, "port"},
		{webhook.Config{URL: url, TLS: &tls.Config{}}, "not https"},
		{webhook.Config{URL: url, Format: 3}, "unknown format 3"},
		{webhook.Config{URL: url, Headers: map[string]string{"Key: hunter2": ""}}, "header's name"},
		{webhook.Config{URL: url, Headers: map[string]string{"Key": "hunter2\n"}}, "Key has a line break"},
		{webhook.Config{URL: url, Headers: map[string]string{"Key": "", "key": ""}}, "twice"},
		{webhook.Config{URL: url, Headers: map[string]string{"idempotency-key": "hunter2"}}, "fixed value"},
		{webhook.Config{URL: "http://u:hunter2@localhost", Headers: map[string]string{"Authorization": "x"}}, "not in both"},
		{webhook.Config{URL: url, Reject: []int{302}}, "reject status 302"},
		{webhook.Config{URL: url, Busy: []int{409}, Reject: []int{409}}, "both busy and reject"},
	} {
		_, err := webhook.New(c.cfg)
		Contains(t, fmt.Sprint(err), c.want)
		lacks(t, err.Error(), "hunter2")
	}
	Contains(t, fmt.Sprint(new(webhook.Format).UnmarshalText([]byte("csv"))), `"csv"`, "ndjson, array or object")
}
