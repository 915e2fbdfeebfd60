//go:build linux

package faults

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the events and the faults")
	count    = flag.Int("faults", 120, "how many faults to inject")
	duration = flag.Duration("duration", 0, "inject faults for this long, however many that is")
	gap      = flag.Duration("gap", 150*time.Millisecond, "the mean time from one fault's start to the next's")
	rate     = flag.Float64("rate", 40, "events a second from each sender")
	soak     = flag.Bool("soak", false, "keep one relay process, by default for 20 minutes, and require that its memory, goroutines and descriptors stay flat")
	with     = flag.String("with", "", "any of postgres,mysql,kafka,rabbitmq,disk (postgres, and disk where mounting is allowed)")
	skip     = flag.String("skip", freeze, "kinds of fault to leave out, such as reload,fill")
	prebuilt = flag.String("relay", "", "the relay's binary (built from this tree)")
	plant    = flag.String("plant", "", "build the relay with a bug: loss, double or reorder")
	patience = flag.Duration("patience", 2*time.Minute, "how long a relay may make no progress when nothing is wrong")
)

func TestFaults(t *testing.T) {
	binary := *prebuilt
	if binary == "" {
		binary = build(t, *plant)
	}
	g := newRig(t, binary, parts(t))
	t.Log("seed", *seed)
	for _, r := range g.relays {
		r.configure(1000)
		r.start()
		defer r.end()
	}
	began := time.Now()

	watching, stopWatching := context.WithCancel(g.ctx)
	var watchers sync.WaitGroup
	for _, r := range g.relays {
		watchers.Go(func() { r.watch(watching) })
	}
	g.load()
	stopWatching()
	watchers.Wait()
	WriteFile(t, g.dir, "faults.txt", g.history.around(began, time.Now()))
	t.Logf("in %s, %s", time.Since(began).Round(time.Second), g.history.summary())
	if g.ctx.Err() != nil {
		return
	}

	v := g.settle()
	for _, r := range g.relays {
		r.sample()
		r.measure()
		for _, s := range r.streams {
			t.Logf("%s: %d events to %d sinks", s.name, len(s.record.events), len(s.sinks))
		}
		peak := float64(r.peakKiB.Load()) / 1024
		t.Logf("%s: at most %.1f MiB resident", r.name, peak)
		if peak > memoryMiB+marginMiB {
			t.Errorf("%s went over %d MiB", r.name, memoryMiB+marginMiB)
		}
	}
	g.report(v)
}

// load sends events for as long as there are faults, and until each is acknowledged.
// An interrupt ends the faults early.
func (g *rig) load() {
	sending, stopSending := signal.NotifyContext(g.ctx, os.Interrupt)
	defer stopSending()
	var senders sync.WaitGroup
	for _, s := range g.senders {
		senders.Go(func() {
			if err := s.run(sending, g.ctx); g.ctx.Err() == nil {
				g.must(err)
			} else if err != nil {
				g.t.Log(err)
			}
		})
	}
	switch {
	case *soak:
		g.soak(sending, cmp.Or(*duration, 20*time.Minute))
	case *duration > 0:
		g.injectFor(sending, *duration)
	default:
		g.injectFaults(sending, *count)
	}
	stopSending()
	defer time.AfterFunc(*patience, func() { g.must(errSendersStuck) }).Stop()
	senders.Wait()
}

var errSendersStuck = errors.New("the faults are over, and some sender is still not acknowledged")

// end stops the relay. After a failure it leaves its status, and its goroutines in its log.
func (r *relay) end() {
	if !r.rig.t.Failed() {
		r.stop(os.Kill)
		return
	}
	status, _ := r.ask(http.MethodGet, "/v1/status")
	WriteFile(r.rig.t, r.rig.dir, r.name+".json", string(status))
	r.stop(syscall.SIGQUIT)
}

func parts(t *testing.T) []string {
	if *with != "" {
		return strings.Split(*with, ",")
	}
	dir := t.TempDir()
	if err := mount(dir, 0, diskSize); err != nil {
		t.Log("no disk will fill, for want of the right to mount one:", err)
		return []string{"postgres"}
	}
	Equal(t, "unmounting", syscall.Unmount(dir, 0), nil)
	return []string{"postgres", "disk"}
}
