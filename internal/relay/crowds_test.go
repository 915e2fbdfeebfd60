package relay

import (
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestALastingCrowdIsLoggedOnce(t *testing.T) {
	t.Parallel()
	address := FreeAddress()
	f := start(t, t.TempDir(), fmt.Sprintf("{connections: {max: 1}, streams: {s: {sources: {in: {type: tcp, listen: %q}}}}}", address))
	for range 2 {
		c := Must(net.Dial("tcp", address))
		defer c.Close()
		Must(fmt.Fprintln(c, "hello"))
	}
	var crowded map[string]bool
	Eventually(t, "the second sender waits", func() bool {
		crowded = f.relay.crowded()
		return crowded["source in of stream s"]
	})

	var out strings.Builder
	seen, log := crowds{}, slog.New(slog.NewTextHandler(&out, nil))
	look := func(times int) int {
		for range times {
			seen.look(crowded, log)
		}
		return strings.Count(out.String(), `listener="source in of stream s"`)
	}
	burst := look(crowdedLooks - 1)
	seen.look(nil, log)
	Equal(t, "warnings", []int{burst, look(crowdedLooks - 1), look(100)}, []int{0, 0, 1})
}
