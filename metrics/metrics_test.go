package metrics_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/connect/syslog"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/inbox"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
	"github.com/weirflow/weir/metrics"
	"github.com/weirflow/weir/metrics/cachemetrics"
	"github.com/weirflow/weir/metrics/kafkametrics"
	"github.com/weirflow/weir/metrics/prom"
	"github.com/weirflow/weir/metrics/rabbitmetrics"
	"github.com/weirflow/weir/metrics/redismetrics"
	"github.com/weirflow/weir/metrics/syslogmetrics"
	"github.com/weirflow/weir/queue"
	"github.com/weirflow/weir/slogbuffer"
	"github.com/weirflow/weir/wire"
)

// everything has one component of each kind, and all but one under the same labels.
func everything(r metrics.Recorder) {
	r = r.With("name", "a \"b\"\\\n\xff")
	var h weir.Histogram
	h.Observe(0.3)
	h.Observe(1e9)
	metrics.Queue(r, queue.Stats{Put: 1 << 40})
	metrics.Multicast(r, flow.MulticastStats{})
	metrics.Journal(r, journal.Stats{BodyBytes: h, Readers: map[string]journal.ReaderStats{"a": {}, "b": {}}})
	metrics.Delivery(r, deliver.Stats{WriteSeconds: h, Cause: errors.New("secret")})
	metrics.SlogBuffer(r, slogbuffer.Stats{})
	metrics.Rate(r, limit.RateStats{Available: -0.5})
	metrics.Concurrency(r.With("name", "not the gate's"), limit.ConcurrencyStats{})
	metrics.Budget(r, limit.BudgetStats{})
	metrics.Gate(r, limit.GateStats{})
	metrics.Caller(r, limit.CallerStats{})
	metrics.Link(r, link.Stats{})
	metrics.Listener(r, link.ListenerStats{})
	metrics.WireServer(r, wire.ServerStats{})
	metrics.WireProducer(r, wire.ProducerStats{})
	syslogmetrics.Source(r, syslog.Stats{LastRefusal: errors.New("secret")})
	metrics.Feed(r, change.FeedStats{CaughtUp: time.Now().Add(-time.Second), LastReset: "secret"})
	metrics.Table(r, sqltable.Stats{Unmapped: map[string]uint64{"secret": 1}})
	metrics.Inbox(r, inbox.Stats{})
	cachemetrics.Cache(r, cache.Stats{})
	cachemetrics.Behind(r, behind.Stats{})
	kafkametrics.Source(r, kafka.SourceStats{})
	kafkametrics.Buffer(r, kafka.BufferStats{})
	kafkametrics.Queue(r, kafka.QueueStats{})
	kafkametrics.Pipe(r, kafka.PipeStats{})
	rabbitmetrics.Source(r, rabbitmq.SourceStats{})
	rabbitmetrics.Sink(r, rabbitmq.SinkStats{})
	redismetrics.Sink(r, redis.SinkStats{})
}

func scrape(c metrics.Collector) string {
	answer := httptest.NewRecorder()
	metrics.Handler(c).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	return answer.Body.String()
}

func TestTheTextIsWhatTheClientLibraryGathers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(prom.Collector(everything))
		Equal(t, "difference", testutil.GatherAndCompare(registry, strings.NewReader(scrape(everything))), nil)
	})
}

func TestNamesAndLabels(t *testing.T) {
	text := scrape(everything)
	Equal(t, "promlint's problems", Must(promlint.New(strings.NewReader(text)).Lint()), nil)
	Equal(t, "whether an error or a field's name is shown", strings.Contains(text, "secret"), false)
	docs := string(Must(os.ReadFile("../docs/monitoring.md")))
	metrics.Collector(everything).Collect(func(s metrics.Sample) {
		component, _, _ := strings.Cut(strings.TrimPrefix(s.Name, "weir_"), "_")
		if !strings.HasPrefix(s.Name, "weir_") || !strings.Contains(docs, "`weir_"+component+"_") {
			t.Errorf("%s lacks the prefix, or its family is not documented", s.Name)
		}
	})
}

func TestItCompilesNoDriver(t *testing.T) {
	const format = "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}"
	for module := range strings.FieldsSeq(string(Must(exec.Command("go", "list", "-deps", "-f", format, ".").Output()))) {
		Contains(t, "github.com/cespare/xxhash/v2 github.com/go-json-experiment/json github.com/gofrs/flock golang.org/x/sync golang.org/x/sys", module)
	}
}

func TestAJournalUnderPressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := Must(journal.Open(t.TempDir(), journal.Config{MaxBytes: 64 << 10, Reserve: -1}))
		defer j.Close()
		reader := Must(j.Reader("r"))
		defer reader.Close()
		batch := weir.BatchOf(Messages(0, slices.Repeat([]string{strings.Repeat("x", 1000)}, 40)...)...)
		Must(j.Append(t.Context(), batch))
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := j.Append(ctx, batch)
		Equal(t, "whether it is full", errors.Is(err, weir.ErrFull), true)
		Contains(t, scrape(func(r metrics.Recorder) { metrics.Journal(r, j.Stats()) }),
			`weir_backpressure_events_total{component="journal"} 1`+"\n", `weir_unwritable_seconds_total{component="journal"} 5`+"\n",
			`weir_message_size_bytes_bucket{le="512"} 0`, `weir_message_size_bytes_bucket{le="1024"} 80`, `weir_journal_lag_messages{reader="r"} 40`)

		whole := j.Stats().BacklogBytes
		run := Must(reader.Fetch(t.Context(), weir.Size{Count: 10, Bytes: 1 << 20}))
		Equal(t, "error", reader.Commit(t.Context(), weir.Progress{Lease: run.Lease, Next: 10}), nil)
		Equal(t, "backlog in bytes after a quarter is done", j.Stats().BacklogBytes, whole*3/4)
	})
}
