package alert

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/metrics"
)

const (
	rulesFile = "../../metrics/alerts.yml"
	minute    = time.Minute
)

// A world is the figures of a stream and its sink, as a timeline changes them.
type world struct {
	Reading
	*rand.Rand
}

func (w *world) write(count int, seconds float64) {
	for range count {
		w.WriteSeconds.Observe(seconds)
	}
}

func (w *world) send(count int, size func() float64) {
	for range count {
		w.BodyBytes.Observe(math.Round(max(size(), 2)))
	}
}

func (w *world) normal(mean, deviation float64) func() float64 {
	return func() float64 { return mean + deviation*w.NormFloat64() }
}

// during returns one value after from and up to to, and otherwise another.
func during[T any](at, from, to time.Duration, inside, outside T) T {
	if at > from && at <= to {
		return inside
	}
	return outside
}

// Each timeline's step is what happens in the 15 seconds up to a time. Its want has
// the spans in which each alert fires.
var timelines = []struct {
	name   string
	length time.Duration
	step   func(w *world, at time.Duration)
	want   string
}{
	{"backpressure just over the limit", 10 * minute, func(w *world, at time.Duration) {
		w.Refused += during[uint64](at, minute, 7*minute, 26, 0)
	}, "WeirBackpressure 5m0s-7m0s"},
	{"backpressure at the limit, counted twice", 8 * minute, func(w *world, _ time.Duration) {
		w.Refused, w.Held = w.Refused+25, w.Held+25
	}, ""},
	{"two minutes of heavy backpressure", 8 * minute, func(w *world, at time.Duration) {
		w.Held += during[uint64](at, minute, 3*minute, 5000, 0)
	}, ""},
	{"backpressure across a reload", 8 * minute, func(w *world, at time.Duration) {
		if at == 2*minute {
			w.Held = 0
		}
		w.Held += during[uint64](at, 0, 6*minute, 30, 0)
	}, "WeirBackpressure 4m0s-6m0s"},
	{"three writes in a hundred are slow", 8 * minute, func(w *world, at time.Duration) {
		w.write(97, 0.02)
		w.write(3, during(at, 2*minute, 5*minute, 0.51, 0.02))
	}, "WeirSlowWrites 3m30s-5m30s"},
	{"writes of half a second, and a rare slow one", 5 * minute, func(w *world, _ time.Duration) {
		w.write(199, 0.5)
		w.write(1, 30)
	}, ""},
	{"one slow write", 5 * minute, func(w *world, at time.Duration) {
		w.write(during(at, 2*minute, 2*minute+scrapeEvery, 1, 0), 9)
	}, ""},
	{"a backlog grows, stays and drains", 24 * minute, func(w *world, at time.Duration) {
		w.BacklogBytes += during[int64](at, minute, 20*minute, 13<<20, 0)
		w.BacklogBytes = during(at, 22*minute, time.Hour, 0, w.BacklogBytes)
	}, "WeirBufferFilling 9m15s-22m0s"},
	{"a burst that drains at once", 5 * minute, func(w *world, at time.Duration) {
		w.BacklogBytes = during[int64](at, 2*minute, 2*minute+2*scrapeEvery, 500<<20, 0)
	}, ""},
	{"a dead letter", 10 * minute, func(w *world, at time.Duration) {
		w.Dead = during[uint64](at, 2*minute, time.Hour, 1, 0)
	}, "WeirDeadLetters 2m15s-7m0s"},
	{"messages grow by three deviations", 45 * minute, func(w *world, at time.Duration) {
		w.send(50, w.normal(during(at, 30*minute, time.Hour, 1300.0, 1000), 100))
	}, "WeirLargeMessages 34m0s-38m0s"},
	{"messages grow by one and a half", 30 * minute, func(w *world, at time.Duration) {
		w.send(50, w.normal(during(at, 20*minute, time.Hour, 1150.0, 1000), 100))
	}, ""},
	{"messages of one size gain a digit", 30 * minute, func(w *world, at time.Duration) {
		w.send(50, w.normal(during(at, 20*minute, time.Hour, 201.0, 200), 0))
	}, ""},
	{"a trickle of skewed sizes", 80 * minute, func(w *world, _ time.Duration) {
		w.send(1, func() float64 { return 500 * math.Exp(w.NormFloat64()) })
	}, ""},
}

// play gives visit the figures and the alerts at each scrape, with readings so often between.
func play(length, every time.Duration, step func(*world, time.Duration), visit func(time.Duration, Reading, []api.Alert)) {
	w := world{Reading{Capacity: 1 << 30, WriteSeconds: &weir.Histogram{}, BodyBytes: &weir.Histogram{}}, rand.New(rand.NewPCG(1, 2))}
	watch := Watch{Subject: Subject{Stream: "s"}}
	for at := time.Duration(0); at <= length; at += every {
		scraped := at%scrapeEvery == 0
		if scraped && at > 0 {
			step(&w, at)
		}
		if alerts := watch.Observe(MessageTime.Add(at), w.Reading).Alerts; scraped {
			visit(at, w.Reading, alerts)
		}
	}
}

