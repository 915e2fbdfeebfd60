package kafka

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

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
	// Read is where the slowest reader is, and Spared how much of its lag is no backlog.
	Read   map[int32]int64 `json:"read"`
	Spared map[int32]int64 `json:"spared"`
	// Trimmed is how far the buffer may have deleted. It is stored before that is done.
	Trimmed map[int32]int64 `json:"trimmed"`
}

// A place is as much of a position as a group needs to go on from, should Kafka forget it.
type place struct {
	Next int64  `json:"next"`
	Seek uint64 `json:"seek,omitzero"`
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

// advance takes note of where the readers are, and reports whether the slowest has gone
// back. What that adds to its lag was retained anyway, and so is spared, until the lag is
// less. A reader that is new or replaying may thus fall MaxBytes behind its best, as any may.
func (l *ledger) advance(starts, ends map[int32]int64) (wentBack bool) {
	for partition, start := range starts {
		read := ends[partition]
		for _, places := range l.Readers {
			read = min(read, max(places[partition].Next, start))
		}
		if len(l.Readers) == 0 {
			read = start // It is all kept for the first.
		}
		back := max(l.Read[partition]-read, 0)
		l.Read[partition], l.Spared[partition] = read, min(l.Spared[partition]+back, ends[partition]-read)
		wentBack = wentBack || back > 0
	}
	return wentBack
}

// A book is one process's copy of the ledger, which it may have changed since it read it.
type book struct {
	ledger
	log    *Letters
	stored []byte // the record that was read
	end    int64  // of the log then, or -1 if it must be read again
}

// load drops the changes if anyone has written since the last time.
func (b *book) load(ctx context.Context) error {
	held, err := b.log.span(ctx)
	if err != nil || held.to == b.end {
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
	if err := b.load(ctx); err != nil || !bytes.Equal(b.stored, record) {
		return false, err
	}
	return true, b.log.deleteBefore(ctx, b.Follows)
}
