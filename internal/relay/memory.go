package relay

import (
	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
)

// deliveryMemory is the part of the budget that intake cannot touch. Each
// configured sink and source has an equal share, so that a stalled one takes nothing from
// the rest. One more share is pooled among the default sinks, which come and go
// with their streams, and mostly stall together since they have one database.
type deliveryMemory struct {
	share    int64
	defaults pool
	// common has two thirds of the shares of the journals' sinks, if they are many.
	common pool
}

type pool struct {
	*deliver.Pool
	bytes int64
}

func newPool(bytes int64) pool {
	p, _ := deliver.NewPool(max(bytes, 1)) // Only a size below 1 is an error.
	return pool{p, bytes}
}

// manySinks is more than can each have a window large enough to be fast.
const manySinks = 4

func deliveryShare(budget int64) int64 { return budget * 3 / 8 }

func newDeliveryMemory(budget int64, streams map[string]config.Stream) deliveryMemory {
	var shares, localSinks int64
	for _, s := range streams {
		// What a source has fetched ahead takes a share too, as does a reader of Kafka's.
		shares += 2 * int64(len(s.Sources))
		if s.Shared != nil {
			shares += 2 * int64(len(sinksOf(s)))
		} else {
			localSinks += int64(len(s.Sinks))
		}
	}
	all, shares := deliveryShare(budget), shares+localSinks
	m := deliveryMemory{defaults: newPool(all / min(shares+1, 12))}
	m.share = (all - m.defaults.bytes) / max(shares, 1)
	if localSinks > manySinks {
		m.common = newPool(localSinks * m.share * 2 / 3)
	}
	return m
}

func (m deliveryMemory) window() weir.Size { return deliver.WindowOf(m.share) }

// readAhead is what a Kafka reader may hold.
func (m deliveryMemory) readAhead() int { return max(int(m.share), 64<<10) }

// allot gives a window to one of a stream's sinks.
func (m deliveryMemory) allot(d *deliver.Config, stream config.Stream) {
	switch local := stream.Shared == nil; {
	case local && len(stream.Sinks) == 0:
		// One whose own events are being rejected leaves enough for another's fetch.
		d.Pool, d.Window = m.defaults.Pool, deliver.WindowOf(m.defaults.bytes*3/4)
	case local && m.common.Pool != nil:
		// It takes three stalled sinks to empty the pool.
		d.Pool, d.Reserve, d.Window = m.common.Pool, deliver.WindowOf(m.share/3), deliver.WindowOf((m.share+m.common.bytes)/3)
	default:
		d.Window = m.window()
	}
}
