package deliver

import (
	"cmp"
	"maps"
	"slices"
)

// restoreParked makes lanes of what an earlier run left in the store.
func (d *Delivery) restoreParked() error {
	rekeyed, err := d.rekeyed()
	if err != nil {
		return err
	}
	if d.stores.notes, err = unpackNotes(d.parking.notes); err != nil {
		return d.parking.describe(err)
	}
	d.stores.lost, d.stores.duplicates = d.parking.lost(), d.stores.notes.Duplicates
	byAge := func(a, b shelfID) int { return cmp.Compare(d.parking.shelves[a].From, d.parking.shelves[b].From) }
	for _, id := range slices.SortedFunc(maps.Keys(d.parking.shelves), byAge) {
		shelf, l := d.parking.shelves[id], d.partition(id.partition).lane([]byte(id.lane))
		l.shelved, l.held = int(shelf.Count), shelf.Held
		if l.held && !d.cfg.HoldKeys {
			d.hold(l, false)
		}
		if kind := l.kind(); rekeyed[id] || d.cfg.Order != AnyOrder && kind != quarantineLane && kind != laneKinds[d.cfg.Order] {
			d.lanes.inherited[l] = struct{}{}
		}
		d.stores.parked = d.stores.parked.Add(shelf.size())
		if l.isParked() {
			d.stores.lanes++
		}
		if l.kind() == quarantineLane {
			d.doubt.state, d.doubt.score = doubting, max(d.cfg.RejectRun, 0)
			l.overtakers = d.stores.notes.Overtakers[id.partition]
		}
		d.place(l)
	}
	return nil
}

// rekeyed returns the parked keys that have a message which would now get another.
func (d *Delivery) rekeyed() (map[shelfID]bool, error) {
	found := map[shelfID]bool{}
	if d.cfg.Order != ByKey || d.cfg.Identify == nil || d.parking.live.Count == 0 {
		return found, nil
	}
	for record, err := range d.parking.liveRecords {
		if err != nil {
			return nil, err
		}
		kind, id, m, _ := unpackRecord(record) // Replay has checked it.
		if !isMessage(kind) || id.lane[0] != keyLane {
			continue
		}
		d.cfg.Identify(&m)
		if string(m.Key) != id.lane[1:] {
			found[id] = true
		}
	}
	return found, nil
}
