package rabbitmq_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

var restarts = flag.Int("restarts", 1, "how often to kill the broker under load")

// A pipe is a publisher and a consumer that keep one queue busy.
type pipe struct {
	source  *rabbitmq.Source
	rows    table
	written atomic.Int64
	stopped atomic.Bool
	writing sync.WaitGroup
}

func (f *fixture) pipe(kind rabbitmq.QueueType) *pipe {
	const batch = 50
	queue := f.name + "-" + string(kind)
	p := &pipe{source: f.source(rabbitmq.SourceConfig{Queue: queue, QueueType: kind})}
	sink := f.sink(rabbitmq.SinkConfig{Queue: queue, QueueType: kind})
	f.deliver(p.source, &p.rows, deliver.Config{})
	p.writing.Go(func() {
		for from := 0; !p.stopped.Load(); from += batch {
			Eventually(f, "a batch is written", func() bool {
				err := sink.Write(f.Context(), Messages(from, numbers(from, from+batch)...))
				if strings.Contains(Results(err), "rejected") {
					f.Errorf("a crash was blamed on a message: %v", err)
				}
				return err == nil || f.Context().Err() != nil
			})
			p.written.Add(batch)
		}
	})
	f.Cleanup(p.stop)
	return p
}

func (p *pipe) stop() {
	p.stopped.Store(true)
	p.writing.Wait()
}

func TestABrokerCrashUnderLoadLosesNothing(t *testing.T) {
	f := alone(t)
	var late table
	f.deliver(f.source(rabbitmq.SourceConfig{}), &late, deliver.Config{})
	delayed := f.sink(rabbitmq.SinkConfig{Delay: delayInBody})
	pipes := []*pipe{f.pipe(rabbitmq.Classic), f.pipe(rabbitmq.Quorum)}
	awaitTraffic := func() {
		for _, p := range pipes {
			p.rows.await(t, int(p.written.Load())+1000)
		}
	}
	// RabbitMQ 3.10 does not recover a quorum queue that was declared just before it
	// was killed. This message takes long enough for all of them to be on disk.
	awaitTraffic()
	Write(t, delayed, Messages(0, "3s"), "ok")
	late.await(t, 1)
	for n := range *restarts {
		awaitTraffic()
		Write(t, delayed, Messages(n+1, "3s"), "ok")
		f.Kill()
		Equal(t, "Start", f.Start(), nil)
	}
	awaitTraffic()

	for i, p := range pipes {
		p.stop()
		written := int(p.written.Load())
		got := each(p.rows.await(t, written), func(m weir.Message) int { return Must(strconv.Atoi(string(m.Body))) })
		slices.Sort(got)
		Equal(t, fmt.Sprint("rows of pipe ", i), []int{len(slices.Compact(got)), got[0], got[written-1]}, []int{written, 0, written - 1})
		Equal(t, "reconnected", p.source.Stats().Connections > uint64(*restarts), true)
	}
	Equal(t, "the last delayed message", string(late.await(t, *restarts+1)[*restarts].Body), "3s")
}
