// Package prom puts Weir's metrics in a registry of the Prometheus client library,
// beside a program's own.
package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirflow/weir/metrics"
)

// Collector returns c in the form that a registry takes. It describes nothing in
// advance, so that components may come and go between scrapes.
func Collector(c metrics.Collector) prometheus.Collector { return collector{c} }

type collector struct{ weir metrics.Collector }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.weir.Collect(func(s metrics.Sample) {
		labels := make(prometheus.Labels, len(s.Labels))
		for _, l := range s.Labels {
			labels[l.Name] = l.Value
		}
		desc := prometheus.NewDesc(s.Name, s.Help, nil, labels)
		metric, err := convert(desc, s)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	})
}

func convert(desc *prometheus.Desc, s metrics.Sample) (prometheus.Metric, error) {
	switch s.Kind {
	case metrics.Counter:
		return prometheus.NewConstMetric(desc, prometheus.CounterValue, s.Value)
	case metrics.Gauge:
		return prometheus.NewConstMetric(desc, prometheus.GaugeValue, s.Value)
	}
	buckets := make(map[float64]uint64, len(s.Buckets))
	for _, b := range s.Buckets {
		buckets[b.Bound] = b.Count
	}
	return prometheus.NewConstHistogram(desc, s.Count, s.Value, buckets)
}
