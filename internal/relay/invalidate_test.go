package relay

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestAKeyThatWouldOutliveATruncateIsLoggedOnce(t *testing.T) {
	cfg := configIn(t, t.TempDir(), `streams: {s: {sinks: {k: {type: redis_invalidate, url: "`+Redis(t).URL+`", keys: {a.b: "u:{id}"}}}}}`)
	var log strings.Builder
	r := Must(Open(cfg, io.Discard, slog.New(slog.NewTextHandler(&log, nil))))
	s := r.openStreams()[0]
	insert := weir.Message{Body: []byte(`{"v":1,"table":"a.b","op":"insert","new":{"id":"urn:1"}}`)}
	for range 2 {
		Equal(t, "Write", s.sinks["k"].connector.Write(t.Context(), []weir.Message{insert}), nil)
		r.observe(s)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	Equal(t, "Run", r.Run(stopped), nil)
	Equal(t, "warnings", strings.Count(log.String(), "a row has a colon in a column of u:{id}"), 1)
}
