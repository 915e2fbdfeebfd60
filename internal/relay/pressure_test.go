package relay

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir/internal/config"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/link"
)

// stalled has a sink that is down until the directory out exists.
const stalled = "streams: {s: {buffer: {max_size: 64KiB, overflow: %s}, sinks: {k: {type: file, path: DIR/out/events}}}}"

func (f *fixture) release() { Equal(f.T, "error", os.Mkdir(filepath.Join(f.dir, "out"), 0o700), nil) }

func TestAFullBufferPushesBackAndLosesNothing(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), fmt.Sprintf(stalled, "block"))
	events := numbered(0, 90, 1000)
	f.Post("s", ndjson(events[:60]))
	answer := f.Do(503, http.MethodPost, "/v1/streams/s", ndjson(events[60:])+"\nbad")
	Equal(t, "Retry-After", answer.Header.Get("Retry-After"), "1")
	Contains(t, answer.Body, `the buffer is full"}`)

	status := f.Status()
	Contains(t, status.Bottleneck, "buffer of stream s is full because sink k is down, with 60 events waiting: ", "out/events")
	Equal(t, "refused and dead", [...]uint64{status.Streams["s"].Refused, status.Streams["s"].Dead}, [...]uint64{1, 0})
	f.Post("other", a)
	Equal(t, "another stream", f.delivered("other"), []string{a})

	f.release()
	f.AwaitSink("s", "k", Drained)
	f.Post("s", ndjson(events[60:]))
	f.AwaitSink("s", "k", Drained)
	SameList(t, "events", f.lines("out/events"), events)
	Contains(t, f.Status().Bottleneck, "No bottleneck")
}

func TestDropsAddUp(t *testing.T) {
	t.Parallel()
	for _, overflow := range []string{"drop_newest", "drop_oldest", "sample"} {
		f := start(t, t.TempDir(), fmt.Sprintf(stalled, overflow))
		for i := range 30 {
			result := f.Post("s", ndjson(numbered(i*10, 10, 1000)))
			Equal(t, "accepted and dropped", result.Accepted+result.Dropped, 10)
		}
		f.release()
		sink, stream := f.AwaitSink("s", "k", Drained), f.Status().Streams["s"]
		Equal(t, "delivered", int(sink.Delivered), len(f.lines("out/events")))
		Equal(t, "counts", [...]uint64{stream.Accepted, sink.Delivered + sink.Dropped, stream.Dropped}, [...]uint64{300, 300, sink.Dropped})
	}
}

func TestBodiesLargerThanTheBudgetDoNotDeadlock(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "memory: 1MiB\nstreams: {s: {sinks: {k: {type: file, path: DIR/events}}}}")
	events := append(numbered(0, 500, 2000), numbered(500, 1, 1<<20)...)
	var senders sync.WaitGroup
	for encoding, body := range map[string]string{"": ndjson(events), "gzip": gzipped(ndjson(events)), "zstd": zstded(ndjson(events))} {
		for range 4 {
			senders.Go(func() {
				for range 50 {
					if Must(f.Try(http.MethodPost, "/v1/streams/s", body, "Content-Encoding", encoding)).Code != 503 {
						return
					}
				}
			})
		}
	}
	senders.Wait()
	f.AwaitSink("s", "k", Drained)
	lines := f.lines("events")
	Equal(t, "lines", len(lines), 12*len(events))
	for request := range slices.Chunk(lines, len(events)) {
		SameList(t, "one request's events", request, events)
	}
}

// begin sends the start of a request, and no more.
func (f *fixture) begin(length int, start string) net.Conn {
	c := Must(net.Dial("tcp", f.Address))
	f.T.Cleanup(func() { c.Close() })
	Must(fmt.Fprintf(c, "POST /v1/streams/s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", length, start))
	return c
}

func answerOn(c net.Conn) int {
	var (
		protocol string
		code     int
	)
	Must(fmt.Fscan(c, &protocol, &code))
	return code
}

func TestSilentClientsHoldNobodyUp(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "memory: 1MiB")
	var silent []net.Conn
	for range 100 {
		silent = append(silent, f.begin(40_000+len(a), strings.Repeat(" ", 40_000)))
	}
	events := numbered(0, 1000, 200)
	f.Post("s", ndjson(events))

	Must(io.WriteString(silent[0], a))
	Equal(t, "answer to the one that finishes", answerOn(silent[0]), 200)
	Must(io.WriteString(silent[1], a[:3]))
	Equal(t, "error", silent[1].(*net.TCPConn).CloseWrite(), nil)
	Equal(t, "answer to one that is cut short", answerOn(silent[1]), 400)
	Equal(t, "answer to one that announces too much", answerOn(f.begin(32<<20+1, "")), 413)
	SameList(t, "events", f.delivered("s"), append(events, a))
	f.relay.listener.expire(clock() + bodySilence)
	Equal(t, "answer to one that stays silent", answerOn(silent[2]), 408)
}

func TestANewcomerTakesThePlaceOfTheIdlestConnection(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "connections: {max: 4}")
	idlest := f.begin(100, "{")
	Eventually(t, "the relay is waiting for the first", func() bool {
		f.relay.listener.mu.Lock()
		defer f.relay.listener.mu.Unlock()
		return len(f.relay.listener.conns) == 1
	})
	for range 4 {
		f.begin(100, "{")
		defer Must(net.Dial("tcp", f.Address)).Close()
	}
	Equal(t, "answer", answerOn(f.begin(len(a), a)), 200)
	if n, _ := idlest.Read(make([]byte, 1)); n != 0 {
		t.Fatal("the idlest connection was answered, not closed")
	}
}