// compared leaves out the times between the relay's samples of sizes, which are a minute apart.
func compared(name string, at time.Duration) bool {
	return name != "WeirLargeMessages" || at%minute == 0
}

func TestTimelines(t *testing.T) {
	for _, timeline := range timelines {
		for _, every := range []time.Duration{scrapeEvery, time.Second} {
			firing := map[string][]time.Duration{}
			play(timeline.length, every, timeline.step, func(at time.Duration, _ Reading, alerts []api.Alert) {
				for _, a := range alerts {
					if compared(a.Name, at) {
						firing[a.Name] = append(firing[a.Name], at)
					}
				}
			})
			var spans []string
			for name, times := range firing {
				spans = append(spans, fmt.Sprint(name, " ", times[0], "-", times[len(times)-1]))
			}
			Equal(t, fmt.Sprint(timeline.name, ", read every ", every), strings.Join(spans, ", "), timeline.want)
		}
	}
}

func TestSteadyNoiseNeverFires(t *testing.T) {
	for _, count := range []int{1, 5, 200} {
		step := func(w *world, _ time.Duration) { w.send(count, w.normal(1000, 300)) }
		play(72*time.Hour, scrapeEvery, step, func(at time.Duration, _ Reading, alerts []api.Alert) {
			if len(alerts) > 0 {
				t.Fatalf("with %d messages a scrape, at %v: %v", count, at, alerts)
			}
		})
	}
}

// series returns a reading as the library exports it.
func series(r Reading) map[string]float64 {
	values := map[string]float64{}
	metrics.Collector(func(m metrics.Recorder) {
		m = m.With("stream", "s")
		m.Backpressure("stream", r.Refused)
		metrics.Journal(m, journal.Stats{BacklogBytes: r.BacklogBytes, Capacity: r.Capacity, Pressure: weir.Pressure{Events: r.Held}, BodyBytes: *r.BodyBytes})
		metrics.Delivery(m, deliver.Stats{Counts: deliver.Counts{Dead: r.Dead}, WriteSeconds: *r.WriteSeconds})
	}).Collect(func(s metrics.Sample) {
		var labels string
		for _, l := range s.Labels {
			labels += fmt.Sprintf("%s=%q,", l.Name, l.Value)
		}
		if s.Kind != metrics.Histogram {
			values[s.Name+"{"+labels+"}"] = s.Value
			return
		}
		values[s.Name+"_sum{"+labels+"}"], values[s.Name+"_count{"+labels+"}"] = s.Value, float64(s.Count)
		for _, b := range append(s.Buckets, metrics.Bucket{Bound: math.Inf(1), Count: s.Count}) {
			values[fmt.Sprintf(`%s_bucket{%sle="%v"}`, s.Name, labels, b.Bound)] = float64(b.Count)
		}
	})
	return values
}

// TestPrometheusAgrees has promtool check the rules file against the relay's own verdicts.
func TestPrometheusAgrees(t *testing.T) {
	promtool := Need(t, "promtool")
	type object = map[string]any
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	Equal(t, "error", yaml.Unmarshal(Must(os.ReadFile(rulesFile)), &file), nil)

	var tests []object
	fired := map[string]bool{}
	for _, timeline := range timelines {
		values := map[string]string{}
		var inputs, checks []object
		play(timeline.length, scrapeEvery, timeline.step, func(at time.Duration, r Reading, alerts []api.Alert) {
			for name, value := range series(r) {
				values[name] += fmt.Sprintf("%.3f ", value)
			}
			for _, rule := range file.Groups[0].Rules {
				if rule.Alert == "" || !compared(rule.Alert, at) {
					continue
				}
				want := []object{}
				for _, a := range alerts {
					if a.Name == rule.Alert {
						want = append(want, object{"exp_labels": object{"stream": a.Stream, "severity": a.Severity}, "exp_annotations": rule.Annotations})
					}
				}
				fired[rule.Alert] = fired[rule.Alert] || len(want) > 0
				checks = append(checks, object{"eval_time": at.String(), "alertname": rule.Alert, "exp_alerts": want})
			}
		})
		for name, list := range values {
			inputs = append(inputs, object{"series": name, "values": strings.TrimSpace(list)})
		}
		tests = append(tests, object{"name": timeline.name, "interval": "15s", "input_series": inputs, "alert_rule_test": checks})
	}
	Equal(t, "whether each rule fires in some timeline", slices.Collect(maps.Values(fired)), slices.Repeat([]bool{true}, 5))

	suite := object{"rule_files": []string{Must(filepath.Abs(rulesFile))}, "evaluation_interval": "15s", "tests": tests}
	path := WriteFile(t, t.TempDir(), "test.yml", string(Must(yaml.Marshal(suite))))
	if output, err := exec.Command(promtool, "test", "rules", path).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%.4000s", err, output)
	}
}
