package deliver

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weirflow/weir"
)

// load fills in what the changes want, within limit. Lanes that are near each other
// in the journal share one pass over it.
func (p *parking) load(changes []change, limit weir.Size) error {
	wanting := map[shelfID]*change{}
	for i := range changes {
		if c := &changes[i]; c.want > 0 {
			c.loaded, c.kept, wanting[c.shelf] = nil, nil, c
		}
	}
	var total weir.Size
	ahead := slices.SortedFunc(maps.Keys(wanting), func(a, b shelfID) int { return cmp.Compare(p.shelves[a].From, p.shelves[b].From) })
	for len(ahead) > 0 {
		reading := map[shelfID]int64{} // to how many records are still to be skipped
		for record, err := range p.journal.Messages(p.shelves[ahead[0]].From) {
			if err != nil {
				return err
			}
			for ; len(ahead) > 0 && p.shelves[ahead[0]].From <= record.Offset; ahead = ahead[1:] {
				reading[ahead[0]] = p.shelves[ahead[0]].Skip
			}
			kind, id, m, err := unpackRecord(record)
			if err != nil {
				return err
			}
			if skip, ok := reading[id]; ok && isMessage(kind) && skip > 0 {
				reading[id]--
			} else if c := wanting[id]; ok && isMessage(kind) {
				if total = total.Add(weir.Size{Count: 1, Bytes: m.Bytes()}); total.Count > 1 && !total.Within(limit) {
					return nil
				}
				if len(c.loaded) == 0 {
					s := p.shelves[id]
					s.From, s.Skip = record.Offset, 0
					p.shelves[id] = s
				}
				detach(&m)
				if kind == messageRecord {
					c.kept = append(c.kept, m.Offset)
				}
				if c.loaded = append(c.loaded, m); len(c.loaded) == c.want {
					delete(reading, id)
				}
			}
			const worthASeek = 10_000
			if len(reading) == 0 && (len(ahead) == 0 || p.shelves[ahead[0]].From > record.Offset+worthASeek) {
				break
			}
		}
		if len(reading) > 0 {
			return p.describe(errBadRecord)
		}
	}
	return nil
}
