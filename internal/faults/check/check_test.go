package check_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/faults/check"
)

// An event is written as its key, its number and perhaps a mark: a1 is the first of the key a.
// The marks are ! for poison, = for a repeat, ~ for a variant, and ? for no acknowledgement.
// Keys after m are a second sender's.
func record(names string) (events []Event) {
	for name := range strings.FieldsSeq(names) {
		e := Event{ID: name[:2], Body: body(name), Key: name[:1], Sender: fmt.Sprint(name[0] > 'm'), Acked: time.Now()}
		e.Kind = map[string]Kind{"!": Poison, "=": Repeat, "~": Variant}[name[2:]]
		if name[2:] == "?" {
			e.Acked = time.Time{}
		}
		events = append(events, e)
	}
	return events
}

func body(name string) string {
	return fmt.Sprintf(`{"id":%q,"variant":%t}`, name[:2], name[2:] == "~")
}

func bodies(names string) (list []string) {
	for name := range strings.FieldsSeq(names) {
		list = append(list, body(name))
	}
	return list
}

// describe gives each finding's breach and the ids of its events.
func describe(findings []Finding) string {
	var words []string
	for _, f := range findings {
		words = append(words, string(f.Breach))
		for _, e := range f.Events {
			words = append(words, e.ID)
		}
	}
	return strings.Join(words, " ")
}

func TestDestination(t *testing.T) {
	sql, byKey := Promise{SQL: true}, Promise{ByKey: true}
	for name, c := range map[string]struct {
		promise                           Promise
		sent, arrived, dead, rejected, is string
	}{
		"all is well":            {promise: sql, sent: "a1 b1 a2", arrived: "a1 b1 a2"},
		"a loss":                 {sent: "a1 a2 a3", arrived: "a1 a3", is: "lost a2"},
		"nothing arrives":        {sent: "a1 a2", is: "lost a1 lost a2"},
		"in doubt, either way":   {sent: "a1? x1?", arrived: "x1"},
		"never sent":             {sent: "a1", arrived: "a1 b1", is: "invented"},
		"another body":           {sent: "a1", arrived: "a1~", is: "altered a1 lost a1"},
		"two rows":               {promise: sql, sent: "a1 a2", arrived: "a1 a2 a2", is: "doubled a2"},
		"back and forward":       {sent: "a1 a2 a3 a4", arrived: "a1 a2 a3 a2 a3 a4"},
		"back and a leap":        {sent: "a1 a2 a3", arrived: "a1 a2 a1 a3", is: "reordered a3 a2"},
		"back for good":          {sent: "a1 a2", arrived: "a1 a2 a1", is: "left at an old event a1 a2"},
		"a late repeat, allowed": {promise: Promise{LateRepeats: true}, sent: "a1 a2 a3", arrived: "a1 a2 a1 a3 a2"},
		"late repeats, swapped":  {promise: Promise{LateRepeats: true}, sent: "a1 a2", arrived: "a2 a1", is: "reordered a2 a1"},
		"swapped, then repeated": {sent: "a1 a2", arrived: "a2 a1 a2", is: "reordered a2 a1"},
		"keys pass each other":   {promise: byKey, sent: "a1 b1 a2", arrived: "b1 a1 a2"},
		"but not in a stream":    {sent: "a1 b1 a2", arrived: "b1 a1 b1 a2", is: "reordered b1 a1"},
		"senders always may":     {sent: "a1 x1", arrived: "x1 a1"},
		"rejected, and late":     {sent: "a1 a2 a3", arrived: "a1 a3 a2", rejected: "a2"},
		"rejected, and lost":     {sent: "a1 a2", arrived: "a1", rejected: "a2", is: "lost a2"},
		"poison is dead":         {promise: sql, sent: "a1! a2", arrived: "a2", dead: "a1"},
		"poison vanishes":        {promise: sql, sent: "a1! a2", arrived: "a2", is: "lost a1"},
		"poison is only SQL's":   {sent: "a1!", arrived: "a1"},
		"dead twice":             {promise: sql, sent: "a1!", dead: "a1 a1", is: "doubled a1"},
		"stored and dead twice":  {promise: Promise{SQL: true, Restores: true}, sent: "a1!", dead: "a1 a1"},
		"dead for no reason":     {promise: sql, sent: "a1", dead: "a1", is: "lost a1 invented"},
		"ids in SQL":             {promise: sql, sent: "a1 a1= a1~", arrived: "a1", dead: "a1~"},
		"a repeat makes a row":   {promise: sql, sent: "a1 a1=", arrived: "a1 a1", is: "doubled a1"},
		"a variant gets through": {sent: "a1 a1~", arrived: "a1 a1~", is: "altered a1"},
	} {
		d := Destination{Promise: c.promise, Arrived: bodies(c.arrived), Dead: bodies(c.dead), Rejected: map[string]bool{c.rejected: true}}
		if got := describe(d.Check(record(c.sent))); got != c.is {
			t.Errorf("%s: got %q, want %q", name, got, c.is)
		}
	}
}

func counts(accepted int, sink SinkCounts) Counts {
	return Counts{Accepted: accepted, Sinks: map[string]SinkCounts{"k": sink}}
}

func TestSample(t *testing.T) {
	for c, wrong := range map[*Counts]bool{
		new(counts(10, SinkCounts{Delivered: 4, Duplicate: 3, Backlog: 2, Dead: 1})): false,
		new(counts(10, SinkCounts{Delivered: 9})):                                    true,
		new(counts(10, SinkCounts{Delivered: 9, Dropped: 1})):                        true,
		new(counts(7, SinkCounts{Delivered: 7})):                                     true,
		new(counts(13, SinkCounts{Delivered: 13})):                                   true,
	} {
		if found := c.Sample(8, 12); (len(found) > 0) != wrong {
			t.Errorf("%+v: got %v", c, found)
		}
	}
}

func TestFinal(t *testing.T) {
	sent := record("a1 a2 a3! a1= a2~")
	for _, c := range []struct {
		promise Promise
		sink    SinkCounts
		wrong   bool
	}{
		{Promise{SQL: true}, SinkCounts{Delivered: 2, Duplicate: 1, Dead: 2}, false},
		{Promise{SQL: true}, SinkCounts{Delivered: 3, Dead: 2}, true},
		{Promise{ByKey: true}, SinkCounts{Delivered: 4, Duplicate: 1}, true},
		{Promise{ByKey: true}, SinkCounts{Delivered: 4, Duplicate: 2}, true},
		{Promise{}, SinkCounts{Delivered: 3, Duplicate: 2}, false},
		{Promise{}, SinkCounts{Delivered: 2, Duplicate: 2, Backlog: 1}, true},
	} {
		if found := counts(5, c.sink).Final("k", Destination{Promise: c.promise}, sent); (len(found) > 0) != c.wrong {
			t.Errorf("%+v: got %v", c, found)
		}
	}
}

func TestFlat(t *testing.T) {
	early := Usage{ResidentKiB: 50_000, Goroutines: 200, Descriptors: 80}
	if found := Flat(early, Floor([]Usage{{90_000, 205, 80}, {51_000, 400, 300}})); len(found) > 0 {
		t.Errorf("bursts gave %v", found)
	}
	if found := Flat(early, Floor([]Usage{{56_000, 221, 89}, {90_000, 400, 300}})); describe(found) != "grew grew grew" {
		t.Errorf("three leaks gave %v", found)
	}
}
