package relay

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func (f *fixture) awaitAccepted(stream string, n int) {
	f.T.Helper()
	Eventually(f.T, "they are accepted", func() bool { return int(f.relay.Status().Streams[stream].Accepted) >= n })
}

func TestAPortsConnectionsOutlastReloads(t *testing.T) {
	t.Parallel()
	address, dir := FreeAddress(), t.TempDir()
	secure, client := certify(t, dir)
	yaml := func(source string, batch int) string {
		return secure + fmt.Sprintf("streams: {s: {sources: {%s}, sinks: {k: {type: file, path: DIR/events, batch: %d}}}}", source, batch)
	}
	source := fmt.Sprintf("in: {type: tcp, listen: '%s'}", address)
	f := start(t, dir, yaml(source, 1000))
	c := Must(tls.Dial("tcp", address, client))
	defer c.Close()
	events := numbered(0, 6000, 30)
	for i := range 5 {
		Must(fmt.Fprintln(c, ndjson(events[i*1000:][:1000])))
		Equal(t, "error", f.relay.Reload(configIn(t, dir, yaml(source, 1001+i))), nil)
	}

	taken := fmt.Sprintf("other: {type: tcp, listen: '%s'}", f.Address)
	Contains(t, fmt.Sprint(f.relay.Reload(configIn(t, dir, yaml(taken, 1000)))), "source other of stream s", "in use")
	Eventually(t, "the status counts them", func() bool { return f.relay.Status().Streams["s"].Sources["in"].Received == 5000 })

	// A source that is changed first takes what was sent, and its successor has its address.
	Must(fmt.Fprint(c, ndjson(events[5000:])))
	Equal(t, "error", f.relay.Reload(configIn(t, dir, yaml(strings.Replace(source, "tcp", "syslog", 1), 1000))), nil)
	Equal(t, "the sender is told", len(Must(io.ReadAll(c))), 0)
	c = Must(tls.Dial("tcp", address, client))
	Must(fmt.Fprint(c, "<0>a"))
	c.Close()
	f.awaitAccepted("s", len(events)+1)
	Eventually(t, "they are written", func() bool { return Drained(f.relay.Status().Streams["s"].Sinks["k"]) })
	SameList(t, "events", f.lines("events"), append(events, `{"facility":"kern","severity":"emerg","message":"a","peer":"127.0.0.1"}`))
}

func TestAStopWithAFullBufferLosesNothingThatWasSent(t *testing.T) {
	t.Parallel()
	address := FreeAddress()
	yaml := fmt.Sprintf("streams: {s: {buffer: {max_size: 64KiB}, sources: {in: {type: tcp, listen: '%s'}}, sinks: {k: {type: file, path: DIR/out/events}}}}", address)
	f := start(t, t.TempDir(), yaml)
	c := Must(net.Dial("tcp", address))
	defer c.Close()
	events := append(numbered(0, 300, 1000), numbered(300, 1, 100<<10)...)
	Must(fmt.Fprint(c, ndjson(events)))
	Eventually(t, "the buffer is full", func() bool { return f.Status().Streams["s"].Blocked != "" })
	f.stop()

	f.release()
	f = start(t, f.dir, yaml)
	Eventually(t, "the one that cannot fit is a dead letter", func() bool { return len(f.Dead("s")) == 1 })
	f.awaitAccepted("s", 300)
	f.AwaitSink("s", "k", Drained)
	SameList(t, "events", f.lines("out/events"), events[:300])
}

func TestListeningBeyondLoopbackIsDeliberate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certify(t, dir)
	const open = "streams: {s: {sources: {in: {type: syslog, listen: ':5514'%s}}}}\n"
	for yaml, want := range map[string]string{
		fmt.Sprintf(open, "") + "token: t":                                      "list their networks in allow",
		fmt.Sprintf(open, "") + "tls: {cert: DIR/relay.pem}":                    "give tls a ca",
		fmt.Sprintf(open, "") + "tls: {cert: DIR/relay.pem, ca: DIR/relay.pem}": "<nil>",
		fmt.Sprintf(open, ", allow: [10.0.0.0/8, '::1']"):                       "<nil>",
		fmt.Sprintf(open, ", allow: 10.0.0.1}, b: {type: tcp, listen: ':5514'"): "is also the address",
		"otlp: {grpc: ':4317'}":                                                 "needs a token",
	} {
		Contains(t, fmt.Sprint(Check(configIn(t, dir, yaml))), want)
	}
}
