// Package recent remembers what was stored lately, in bounded memory.
package recent

// A Map keeps its entries in two generations and forgets the older one whole, so
// that it need not track their order. The zero value is empty. It has no lock.
type Map[K comparable, V any] struct{ young, old map[K]V }

// Put stores an entry in the young generation.
func (m *Map[K, V]) Put(key K, value V) {
	if m.young == nil {
		m.young = map[K]V{}
	}
	m.young[key] = value
}

// Get returns the value that was last put for key.
func (m *Map[K, V]) Get(key K) (value V, known bool) {
	if value, known = m.young[key]; !known {
		value, known = m.old[key]
	}
	return value, known
}

// Delete forgets key.
func (m *Map[K, V]) Delete(key K) {
	delete(m.young, key)
	delete(m.old, key)
}

// Young returns how many entries the young generation has.
func (m *Map[K, V]) Young() int { return len(m.young) }

// Age forgets the old generation, and starts a new one.
func (m *Map[K, V]) Age() { m.old, m.young = m.young, nil }
