package deliver

// Held returns the keys that are held behind dead letters, once those are stored.
// So a caller that then finds no letter of a key may release it.
func (d *Delivery) Held() (keys []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	unburied := map[string]bool{}
	for _, l := range d.stores.letters {
		unburied[string(l.Message.Key)] = true
	}
	for l := range d.allLanes {
		if l.held && !unburied[l.id[1:]] {
			keys = append(keys, l.id[1:])
		}
	}
	return keys
}

// Release lets keys go on that are held.
func (d *Delivery) Release(keys ...string) {
	d.update(func() {
		for _, p := range d.partitions {
			for _, key := range keys {
				if l := p.lanes[string(keyLane)+key]; l != nil && l.held {
					d.hold(l, false)
					d.place(l)
				}
			}
		}
	})
}

func (d *Delivery) hold(l *lane, held bool) {
	l.held, l.believed = held, false
	d.stores.unmarked[l] = struct{}{}
}
