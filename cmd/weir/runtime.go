package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"
)

// tuneRuntime suits Go's runtime to a relay, where the environment does not say otherwise.
func tuneRuntime(ctx context.Context, budget int64) {
	if os.Getenv("GOMAXPROCS") == "" {
		// A goroutine in fsync holds its share of the processors for a while, and a
		// journal and a sink are nearly always in one.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
		go limitGarbage(ctx, budget)
	}
}

// limitGarbage has the collector keep the heap near the budget, since the program's own
// pages take nearly as much again. The limit stays clear of what is really in use, or the
// collector would never rest: by half of that up to just past the budget, and else by an
// eighth of the last second's least, since a collection counts as live all that was made while it ran.
func limitGarbage(ctx context.Context, budget int64) {
	const overhead, leeway = 12 << 20, 8 << 20
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	recent := make([]int64, 4)
	for tick := time.Tick(250 * time.Millisecond); ctx.Err() == nil; <-tick {
		metrics.Read(samples)
		used := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		ample := min(max(used+used/2, budget*3/4), budget+leeway)
		recent = append(recent[1:], used)
		debug.SetMemoryLimit(max(ample, slices.Min(recent)*9/8) + overhead)
	}
}
