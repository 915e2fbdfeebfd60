package inbox

import (
	"slices"
	"testing"

	"github.com/weirflow/weir"
)

func TestALogIsCutAtItsWideGaps(t *testing.T) {
	var records []record
	for _, offset := range []uint64{5_000_001, 7, 9_000_000, 5_000_000, 900} {
		records = append(records, record{message: weir.ID{Origin: weir.Origin{1}, Offset: offset}.String()})
	}
	var got [][]uint64
	for _, group := range neighbours(records) {
		var offsets []uint64
		for _, p := range group {
			offsets = append(offsets, p.at.Offset)
		}
		got = append(got, offsets)
	}
	if want := [][]uint64{{7, 900}, {5_000_000, 5_000_001}, {9_000_000}}; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}
