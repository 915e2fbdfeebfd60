// Command overload offers a relay from a quarter to eight times what its sink can take,
// and charts latency and memory. A full run rewrites docs/overload.svg. It needs Linux.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/weirflow/weir/bench/internal/rig"
)

// A buffer is a stream's setting, and its line in the chart.
type buffer struct{ name, setting, colour string }

var (
	buffers = []buffer{{"default buffer", "{}", "#1f6fb2"}, {"2 MiB buffer", "{max_size: 2MiB}", "#c8641e"}}
	loads   = []float64{0.25, 0.5, 0.9, 1.25, 2, 4, 8}
)

// A point is what one load gave. Latencies are p99s, from when each request was due.
type point struct {
	Buffer     string  `json:"buffer"`
	Load       float64 `json:"load"`
	AckMs      float64 `json:"ack_ms"`
	DeliveryMs float64 `json:"delivery_ms"`
	Refused    float64 `json:"refused_percent"`
	Goodput    float64 `json:"goodput"` // deliveries during the load, over the sink's capacity
	PeakMiB    float64 `json:"peak_mib"`
}

func main() {
	quick := flag.Bool("quick", false, "a smoke run, whose figures do not count")
	asJSON := flag.Bool("json", false, "print one JSON object a line")
	flag.Parse()
	if err := run(*quick, *asJSON); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(quick, asJSON bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	duration := 10 * time.Second
	if quick {
		duration = time.Second
	}
	lines := make([][]point, len(buffers))
	for i, b := range buffers {
		for _, load := range loads {
			p := point{Buffer: b.name, Load: load}
			trial := rig.InTempDir(func(ctx context.Context, dir string) (float64, error) { return 0, p.measure(ctx, dir, b, duration) })
			if _, err := trial(ctx); err != nil {
				return fmt.Errorf("%s at %g times capacity: %w", b.name, load, err)
			}
			lines[i] = append(lines[i], p)
			if !asJSON {
				fmt.Printf("%-15s %5.2fx  ack %7.1f ms  delivery %7.1f ms  refused %4.1f%%  goodput %.2f  %.0f MiB\n",
					p.Buffer, p.Load, p.AckMs, p.DeliveryMs, p.Refused, p.Goodput, p.PeakMiB)
			} else if err := json.NewEncoder(os.Stdout).Encode(p); err != nil {
				return err
			}
		}
	}
	if quick {
		return nil
	}
	return os.WriteFile("../docs/overload.svg", chart(lines), 0o644)
}
