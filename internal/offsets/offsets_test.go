package offsets_test

import (
	"testing"

	"github.com/weirflow/weir/internal/offsets"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestASetDividesAtAnyOffset(t *testing.T) {
	members := []uint64{0, 63, 64, 65, 1000, 1 << 40}
	for _, next := range []uint64{0, 1, 63, 64, 65, 66, 128, 1001, 1<<40 + 1} {
		set, before := offsets.Set{}, uint64(0)
		for _, offset := range members {
			set.Add(offset)
			if offset < next {
				before++
			}
		}
		Equal(t, "count", set.CountBefore(next), before)
		set.ForgetBefore(next)
		for _, offset := range members {
			Equal(t, "kept", set.Has(offset), offset >= next)
		}
		Equal(t, "empty", len(set) == 0, next > 1<<40)
	}
}
