// Queue measures the queue package beside Go's channels.
package main

import (
	"slices"

	"github.com/weirflow/weir/bench/internal/measure"
)

// An event is a 200-byte item.
type event struct {
	_ uint64 // The id.
	_ [192]byte
}

func main() {
	measure.Main(func(quick bool) ([]measure.Case, error) {
		items := 1 << 21
		if quick {
			items = 1 << 18
		}
		return slices.Concat(
			cases(load[uint64]{items: items, capacity: 256}),
			published("-200b", cases(load[event]{items: items / 2, capacity: 256})),
			published("-working", cases(load[uint64]{items: items / 8, capacity: 256, work: 200})),
			published("-cap8", cases(load[uint64]{items: items / 4, capacity: 8})),
			published("-cap64k", cases(load[uint64]{items: items, capacity: 1 << 16})),
		), nil
	})
}

func cases[T any](l load[T]) []measure.Case {
	const unit = "ns/item"
	var (
		plain     = measure.Peer{Name: "buffered channel", Trial: l.trial(1, l.plainChannel)}
		trySelect = measure.Peer{Name: "channel, try then select", Trial: l.trial(1, l.trySelectChannel), Baseline: true}
	)
	return []measure.Case{
		{
			Name: "queue/put-takebatch", Unit: unit, LowerIsBetter: true, Target: 1.5,
			Weir:  l.trial(1, l.weir(false, true)),
			Peers: []measure.Peer{plain, trySelect},
		},
		{
			Name: "queue/batch", Unit: unit, LowerIsBetter: true, Target: 6,
			Weir:  l.trial(1, l.weir(true, true)),
			Peers: []measure.Peer{plain, {Name: "channel of recycled slices", Trial: l.trial(1, l.sliceChannel), Baseline: true}},
		},
		{
			Name: "queue/put-take", Unit: unit, LowerIsBetter: true, Target: 2,
			Weir: l.trial(4, l.weir(false, false)),
			Peers: []measure.Peer{
				{Name: "channel, select on context", Trial: l.trial(4, l.selectChannel)},
				{Name: trySelect.Name, Trial: l.trial(4, l.trySelectChannel), Baseline: true},
				{Name: plain.Name, Trial: l.trial(4, l.plainChannel), Baseline: true},
			},
		},
	}
}

// published renames cases that are shown, and have no target.
func published(suffix string, cases []measure.Case) []measure.Case {
	for i := range cases {
		cases[i].Name += suffix
		cases[i].Target = 0
	}
	return cases
}
