package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/recall"
)

// defaultBatchBytes is a broker's own default for max.message.bytes.
const defaultBatchBytes = 1<<20 + 12

// producing is the options of a client that sends only when flushed. It is idempotent and waits for
// every replica in sync, as franz-go's clients do unless told otherwise. It has no
// RecordDeliveryTimeout, which counts from a record's timestamp and so fails old messages.
func producing(maxBatchBytes int) []kgo.Opt {
	return []kgo.Opt{
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.ProducerBatchMaxBytes(int32(min(cmp.Or(maxBatchBytes, defaultBatchBytes), math.MaxInt32))),
	}
}

// A transactor is a transactional client, made when it is needed. Each has the same
// transactional id, and so ends whatever transaction the last one left open.
type transactor struct {
	options []kgo.Opt
	client  *kgo.Client
}

// connect makes sure of a client that has its producer id.
func (t *transactor) connect(ctx context.Context) (err error) {
	if t.client == nil {
		if t.client, err = kgo.NewClient(t.options...); err != nil {
			return err
		}
	}
	_, _, err = t.client.ProducerID(ctx)
	return err
}

func (t *transactor) disconnect() {
	if t.client != nil {
		t.client.Close()
		t.client = nil
	}
}

// produce sends msgs, and returns when the fate of each is known. Nothing leaves
// until all are queued, so a failure takes the rest of its partition with it, and
// no message overtakes one that failed.
func produce(ctx context.Context, client *kgo.Client, topic string, msgs []weir.Message) weir.Outcomes {
	outcomes, records := make(weir.Outcomes, len(msgs)), make([]kgo.Record, len(msgs))
	var pending sync.WaitGroup
	pending.Add(len(msgs))
	for i := range msgs {
		records[i] = recordOf(topic, &msgs[i])
		client.Produce(ctx, &records[i], func(_ *kgo.Record, err error) {
			if err != nil {
				outcomes[i] = classify(err)
			}
			pending.Done()
		})
	}
	_ = client.Flush(client.Context()) // It fails when the client closes, as every record then does.
	pending.Wait()
	return outcomes
}

// A link remembers why the last connection failed. A client retries in silence,
// and by itself says only that time ran out. It also has each connection recall what it has not sent.
type link struct{ failure atomic.Pointer[error] }

func (l *link) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, conn net.Conn, err error) {
	l.failure.Store(&err)
	if err == nil {
		recall.AtClose(conn)
	}
}

func (l *link) explain(err error) error {
	if failure := l.failure.Load(); failure != nil && *failure != nil && !weir.IsRejected(err) {
		return fmt.Errorf("%w: connecting: %w", err, *failure)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the cluster did not answer in time: %w", err)
	}
	return err
}
