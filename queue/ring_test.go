package queue

import "testing"

func TestUnboundedGivesMemoryBack(t *testing.T) {
	const burst = 100_000
	q, err := New(Config[int]{Capacity: Unbounded})
	if err != nil {
		t.Fatal(err)
	}
	for i := range burst {
		if err := q.TryPut(i); err != nil {
			t.Fatal(err)
		}
	}
	for want := range burst {
		if got, err := q.TryTake(); got != want || err != nil {
			t.Fatalf("got %d, %v, want %d", got, err, want)
		}
	}
	if slots := len(q.lanes[0].items.slots); slots > keptSlots {
		t.Errorf("an empty queue keeps %d slots", slots)
	}
}
