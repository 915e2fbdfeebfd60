package deliver

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/journal"
)

// parking is the durable store of parked lanes: a journal of records, of which
// memory holds only a shelf for each lane. The records are in parked_record.go.
type parking struct {
	dir      string
	maxBytes int64
	journal  *journal.Journal // nil until needed
	reader   weir.Reader      // its position is where replay begins
	shelves  map[shelfID]shelf
	notes    []byte    // the body of the latest such record
	live     weir.Size // on all the shelves
	written  int64     // about how many bytes lie after the last reset
	stale    bool      // shelves must be read again from the journal
}

const startReader = "start"

type shelfID struct {
	partition int32
	lane      string
}

// A shelf locates a lane's messages: of its records from the offset From on, the
// first Skip are done and the Count after them are not.
type shelf struct {
	From               uint64
	Skip, Count, Bytes int64
	Held               bool
}

func (s shelf) size() weir.Size { return weir.Size{Count: int(s.Count), Bytes: int(s.Bytes)} }

// last applies a mark that may count records which a repair has given up. Those that
// are not done are still among the last so many, so none is lost, and a few may repeat.
func (s shelf) last(mark shelf) shelf {
	count := min(s.Count, mark.Count)
	return shelf{From: s.From, Skip: s.Skip + s.Count - count, Count: count, Bytes: min(s.Bytes, mark.Bytes), Held: mark.Held}
}

// parkedBytes is about the disk that messages take, with their particulars.
func parkedBytes(size weir.Size) int64 { return int64(size.Bytes) + 128*int64(size.Count) }

// markBytes is parkedBytes of a mark.
const markBytes = 128 + 33

// A change is one thing to do to a shelf: mark it, add to it, or load from it.
type change struct {
	lane  *lane // not to be looked into without the delivery's mutex
	shelf shelfID

	marks    bool
	finished weir.Size
	held     bool

	add      []weir.Message
	progress *tracker

	want   int
	loaded []weir.Message

	kept []uint64 // the offsets in add or loaded that the store is the keeper of
}

func openParking(dir string, maxBytes int64) (*parking, error) {
	p := &parking{dir: dir, maxBytes: maxBytes, shelves: map[shelfID]shelf{}}
	if _, err := os.Stat(dir); dir == "" || errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err := p.open(); err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

// ReadParked returns the fields of [Stats] that tell of a [Config.ParkDir], for one that is not in use.
func ReadParked(dir string) (Stats, error) {
	p, err := openParking(dir, 1<<30)
	if err != nil {
		return Stats{}, err
	}
	notes, err := unpackNotes(p.notes)
	stats := Stats{Parked: p.live, ParkedLost: p.lost(), ParkedDuplicates: notes.Duplicates}
	return stats, errors.Join(err, p.close())
}

func (p *parking) open() (err error) {
	if p.journal == nil {
		// What bounds it is the delivery's own count of what is live. Like dead letters
		// it may use the disk's reserve, since it lets the source free as much.
		if p.journal, err = journal.Open(p.dir, journal.Config{MaxBytes: 8*p.maxBytes + 256<<20, Retain: 1, Reserve: -1}); err != nil {
			return err
		}
		p.stale = true
	}
	if p.reader == nil {
		if p.reader, err = p.journal.Reader(startReader); err != nil {
			return err
		}
	}
	if p.stale {
		return p.replay()
	}
	return nil
}

func (p *parking) close() error {
	if p.journal == nil {
		return nil
	}
	return p.journal.Close()
}

// lost returns how many records all repairs have given up. Nothing tells which of them
// were messages still to be written, so all are taken to be.
func (p *parking) lost() uint64 {
	if p.journal == nil {
		return 0
	}
	next := p.journal.Stats().Next
	return next - p.journal.Count(0, next)
}

func (p *parking) records() iter.Seq2[weir.Message, error] {
	return p.journal.Messages(p.journal.Stats().Readers[startReader].Position)
}

func (p *parking) describe(err error) error {
	return fmt.Errorf("parked messages in %s: %w", p.dir, err)
}

func (p *parking) replay() error {
	for m, err := range p.records() {
		if err == nil {
			err = p.note(m)
		}
		if err != nil {
			return p.describe(err)
		}
	}
	p.stale = false
	return nil
}

// note brings the shelves up to date with a record at its offset.
func (p *parking) note(record weir.Message) error {
	kind, id, m, err := unpackRecord(record)
	if err != nil {
		return err
	}
	p.written += parkedBytes(weir.Size{Count: 1, Bytes: m.Bytes()})
	s := p.shelves[id]
	others := p.live.Sub(s.size())
	switch kind {
	case resetRecord:
		clear(p.shelves)
		p.written, p.live = 0, weir.Size{}
		return nil
	case notesRecord:
		p.notes = slices.Clone(m.Body)
		return nil
	case markRecord:
		var marked shelf
		if _, err := binary.Decode(m.Body, binary.LittleEndian, &marked); err != nil {
			return err
		}
		if p.journal.Count(marked.From, record.Offset) < record.Offset-marked.From {
			marked = s.last(marked)
		}
		s = marked
	case messageRecord, againRecord:
		if s.Count == 0 {
			s.From, s.Skip = record.Offset, 0
		}
		s.Count, s.Bytes = s.Count+1, s.Bytes+int64(m.Bytes())
	}
	p.shelves[id], p.live = s, others.Add(s.size())
	if s.Count == 0 && !s.Held {
		delete(p.shelves, id)
	}
	return nil
}

// apply stores the marks and additions with the other records, all or none.
func (p *parking) apply(ctx context.Context, changes []change, records []weir.Message) error {
	for _, c := range changes {
		if c.marks {
			s := p.shelves[c.shelf]
			s.Skip, s.Count, s.Bytes, s.Held = s.Skip+int64(c.finished.Count), s.Count-int64(c.finished.Count), s.Bytes-int64(c.finished.Bytes), c.held
			records = append(records, packMark(c.shelf, s))
		}
		for _, m := range c.add {
			var kind byte = againRecord
			if len(c.kept) > 0 && c.kept[0] == m.Offset {
				kind, c.kept = messageRecord, c.kept[1:]
			}
			records = append(records, packRecord(kind, c.shelf, m))
		}
	}
	if len(records) == 0 {
		return nil
	}
	if err := p.open(); err != nil {
		return err
	}
	receipt, err := p.journal.Append(ctx, weir.BatchOf(records...))
	if err != nil {
		return err
	}
	for i, record := range records {
		record.Offset = receipt.Offset + uint64(i)
		err = errors.Join(err, p.note(record))
	}
	return err
}
