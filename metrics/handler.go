package metrics

import (
	"bufio"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Handler serves a collector in Prometheus's text format.
func Handler(c Collector) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		// The format wants all the samples of a name together.
		families := map[string][]Sample{}
		c.Collect(func(s Sample) { families[s.Name] = append(families[s.Name], s) })
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		out := exposition{bufio.NewWriter(w)}
		for _, name := range slices.Sorted(maps.Keys(families)) {
			out.family(families[name])
		}
		_ = out.Flush() // The client has gone.
	})
}

var (
	helpEscaper  = strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	valueEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)
)

// An exposition's writer keeps its first error.
type exposition struct{ *bufio.Writer }

func (e exposition) family(samples []Sample) {
	first := samples[0]
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", first.Name, helpEscaper.Replace(first.Help), first.Kind)
	for _, s := range samples {
		if s.Kind != Histogram {
			e.line(s.Name, s.Labels, s.Value)
			continue
		}
		bucket, labels := s.Name+"_bucket", append(slices.Clip(s.Labels), Label{Name: "le"})
		bound := &labels[len(labels)-1].Value
		for _, b := range s.Buckets {
			*bound = strconv.FormatFloat(b.Bound, 'g', -1, 64)
			e.line(bucket, labels, float64(b.Count))
		}
		*bound = "+Inf"
		e.line(bucket, labels, float64(s.Count))
		e.line(s.Name+"_sum", s.Labels, s.Value)
		e.line(s.Name+"_count", s.Labels, float64(s.Count))
	}
}

func (e exposition) line(name string, labels []Label, value float64) {
	line, before := append(e.AvailableBuffer(), name...), byte('{')
	for _, l := range labels {
		line = append(append(append(line, before), l.Name...), `="`...)
		line, before = append(append(line, valueEscaper.Replace(l.Value)...), '"'), ','
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	_, _ = e.Write(append(strconv.AppendFloat(append(line, ' '), value, 'f', -1, 64), '\n'))
}
