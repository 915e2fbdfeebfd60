package rabbitmq

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/queue"
)

// A source's directory is a journal of what happened to its memory. Each body is
//
//	version u8 | kind u8 | orderly u8 | session u64 | items
//
// and an item is, by kind,
//
//	handed  serial u64 | returns u32 | origin [16] | fingerprint [16]
//	acked   serial u64
//
// The oldest give way. That forgets messages, which can only repeat them, and
// never the acknowledgement of one that is remembered.
const (
	logVersion = 1
	logBytes   = 8 << 20
	// logTimeout bounds a wait for room on a full disk.
	logTimeout = 5 * time.Second

	handedKind, handedBytes = 'h', 44
	ackedKind, ackedBytes   = 'a', 8
	headBytes               = 11
)

// A memoryLog makes a memory durable. With no directory it has no journal.
type memoryLog struct {
	journal *journal.Journal
}

// openMemoryLog returns the log in dir, and the memory that it holds.
func openMemoryLog(dir string) (*memoryLog, *memory, error) {
	m := newMemory()
	if dir == "" {
		return &memoryLog{}, m, nil
	}
	j, err := journal.Open(dir, journal.Config{MaxBytes: logBytes, Overflow: queue.DropOldest, Reserve: -1})
	if err != nil {
		return nil, nil, fmt.Errorf("opening %s: %w", dir, err)
	}
	for stored, err := range j.Messages(0) {
		if err == nil {
			err = m.replay(stored.Body)
		}
		if err != nil {
			return nil, nil, errors.Join(fmt.Errorf("reading %s, which can be removed at the cost of some repeats: %w", dir, err), j.Close())
		}
	}
	return &memoryLog{j}, m, nil
}

// note returns what to append about entries, or nil if nothing: a queue whose
// messages all have names costs no syncs. It needs Source.mu.
func (l *memoryLog) note(m *memory, kind byte, entries []*entry) []byte {
	if l.journal == nil || !m.anonymous || len(entries) == 0 {
		return nil
	}
	b := append(make([]byte, 0, headBytes+handedBytes*len(entries)), logVersion, kind, 0)
	if m.latest.orderly {
		b[2] = 1
	}
	b = binary.LittleEndian.AppendUint64(b, m.session)
	for _, e := range entries {
		r := e.record
		b = binary.LittleEndian.AppendUint64(b, r.serial)
		if kind == handedKind {
			b = binary.LittleEndian.AppendUint32(b, uint32(r.returns))
			b = append(append(b, r.origin[:]...), r.print[:]...)
		}
	}
	return b
}

func (l *memoryLog) append(note []byte) error {
	if note == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), logTimeout)
	defer cancel()
	if _, err := l.journal.Append(ctx, weir.BatchOf(weir.Message{Body: note})); err != nil {
		return fmt.Errorf("remembering messages: %w", err)
	}
	return nil
}

func (m *memory) replay(b []byte) error {
	if len(b) < headBytes || b[0] != logVersion {
		return fmt.Errorf("it has a record that is not in format %d, which this version of Weir reads", logVersion)
	}
	m.anonymous, m.session = true, binary.LittleEndian.Uint64(b[3:])
	items := b[headBytes:]
	for ; b[1] == handedKind && len(items) >= handedBytes; items = items[handedBytes:] {
		r := &record{
			serial: binary.LittleEndian.Uint64(items), returns: int(binary.LittleEndian.Uint32(items[8:])),
			origin: weir.Origin(items[12:28]), print: fingerprint(items[28:handedBytes]),
		}
		m.serial = max(m.serial, r.serial)
		m.received(r)
	}
	for ; b[1] == ackedKind && len(items) >= ackedBytes; items = items[ackedBytes:] {
		if r := m.open[binary.LittleEndian.Uint64(items)]; r != nil {
			m.acknowledging(r)
		}
	}
	if len(items) > 0 {
		return errors.New("it has a malformed record")
	}
	m.latest.orderly = b[2] == 1
	m.wasAlone = m.latest.orderly
	return nil
}

func (l *memoryLog) close() error {
	if l == nil || l.journal == nil {
		return nil
	}
	return l.journal.Close()
}
