package relay

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
)

func TestADefaultSinkThatStallsAloneHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for _, size := range []int{30, 300, 3000} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			log, memory := Must(journal.Open(t.TempDir(), journal.Config{})), newDeliveryMemory(1<<20, nil)
			var running sync.WaitGroup
			defer func() { cancel(); running.Wait(); log.Close() }()
			Must(log.Append(ctx, weir.BatchOf(slices.Repeat([]weir.Message{{Body: make([]byte, size)}}, 2000)...)))
			run := func(name string, outcome error) uint64 {
				var cfg deliver.Config
				memory.allot(&cfg, config.Stream{})
				d := Must(deliver.Open(Must(log.Reader(name)), weir.SinkFunc(func(context.Context, []weir.Message) error { return outcome }), cfg))
				running.Go(func() { _ = d.Run(ctx) })
				time.Sleep(time.Second)
				return d.Stats().Delivered
			}
			Equal(t, "delivered", [...]uint64{run("stalled", weir.Busy(time.Hour, nil)), run("well", nil)}, [...]uint64{0, 2000})
		})
	}
}