func TestARegularKeepsItsConnectionWhileNewcomersWait(t *testing.T) {
	t.Parallel()
	uplink := Must(link.New(link.Config{}))
	defer uplink.Close()
	l := Must((&Relay{link: uplink, cfg: config.Config{Listen: "127.0.0.1:0", Admission: link.Admission{MaxConns: 2}}}).listenHTTP(link.Admission{}))
	defer l.Close()
	arrive := func() {
		c := Must(net.Dial("tcp", l.Addr().String()))
		t.Cleanup(func() { c.Close() })
	}
	seated := func() *conn {
		arrive()
		c := Must(l.Accept()).(*conn)
		c.resume()
		t.Cleanup(func() { c.Close() })
		return c
	}
	first, second := seated(), seated()
	for range 2 {
		Equal(t, "kept while nobody waits", []bool{l.mayStay(first), l.mayStay(second)}, []bool{true, true})
	}
	arrive()
	go l.Accept() //nolint:errcheck // It ends with the listener.
	Eventually(t, "the second is to make way", func() bool {
		Equal(t, "the first is kept", l.mayStay(first), true)
		return !l.mayStay(second)
	})
	l.track(first, http.StateIdle)
	l.track(second, http.StateIdle)
	Eventually(t, "one is displaced", func() bool { return l.Stats().Admitted == 3 })
	_, err := first.Write([]byte("still there"))
	Equal(t, "the one that has been idle for longer", err, nil)
}

func TestARegularThatIsIdleMakesWayForItsOwnAddress(t *testing.T) {
	t.Parallel()
	uplink := Must(link.New(link.Config{}))
	defer uplink.Close()
	l := Must((&Relay{link: uplink, cfg: config.Config{Listen: "127.0.0.1:0"}}).listenHTTP(link.Admission{MaxPerAddr: 1}))
	defer l.Close()
	defer Must(net.Dial("tcp", l.Addr().String())).Close()
	regular := Must(l.Accept()).(*conn)
	defer regular.Close()
	for range 2 {
		l.mayStay(regular)
	}
	Equal(t, "it is a regular", regular.regular, true)
	l.track(regular, http.StateIdle)
	time.Sleep(patience)
	defer Must(net.Dial("tcp", l.Addr().String())).Close()
	go l.Accept() //nolint:errcheck // It ends with the listener.
	Eventually(t, "the newcomer is dealt with", func() bool { s := l.Stats(); return s.Admitted+s.Refused == 2 })
	Equal(t, "refused", l.Stats().Refused, 0)
}

func TestAHandshakeUnderWayIsDisplacedLast(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	yaml, trust := certify(t, dir)
	f := start(t, dir, yaml+withGRPC+"connections: {max: 2}")
	for _, l := range []*link.Listener{f.relay.listener.Listener, f.relay.grpc} {
		dial := func() net.Conn {
			before, c := l.Stats().Admitted, Must(net.Dial("tcp", l.Addr().String()))
			t.Cleanup(func() { c.Close() })
			Eventually(t, "it is admitted", func() bool { return l.Stats().Admitted > before })
			return c
		}
		oldest, silent := dial(), dial()
		slow := trust.Clone()
		slow.ServerName, slow.VerifyConnection = "127.0.0.1", func(tls.ConnectionState) error {
			dial()
			return nil
		}
		Equal(t, "the handshake", tls.Client(oldest, slow).Handshake(), nil)
		Equal(t, "error", silent.SetReadDeadline(time.Now().Add(10*time.Second)), nil)
		_, err := silent.Read(make([]byte, 1))
		Equal(t, "what the silent one reads", err, io.EOF)
	}
}

// It is not parallel, since a relay that stops waits only a few seconds.
func TestStoppingFinishesWhatIsInFlight(t *testing.T) {
	f := start(t, t.TempDir(), "")
	body := strings.Repeat(" ", 5<<20) + a
	c := f.begin(len(body), body[:len(body)-1])
	Eventually(t, "the body is being read", func() bool { return len(Must(os.ReadDir(filepath.Join(f.dir, "data", "spool")))) > 0 })
	go f.stop()
	Eventually(t, "intake has stopped", func() bool {
		c, err := net.Dial("tcp", f.Address)
		return err != nil || c.Close() != nil
	})

	Must(io.WriteString(c, "}"))
	Equal(t, "answer", answerOn(c), 200)
	f.stop()
	Equal(t, "events", f.database().Column("SELECT body FROM events"), []string{a})
}

func TestDefaultSinksShareOneWindow(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "memory: 4MiB")
	f.Post("first", a)
	f.delivered("first")
	db := f.database()
	db.Exec("BEGIN IMMEDIATE")
	events := numbered(0, 40, 10_000)
	for i := range 20 {
		f.Post(fmt.Sprint("s", i), ndjson(events))
	}
	Contains(t, f.AwaitSink("s0", defaultSink, InState("busy")).LastError, "locked")
	held := 0
	for _, s := range f.relay.openStreams() {
		held += s.sinks[defaultSink].delivery.Stats().InFlight.Bytes
	}
	if held > int(f.relay.memory.defaults.bytes) {
		t.Fatalf("%d bytes are held, of a share of %d", held, f.relay.memory.defaults.bytes)
	}

	db.Exec("ROLLBACK")
	for i := range 20 {
		SameList(t, "events", f.delivered(fmt.Sprint("s", i)), events)
	}
}
