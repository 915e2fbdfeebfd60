package kafka

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/recent"
)

// A batch that has a producer leaves a receipt in a topic that every process follows,
// in the same transaction. The record's key is the batch's name, and its value is
//
//	version u8 = 1 | hash of the content u64 | messages u32       big-endian
const (
	receiptsSuffix = ".receipts"
	receiptVersion = 1
	receiptBytes   = 1 + 8 + 4

	// A receipt is remembered for at least this long, or this many later ones.
	receiptTime  = time.Hour
	receiptCount = 100_000
)

type receipt struct {
	version byte
	content uint64
	stored  uint32
}

func receiptFor(a *appending) receipt {
	return receipt{receiptVersion, a.content, uint32(a.size.Count)}
}

func (r receipt) record(topic string, name weir.Origin) *kgo.Record {
	value := binary.BigEndian.AppendUint64(append(make([]byte, 0, receiptBytes), r.version), r.content)
	return &kgo.Record{Topic: topic + receiptsSuffix, Key: name[:], Value: binary.BigEndian.AppendUint32(value, r.stored)}
}

// parseReceipt reports whether m is a receipt. Of one in another format it reads the version.
func parseReceipt(m *weir.Message) (name weir.Origin, r receipt, ok bool) {
	switch b := m.Body; {
	case len(m.Key) != len(name) || len(b) == 0 || b[0] == receiptVersion && len(b) != receiptBytes:
		return name, r, false
	case b[0] == receiptVersion:
		r.content, r.stored = binary.BigEndian.Uint64(b[1:]), binary.BigEndian.Uint32(b[9:])
	}
	r.version = m.Body[0]
	return weir.Origin(m.Key), r, true
}

// receipts are those of the recent batches.
type receipts struct {
	loaded chan struct{} // closed once those from before this process have been read

	mu     sync.Mutex
	byName recent.Map[weir.Origin, receipt]
	aged   time.Time
}

func (t *receipts) add(name weir.Origin, r receipt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	t.byName.Put(name, r)
}

func (t *receipts) find(name weir.Origin) (r receipt, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	return t.byName.Get(name)
}

func (t *receipts) age() {
	if t.byName.Young() >= receiptCount || time.Since(t.aged) > receiptTime {
		t.byName.Age()
		t.aged = time.Now()
	}
}

func (b *Buffer) awaitReceipts(ctx context.Context) error {
	select {
	case <-b.receipts.loaded:
		return nil
	case <-ctx.Done():
		return b.busy()
	case <-b.life.Done():
		return weir.ErrClosed
	}
}

func (b *Buffer) ensureReceipts(ctx context.Context) error {
	return b.ensureSingle(ctx, b.cfg.Topic+receiptsSuffix, map[string]string{
		"message.timestamp.type": "LogAppendTime", retentionTime: millis(2 * receiptTime), "segment.ms": millis(receiptTime),
	})
}

// followReceipts is the job that learns what other processes have stored.
func (b *Buffer) followReceipts() {
	loaded := sync.OnceFunc(func() { close(b.receipts.loaded) })
	b.persist(func() error {
		if err := b.ensureReceipts(b.life); err != nil {
			return err
		}
		// Up to half of the offsets are the transactions' markers.
		s, err := b.scan(b.life, b.cfg.Topic+receiptsSuffix, AtTime(time.Now().Add(-receiptTime)), 2*receiptCount)
		if err != nil {
			return err
		}
		defer s.close()
		for {
			if s.caughtUp() {
				loaded()
			}
			msgs, err := s.poll(b.life)
			if err != nil {
				return err
			}
			for _, m := range msgs {
				if name, r, ok := parseReceipt(&m); ok {
					b.receipts.add(name, r)
				}
			}
		}
	})
}
