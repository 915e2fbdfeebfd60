package relay

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestAnOutageBlamesNoEventAndSkipStillWorks(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), fmt.Sprintf(stalled, "block"))
	f.Post("s", a)
	f.AwaitSink("s", "k", func(k api.SinkStatus) bool { return k.Blocker != nil })
	Contains(t, f.Status().Bottleneck, "is down, with 1 event waiting: ")
	f.Do(200, http.MethodPost, "/v1/streams/s/sinks/k/skip", "")
	f.AwaitSink("s", "k", func(k api.SinkStatus) bool { return k.Dead == 1 })
}

func TestWhatIsParkedCountsTowardsFillingTheBuffer(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{`"c"`: 500})
	f := start(t, t.TempDir(), "streams: {s: {key: customer.id, sinks: {k: {type: http, url: "+receiver.URL+"}}}}")
	Eventually(t, "all is parked, and there is a time to fill", func() bool {
		f.Post("s", ndjson(append(orders("c", 1000), orders("a", 1)...)))
		var s api.StreamStatus
		Eventually(t, "all is parked, or no key is stuck yet", func() bool {
			s = f.Status().Streams["s"]
			return s.BacklogBytes == 0 || s.Sinks["k"].StuckKeys == 0
		})
		return s.BacklogBytes == 0 && s.ParkedBytes > 0 && s.FillSeconds != nil
	})
}

func TestAnErrorIsShownOnOneLine(t *testing.T) {
	Equal(t, "text", errorText(errors.New("failed to connect:\n\trefused")), "failed to connect: refused")
}

func TestAClientThatHangsUpOnAListingIsNotLogged(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "streams: {s: {sinks: {k: {type: stdout}}}}")
	f.Post("s", ndjson(numbered(0, 4000, 4000)))
	c := Must(net.Dial("tcp", f.Address))
	Must(fmt.Fprint(c, "GET /v1/streams/s/events HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	Must(c.Read(make([]byte, 1)))
	c.Close()
	f.stop()
	Equal(t, "the log has the listing", strings.Contains(f.log.String(), "cut short"), false)
}
