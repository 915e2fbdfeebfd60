//go:build linux

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/weirflow/weir/internal/faults/check"
)

// A verdict has the findings for each place.
type verdict map[string][]check.Finding

func (v verdict) add(place string, findings ...check.Finding) {
	if len(findings) > 0 {
		v[place] = append(v[place], findings...)
	}
}

// watch checks the relay's counts, and notes its size, until ctx ends.
func (r *relay) watch(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, 250*time.Millisecond) {
		r.sample()
		r.measure()
	}
}

func (r *relay) sample() {
	least := map[*stream]int{}
	for _, s := range r.streams {
		least[s], _ = s.record.totals()
	}
	counts, v := r.counts(), verdict{}
	for _, s := range r.streams {
		_, most := s.record.totals()
		if s.restores {
			least[s], most = 0, math.MaxInt
		}
		v.add(s.name, counts[s.name].Sample(least[s], most)...)
	}
	if len(v) > 0 {
		r.rig.report(v)
		r.rig.abort()
	}
}

// settle gives the verdict on a run whose faults and senders have ended. What is
// missing may yet come, so it waits for as long as the relays make progress.
func (g *rig) settle() verdict {
	var last []map[string]check.Counts
	for moved := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		var counts []map[string]check.Counts
		backlog := 0
		for _, r := range g.relays {
			r.retryDeadLetters()
			counts = append(counts, r.counts())
			backlog += largestBacklog(counts[len(counts)-1])
		}
		still := reflect.DeepEqual(counts, last)
		last = counts
		if !still {
			moved = time.Now()
		}
		late := time.Since(moved) > *patience || g.ctx.Err() != nil
		if !late && (!still || backlog > 0) {
			continue
		}
		v := verdict{}
		for i, r := range g.relays {
			r.judge(counts[i], v)
		}
		if late || len(v) == 0 || v.beyondRepair() {
			return v
		}
		time.Sleep(2 * time.Second)
	}
}

func largestBacklog(streams map[string]check.Counts) (largest int) {
	for _, s := range streams {
		for _, k := range s.Sinks {
			largest = max(largest, k.Backlog)
		}
	}
	return largest
}

func (v verdict) beyondRepair() bool {
	return slices.ContainsFunc(slices.Concat(slices.Collect(maps.Values(v))...), func(f check.Finding) bool {
		return f.Breach != check.Lost && f.Breach != check.Unfinished && f.Breach != check.Miscounted
	})
}

func (r *relay) judge(counts map[string]check.Counts, v verdict) {
	for _, s := range r.streams {
		c, events := counts[s.name], s.record.events
		if !s.restores && (c.Accepted != len(events) || c.Rejected != s.record.bad) {
			v.add(s.name, check.Finding{Breach: check.Miscounted, Detail: fmt.Sprintf(
				"%d accepted and %d rejected, of %d events and %d bad lines", c.Accepted, c.Rejected, len(events), s.record.bad)})
		}
		for _, k := range s.sinks {
			place := s.name + "'s " + k.name
			dead, err := r.deadLetters(s, k)
			if err != nil {
				v.add(place, check.Finding{Breach: check.Lost, Detail: "its dead letters cannot be listed: " + err.Error()})
			}
			d := check.Destination{Promise: k.promise, Dead: dead}
			d.Restores = s.restores
			if k.rejected != nil {
				d.Rejected = k.rejected()
			}
			if k.read != nil {
				d.Arrived = k.read()
				v.add(place, d.Check(events)...)
			}
			v.add(place, c.Final(k.name, d, events)...)
		}
	}
}

func (r *relay) deadLetters(s *stream, k *sink) (bodies []string, _ error) {
	listing, err := r.ask(http.MethodGet, "/v1/streams/"+s.name+"/dead?sink="+k.name)
	if err != nil {
		return nil, err
	}
	for _, line := range lines(string(listing)) {
		var letter struct{ Event json.RawMessage }
		if err := json.Unmarshal([]byte(line), &letter); err != nil {
			return nil, err
		}
		bodies = append(bodies, string(letter.Event))
	}
	return bodies, nil
}

// report fails the run with the first few findings of each breach in each place.
func (g *rig) report(v verdict) {
	for _, place := range slices.Sorted(maps.Keys(v)) {
		breaches := map[check.Breach][]check.Finding{}
		for _, f := range v[place] {
			breaches[f.Breach] = append(breaches[f.Breach], f)
		}
		for breach, findings := range breaches {
			var text strings.Builder
			for _, f := range findings[:min(len(findings), 3)] {
				fmt.Fprintln(&text, f.Detail)
				for _, e := range f.Events {
					fmt.Fprintf(&text, "  sent %s, acknowledged %s: %.70s\n", clock(e.Sent), clock(e.Acked), e.Body)
				}
			}
			when := time.Now()
			if events := findings[0].Events; len(events) > 0 {
				when = events[0].Sent
			}
			g.t.Errorf("%s: %d %s\n%s%s", place, len(findings), breach, &text, g.history.around(when, when))
		}
	}
}
