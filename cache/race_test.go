package cache_test

import (
	"flag"
	"testing"

	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

var operations = flag.Int("operations", 25_000, "reads and writes in each race")

func TestRacingReadsAndWrites(t *testing.T) {
	for name, cfg := range map[string]Config{"roomy": {}, "evicting": {MaxSize: 2}} {
		t.Run(name, func(t *testing.T) {
			race := new(Race)
			race.Run(t, *operations/RoundSize, Instance{Cache: race.Open(t, race.Config(cfg))})
		})
	}
}
