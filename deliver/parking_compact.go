package deliver

import (
	"context"
	"errors"

	"github.com/weirflow/weir"
)

// compactionDue waits until less than half of what is stored is live, so that the
// copying is never more than the writing was.
func (p *parking) compactionDue() bool {
	live := parkedBytes(p.live) + int64(len(p.shelves))*markBytes
	garbage := p.written - live
	if p.notes != nil {
		garbage -= parkedBytes(weir.Size{Count: 1, Bytes: len(p.notes)})
	}
	return garbage > live && (live == 0 || garbage >= min(1<<20, p.maxBytes))
}

// compact reclaims space, if that is due. It copies what is live to the end of the
// journal, in one append that begins with a reset, and lets go of all before it.
func (p *parking) compact(ctx context.Context) error {
	if p.journal == nil {
		return nil
	}
	if err := p.open(); err != nil || !p.compactionDue() {
		return err
	}
	receipt, err := p.journal.Append(ctx, weir.Batch{Messages: p.liveRecords})
	if err != nil {
		return err
	}
	p.stale = true
	return errors.Join(p.reader.SeekOffset(ctx, 0, receipt.Offset), p.replay())
}

func (p *parking) liveRecords(yield func(weir.Message, error) bool) {
	if !yield(packRecord(resetRecord, shelfID{}, weir.Message{}), nil) {
		return
	}
	if p.notes != nil && !yield(packRecord(notesRecord, shelfID{}, weir.Message{Body: p.notes}), nil) {
		return
	}
	for id, s := range p.shelves {
		if s.Held && !yield(packMark(id, shelf{Held: true}), nil) {
			return
		}
	}
	skipped := map[shelfID]int64{}
	for record, err := range p.records() {
		kind, id, _, _ := unpackRecord(record) // Replay has checked it.
		switch s := p.shelves[id]; {
		case err == nil && (!isMessage(kind) || s.Count == 0 || record.Offset < s.From):
		case err == nil && skipped[id] < s.Skip:
			skipped[id]++
		case !yield(record, err):
			return
		}
	}
}
