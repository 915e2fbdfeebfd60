package recent_test

import (
	"testing"

	"github.com/weirflow/weir/internal/recent"
)

func TestAnEntryOutlivesOneAgeing(t *testing.T) {
	var m recent.Map[string, int]
	expect := func(key string, want int) {
		t.Helper()
		if got, known := m.Get(key); got != want || known != (want != 0) {
			t.Errorf("%s: got %d (known: %t), want %d", key, got, known, want)
		}
	}
	m.Put("left", 1)
	m.Put("renewed", 2)
	m.Put("deleted", 3)
	m.Age()
	m.Put("renewed", 4)
	m.Put("deleted", 5)
	m.Delete("deleted")
	if got := m.Young(); got != 1 {
		t.Errorf("young entries: got %d, want 1", got)
	}
	expect("left", 1)
	expect("renewed", 4)
	expect("deleted", 0)

	m.Age()
	expect("left", 0)
	expect("renewed", 4)
}
