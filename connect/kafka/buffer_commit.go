package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
)

const (
	// groupWork is how much a transaction gathers before it leaves the rest to the next,
	// and how much of a larger batch is in memory at once.
	groupWork = 4 << 20
	// A transaction fails if stallTime passes and Kafka has not taken stepWork more of it.
	stallTime, stepWork = 5 * time.Second, 64 << 10
	// abandonTime is how long Kafka lets a transaction stay open, and so how long that of a
	// dead process holds back readers. A large one has that again for each largeWork.
	abandonTime, largeWork = 15 * time.Second, 32 << 20
)

// workOf measures, in bytes, the effort of storing messages. Tiny ones are not free.
func workOf(size weir.Size) int { return size.Bytes + 64*size.Count }

// timeFor returns a transaction's timeout. Brokers by default allow up to 15 minutes.
func timeFor(size weir.Size) time.Duration {
	return min(abandonTime*time.Duration(1+workOf(size)/largeWork), 15*time.Minute)
}

// A committer puts the batches that are waiting into one transaction, and then the next.
type committer struct {
	*Buffer
	transactor
	transactionalID string
	timeout         time.Duration // of the client's transactions
	maxBatchBytes   int
	deferred        *appending // for the next transaction
}

func (b *Buffer) commitAll() {
	c := committer{Buffer: b, transactionalID: "weir." + b.cfg.Topic + "." + rand.Text()}
	b.persist(func() error {
		err := c.session()
		b.update(func() { b.stats.Blocked = err })
		if c.deferred != nil {
			c.deferred.result <- b.busy()
			c.deferred = nil
		}
		return err
	})
}

// session commits until something fails.
func (c *committer) session() error {
	topic, err := c.ensure(c.life, c.cfg.design())
	if err = cmp.Or(err, c.ensureReceipts(c.life), c.keeper.log.ensure(c.life)); err != nil {
		return err
	}
	c.maxBatchBytes = min(topic.maxBatchBytes, wholeBytes(c.cfg.ReaderBytes), maxLetterBytes/2)
	c.trims.Store(!topic.expires)
	defer c.disconnect()
	if err := c.prepare(abandonTime, requestTimeout); err != nil {
		return c.describe(err)
	}
	c.update(func() { c.stats.Partitions, c.stats.Blocked = topic.partitions, nil })

	for c.life.Err() == nil {
		group, size := c.gather()
		if len(group) == 0 {
			continue
		}
		if err := c.describe(c.commit(group, size)); err != nil {
			for _, a := range group {
				a.result <- weir.Busy(time.Second, err)
			}
			return err
		}
		c.update(func() { c.stats.Stored += uint64(size.Count) })
		for _, a := range group {
			for _, named := range a.named() {
				c.receipts.add(named.name, receiptFor(named))
			}
			a.receipt.Stored = a.size.Count
			a.result <- nil
		}
	}
	return weir.ErrClosed
}

// prepare makes sure of a client whose transactions have that timeout.
func (c *committer) prepare(timeout, patience time.Duration) (err error) {
	if c.client != nil && c.timeout == timeout {
		return nil
	}
	c.disconnect()
	c.timeout = timeout
	c.options, err = c.cfg.Cluster.options(append(producing(c.maxBatchBytes),
		kgo.TransactionalID(c.transactionalID), kgo.TransactionTimeout(timeout), kgo.WithHooks(&c.cluster.link),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitionBy)), kgo.ConcurrentTransactionsBackoff(time.Millisecond))...)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	return c.connect(ctx)
}

// gather waits for one batch, and takes with it those that are waiting.
func (c *committer) gather() (group []*appending, size weir.Size) {
	a := c.deferred
	c.deferred = nil
	if a == nil {
		select {
		case a = <-c.appends:
		case <-c.life.Done():
			return nil, size
		}
	}
	for {
		// A repeat must wait to learn what became of the first.
		if a.Producer != "" && slices.ContainsFunc(group, func(other *appending) bool { return other.name == a.name }) {
			c.deferred = a
			return group, size
		}
		if !c.answerAtOnce(a, c.maxBatchBytes) {
			group, size = append(group, a), size.Add(a.size)
		}
		if workOf(size) >= groupWork {
			return group, size
		}
		select {
		case a = <-c.appends:
		default:
			return group, size
		}
	}
}

// commit returns once it has stopped reading the batches.
func (c *committer) commit(group []*appending, size weir.Size) error {
	if err := c.prepare(timeFor(size), c.stall); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stall := time.AfterFunc(c.stall, cancel)
	defer stall.Stop()
	// Nothing less fails a record that has been sent and not answered.
	defer context.AfterFunc(ctx, c.client.Close)()
	err := c.transact(ctx, group, func() { stall.Reset(c.stall) })
	if err != nil && ctx.Err() != nil {
		return context.DeadlineExceeded
	}
	return err
}

// transact calls stepped each time that Kafka has taken stepWork.
func (c *committer) transact(ctx context.Context, group []*appending, stepped func()) error {
	if err := c.client.BeginTransaction(); err != nil {
		return err
	}
	// The client makes one call at a time, and all before Flush succeeds.
	var failure error
	ends, work := map[int32]uint64{}, 0
	note := func(r *kgo.Record, err error) {
		failure = cmp.Or(failure, err)
		if r.Topic == c.cfg.Topic {
			ends[r.Partition] = uint64(r.Offset) + 1
		}
		if work += workOf(weir.Size{Count: 1, Bytes: len(r.Value)}); work >= stepWork && failure == nil {
			work = 0
			stepped()
		}
	}
	var sent load
	flush := func() error {
		if err := c.client.Flush(ctx); err != nil {
			return err
		}
		sent.recycle()
		return failure
	}
	now := time.Now()
	for _, a := range group {
		id, partition := weir.ID{}, mathrand.Int32()
		if a.Producer != "" {
			// A producer's batches stay in order.
			origin := weir.NamedID(a.Producer).Origin
			id, partition = a.firstID(), int32(binary.BigEndian.Uint32(origin[:])>>1)
		}
		for _, named := range a.named() {
			c.client.Produce(ctx, receiptFor(named).record(c.cfg.Topic, named.name), note)
		}
		for m, err := range a.Messages {
			if err == nil && workOf(sent.size) >= groupWork {
				err = flush()
			}
			if err != nil {
				return err
			}
			if m.ID == (weir.ID{}) && a.Producer != "" {
				m.ID = id
			}
			id.Offset++
			m.Time = now
			record := sent.add(c.cfg.Topic, &m)
			record.Partition = partition
			c.client.Produce(ctx, record, note)
		}
	}
	if err := flush(); err != nil {
		return err
	}
	if err := c.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	c.update(func() { maps.Copy(c.stats.Ends, ends) })
	return nil
}

// partitionBy goes by a record's key, as Java's client does, or else by the number
// that it has been given in place of a partition.
func partitionBy(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitions int) int {
		if r.Key == nil {
			return int(r.Partition) % partitions
		}
		return byKey.Partition(r, partitions)
	}
}
