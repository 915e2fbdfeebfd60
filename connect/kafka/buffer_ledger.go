package kafka

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/weirflow/weir"
)

// A ledger is what the processes of a buffer know of its readers. Their groups cannot say
// it: a list of groups silently lacks those whose coordinator is away, and Kafka forgets a
// group that has had no member for a week.
//
// Each record of the topic TOPIC.ledger is a whole ledger, as JSON. It counts only if it
// was made from the last one that did, so nobody trims without knowing of every reader.
type ledger struct {
	Version int `json:"version"`
	// Follows is the offset of the record that it was made from, or -1.
	Follows int64 `json:"follows"`
	// Topic is the mark of the topic that the offsets are of.
	Topic   uint64                     `json:"topic"`
	Readers map[string]map[int32]place `json:"readers"`
	// Read is where the slowest reader is, and Spared how far after that the backlog begins.
	Read   map[int32]int64 `json:"read"`
	Spared map[int32]int64 `json:"spared"`
	// Trimmed is how far the buffer may have deleted. It is stored before that is done.
	Trimmed map[int32]int64 `json:"trimmed"`
}

// A place is as much of a position as a group needs to go on from, should Kafka forget it.
type place struct {
	Next int64  `json:"next"`
	Seek uint64 `json:"seek,omitzero"`
	// Spared is how much of the reader's lag is no backlog.
	Spared int64 `json:"spared,omitzero"`
	// Missed marks a reader that was trimmed past while no ledger knew of it.
	Missed bool `json:"missed,omitzero"`
}

const ledgerSuffix, ledgerVersion = ".ledger", 1

func newLedger() ledger {
	l := ledger{Version: ledgerVersion, Follows: -1, Readers: map[string]map[int32]place{}}
	l.begin(0)
	return l
}

// begin keeps the readers, and drops the offsets of an earlier topic of the same name.
func (l *ledger) begin(topic uint64) {
	l.Topic, l.Read, l.Spared, l.Trimmed = topic, map[int32]int64{}, map[int32]int64{}, map[int32]int64{}
	for name := range l.Readers {
		l.Readers[name] = nil
	}
}

func (l *ledger) positions(reader string) map[int32]position {
	all := map[int32]position{}
	for partition, at := range l.Readers[reader] {
		all[partition] = position{next: at.Next, topic: l.Topic, seek: at.Seek}
	}
	return all
}

// passable returns how far a reader may go on after what is gone, having lost nothing.
func (l *ledger) passable(reader string) map[int32]int64 {
	trimmed := maps.Clone(l.Trimmed)
	maps.DeleteFunc(trimmed, func(partition int32, _ int64) bool { return l.Readers[reader][partition].Missed })
	return trimmed
}

// move takes note of where a reader is, and reports whether it has gone back. What that adds
// to its lag was retained anyway, and so is spared, until the lag is less. A reader that is
// new or replaying may thus fall MaxBytes behind its best, as any may.
func (l *ledger) move(reader string, partition int32, to position, begun bool, end int64) (wentBack bool) {
	last, known := l.Readers[reader][partition]
	switch {
	case !known && begun:
		last = place{Next: to.next, Missed: true}
	case !known:
		last = place{Next: l.Read[partition] + l.Spared[partition]}
	}
	if l.Readers[reader] == nil {
		l.Readers[reader] = map[int32]place{}
	}
	back := max(last.Next-to.next, 0)
	l.Readers[reader][partition] = place{
		Next: to.next, Seek: to.seek, Spared: min(last.Spared+back, max(end-to.next, 0)), Missed: last.Missed && to.next < l.Trimmed[partition],
	}
	return back > 0
}

// advance works out what all the readers have read, and where their backlog begins.
func (l *ledger) advance(starts, ends map[int32]int64) {
	for partition, start := range starts {
		read, backlog := ends[partition], ends[partition]
		for _, places := range l.Readers {
			at := places[partition]
			read, backlog = min(read, at.Next), min(backlog, at.Next+at.Spared)
		}
		if len(l.Readers) == 0 { // It is all kept for the first.
			read, backlog = start, min(backlog, l.Read[partition]+l.Spared[partition])
		}
		read = max(read, start)
		l.Read[partition], l.Spared[partition] = read, max(backlog-read, 0)
	}
}

// A book is one process's copy of the ledger, which it may have changed since it read it.
type book struct {
	ledger
	log    *Letters
	stored []byte // the record that was read
	end    int64  // of the log then, or -1 if it must be read again
}

// load drops the changes if anyone has written since the last time. If the log has lost its
// records, the book is the last one that was read, and follows none.
func (b *book) load(ctx context.Context) error {
	held, err := b.log.span(ctx)
	if err != nil || held.to == b.end && held.from < held.to {
		return err
	}
	fresh := book{ledger: newLedger(), log: b.log}
	for m, err := range b.log.All(ctx) {
		if err == nil {
			err = fresh.take(&m)
		}
		if err != nil {
			return err
		}
	}
	if fresh.stored == nil && b.stored != nil {
		_ = fresh.take(&weir.Message{Body: b.stored}) // It was taken before.
		fresh.Follows, fresh.end = -1, -1
	}
	*b = fresh
	return nil
}

func (b *book) take(m *weir.Message) error {
	l := newLedger()
	l.Version = 0
	if json.Unmarshal(m.Body, &l) != nil || l.Version != ledgerVersion || l.Readers == nil || l.Read == nil || l.Spared == nil || l.Trimmed == nil {
		return fmt.Errorf("offset %d of the topic %s is not a ledger in format %d, which this version of Weir reads", m.Offset, b.log.topic, ledgerVersion)
	}
	// Records are deleted only up to one that counts.
	if oldest := b.stored == nil || int64(m.Offset) != b.end; oldest || l.Follows == b.Follows {
		b.ledger, b.stored = l, m.Body
		b.Follows = int64(m.Offset)
	}
	b.end = int64(m.Offset) + 1
	return nil
}

// save reports whether the changes were stored, or those of another process in their place.
// Unless it fails, the book is then what is stored.
func (b *book) save(ctx context.Context) (won bool, _ error) {
	record, err := json.Marshal(b.ledger)
	if err != nil {
		return false, err
	}
	b.end = -1
	if _, err := b.log.Append(ctx, weir.BatchOf(weir.Message{Body: record})); err != nil {
		return false, err
	}
	err = b.load(ctx)
	return err == nil && bytes.Equal(b.stored, record), err
}
