package journal

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/weirflow/weir/internal/disk"
)

const (
	tableHeaderSize = envelopeSize
	tableRowSize    = producerEntrySize + 4 // and its checksum
	// An index slot is the top of an ID and a row number, counted from one.
	rowBits = 24
	rowMask = 1<<rowBits - 1
)

var errNoEntry = errors.New("no such producer")

// A producerTable is an append-only file of entries. Only an open-addressed
// index of eight bytes a slot is in memory, a tenth of what a map would take.
type producerTable struct {
	path  string
	file  disk.File
	count int // rows in the file
	index []uint64
	used  int
}

func createProducerTable(fsys disk.FS, path string) (*producerTable, error) {
	err := disk.WriteFile(fsys, path, func(w io.Writer) error {
		_, err := w.Write(seal(nil, &struct{}{}))
		return err
	})
	if err != nil {
		return nil, err
	}
	return loadProducerTable(fsys, path)
}

func loadProducerTable(fsys disk.FS, path string) (*producerTable, error) {
	file, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	t := &producerTable{path: path, file: file, index: make([]uint64, 64)}
	if err := t.load(); err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func (t *producerTable) load() error {
	if _, err := unseal[struct{}](t.file, 0); err != nil && !errors.Is(err, errInvalid) {
		return err
	}
	in := bufio.NewReaderSize(io.NewSectionReader(t.file, tableHeaderSize, rowMask*tableRowSize), 64<<10)
	row := make([]byte, tableRowSize)
	for ; ; t.count++ {
		if _, err := io.ReadFull(in, row); errors.Is(invalidIfShort(err), errInvalid) {
			return nil
		} else if err != nil {
			return err
		}
		// A torn row belongs to a checkpoint that never finished; its frame is still there.
		if e, ok := parseRow(row); ok {
			if err := t.insert(e.ID, t.count); err != nil {
				return err
			}
		}
	}
}

func parseRow(row []byte) (producerEntry, bool) {
	return parseProducerEntry(row), order.Uint32(row[producerEntrySize:]) == checksum(row[:producerEntrySize])
}

// add durably appends entries. It may be tried again after an error, since it
// writes again everything that it syncs.
func (t *producerTable) add(entries map[producerID]producerEntry) error {
	rows := make([]byte, 0, len(entries)*tableRowSize)
	for _, e := range entries {
		rows = e.appendTo(rows)
		rows = order.AppendUint32(rows, checksum(rows[len(rows)-producerEntrySize:]))
	}
	if _, err := t.file.WriteAt(rows, rowStart(t.count)); err != nil {
		return err
	}
	if err := t.file.Sync(); err != nil {
		return err
	}
	first := t.count
	t.count += len(entries)
	for i := range len(entries) {
		if err := t.insert(producerID(rows[i*tableRowSize:]), first+i); err != nil {
			return err
		}
	}
	return nil
}

func rowStart(row int) int64 { return tableHeaderSize + int64(row)*tableRowSize }

func tagOf(id producerID) uint64 { return order.Uint64(id[:]) >> rowBits }

// find returns id's entry and slot, or errNoEntry and the slot where it would go.
func (t *producerTable) find(id producerID) (e producerEntry, slot int, err error) {
	tag, mask := tagOf(id), len(t.index)-1
	for slot = int(tag) & mask; t.index[slot] != 0; slot = (slot + 1) & mask {
		if t.index[slot]>>rowBits != tag {
			continue
		}
		row := make([]byte, tableRowSize)
		if _, err := t.file.ReadAt(row, rowStart(int(t.index[slot]&rowMask)-1)); err != nil {
			return e, slot, err
		}
		if e, ok := parseRow(row); ok && e.ID == id {
			return e, slot, nil
		}
	}
	return e, slot, errNoEntry
}

func (t *producerTable) insert(id producerID, row int) error {
	if t.used >= len(t.index)/8*7 {
		t.grow()
	}
	_, slot, err := t.find(id)
	if errors.Is(err, errNoEntry) {
		t.used++
	} else if err != nil {
		return err
	}
	t.index[slot] = tagOf(id)<<rowBits | uint64(row+1)
	return nil
}

func (t *producerTable) grow() {
	old := t.index
	t.index = make([]uint64, 2*len(old))
	mask := len(t.index) - 1
	for _, value := range old {
		if value == 0 {
			continue
		}
		slot := int(value>>rowBits) & mask
		for t.index[slot] != 0 {
			slot = (slot + 1) & mask
		}
		t.index[slot] = value
	}
}
