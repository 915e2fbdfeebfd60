package main

import "testing"

func TestAuditNoticesEveryFault(t *testing.T) {
	event := func(sender, request, line int) []byte { return stamp([]byte(blankEvent), sender, request, line) }
	a, b, c, d := event(0, 0, 0), event(0, 0, 1), event(11, 0, 0), event(11, 0, 1)
	changed := event(0, 0, 1)
	changed[eventSize-5]++
	for name, events := range map[string][][]byte{
		"sound":     {a, c, b, d},
		"lost":      {a, b, c},
		"repeated":  {a, b, b, c, d},
		"reordered": {b, a, c, d},
		"invented":  {a, b, c, d, event(0, 1, 0)},
		"changed":   {a, changed, c, d},
		"torn":      {a, b, c, d, a[:9]},
	} {
		audit := newAudit(&load{perRequest: 2, acked: [senders]int{0: 1, 11: 1}})
		for _, e := range events {
			audit.see(e)
		}
		if err := audit.verdict(); (err == nil) != (name == "sound") {
			t.Errorf("%s: verdict is %v", name, err)
		}
	}
}
