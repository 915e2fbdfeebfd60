package metrics_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirflow/weir/metrics"
	"github.com/weirflow/weir/metrics/prom"
	"github.com/weirflow/weir/queue"
)

func Example() {
	jobs, err := queue.New(queue.Config[string]{Capacity: 100})
	if err != nil {
		log.Panic(err)
	}
	collect := func(r metrics.Recorder) {
		metrics.Queue(r.With("queue", "jobs"), jobs.Stats())
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics.Handler(collect))

	// Or, beside a program's other metrics:
	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.Collector(collect))

	families, err := registry.Gather()
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(families[0].GetName())
	// Output: weir_backpressure_events_total
}
