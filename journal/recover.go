package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
)

// recover rebuilds the journal's state from its directory. It needs no free
// space, reads only what was written since the last checkpoint, and can be cut
// short at any point and run again.
func (j *Journal) recover() error {
	// A process that died may have left entries that are visible but not durable.
	if err := j.fs.SyncDir(j.dir); err != nil {
		return err
	}
	names, err := j.fs.List(j.dir)
	if err != nil {
		return err
	}
	bases := numbersOf(names, segmentSuffix)
	if err := j.loadHead(!slices.ContainsFunc(names, followsHead)); err != nil {
		return err
	}
	if j.repairs, err = loadRepairs(j.fs, j.dir); err != nil {
		return err
	}
	if err := j.producers.load(numbersOf(names, tableSuffix)); err != nil {
		return err
	}

	retained, _ := slices.BinarySearch(bases, j.head.First)
	j.obsolete, bases = slices.Clone(bases[:retained]), bases[retained:]
	if err := j.loadSegments(bases); err != nil {
		return err
	}
	if j.head.Synced.Offset < j.lostUpTo() {
		// New messages would be given offsets that readers pass over.
		return &DamageError{Path: filepath.Join(j.dir, headName)}
	}
	if err := j.saveHead(); err != nil {
		return err
	}
	if err := j.removeObsolete(); err != nil {
		return err
	}
	for _, name := range names {
		if name, ok := strings.CutSuffix(name, readerSuffix); ok {
			if _, err := j.loadPlace(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func numbersOf(names []string, suffix string) (numbers []uint64) {
	for _, name := range names {
		digits, ok := strings.CutSuffix(name, suffix)
		if number, err := strconv.ParseUint(digits, 10, 64); ok && err == nil && len(digits) == 20 {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// followsHead reports whether a file is one that is made only once there is a head.
func followsHead(name string) bool {
	names := []string{name}
	return name == repairsName || strings.HasSuffix(name, readerSuffix) || numbersOf(names, segmentSuffix) != nil || numbersOf(names, tableSuffix) != nil
}

func (j *Journal) loadHead(mayCreate bool) (err error) {
	path := filepath.Join(j.dir, headName)
	j.headCell, j.head, err = openCell[head](j.fs, path)
	if errors.Is(err, fs.ErrNotExist) {
		if !mayCreate {
			return &DamageError{Path: path}
		}
		fresh := head{Origin: weir.NewOrigin()}
		fresh.beginAt(0)
		if err := createCell(j.fs, path, fresh); err != nil {
			return err
		}
		j.headCell, j.head, err = openCell[head](j.fs, path)
	}
	if err == nil {
		j.origin = j.head.Origin
		j.mirrorHead()
	}
	return err
}

// loadSegments covers the offsets from First to the end with segments. Where a
// file is missing, the reader that comes to its offsets reports the damage.
func (j *Journal) loadSegments(bases []uint64) error {
	var segments []segment
	if len(bases) == 0 || bases[0] > j.head.First {
		segments = append(segments, segment{base: j.head.First})
	}
	for i, base := range bases {
		size, before, err := j.loadSegment(base, i == len(bases)-1)
		if err != nil {
			return err
		}
		if n := len(segments); n > 0 {
			segments[n-1].end, segments[n-1].time = base, before
		}
		segments = append(segments, segment{base: base, size: size})
	}
	last := &segments[len(segments)-1]
	last.end, last.time = j.head.Synced.Offset, j.head.Time

	// An empty tail's file is left for the next writer, which has the same base.
	j.segments = slices.DeleteFunc(segments, func(s segment) bool { return s.base == s.end })
	for _, s := range j.segments {
		j.size += s.size
	}
	return nil
}

// loadSegment returns a segment's size and the time of the last append before it.
func (j *Journal) loadSegment(base uint64, newest bool) (size, before int64, err error) {
	path := numberedPath(j.dir, base, segmentSuffix)
	file, err := j.fs.Open(path)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	if size, err = file.Size(); err != nil {
		return 0, 0, err
	}
	header, err := unseal[segmentHeader](file, 0)
	switch {
	case errors.Is(err, errInvalid):
		header.Before = time.Now().UnixNano() // The frames vouch for themselves.
	case err != nil:
		return 0, 0, fmt.Errorf("%s: %w", path, err)
	case header.Origin != j.origin || header.Base != base:
		return 0, 0, fmt.Errorf("%s belongs to another journal, or was renamed", path)
	}
	if !newest || base < j.head.Tail {
		return size, header.Before, nil
	}

	if base > j.head.Tail {
		j.head.beginAt(base)
	}
	if err := j.replayProducers(file); err != nil {
		return 0, 0, err
	}
	if err := j.recoverTail(file, size); err != nil {
		return 0, 0, err
	}
	return j.head.Synced.Byte, header.Before, nil
}

// replayProducers recalls the entries between the checkpoint and the synced mark.
func (j *Journal) replayProducers(file disk.File) error {
	synced := j.head.Synced
	s := newScanner(file, saltFor(j.origin, j.head.Tail), j.head.Checkpoint, synced.Byte)
	defer s.release()
	var payload []byte
	for s.at.Offset < synced.Offset {
		f, err := s.next(&payload)
		if errors.Is(err, errInvalid) {
			err = s.resync(synced.Offset)
		} else if err == nil && f.flags&flagProducer != 0 {
			j.producers.remember(parseProducerEntry(payload))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recoverTail keeps the whole appends that follow the synced mark, which lags
// after a power cut, and cuts off the rest.
func (j *Journal) recoverTail(file disk.File, size int64) error {
	from := j.head.Synced
	s := newScanner(file, saltFor(j.origin, j.head.Tail), from, size)
	defer s.release()
	var (
		payload []byte
		entry   *producerEntry
	)
	for {
		f, err := s.next(&payload)
		if errors.Is(err, errInvalid) {
			break
		} else if err != nil {
			return err
		}
		if f.flags&flagProducer != 0 {
			entry = new(parseProducerEntry(payload))
		}
		if f.flags&flagLast != 0 {
			j.head.Synced, j.head.Time = s.at, f.time
			if entry != nil {
				j.producers.remember(*entry)
				entry = nil
			}
		}
	}

	// These bytes may be in the page cache alone, marked clean by a failed sync.
	// Only writing them again makes the next sync mean anything.
	kept := io.NewSectionReader(file, from.Byte, j.head.Synced.Byte-from.Byte)
	if _, err := io.Copy(io.NewOffsetWriter(file, from.Byte), kept); err != nil {
		return err
	}
	if size > j.head.Synced.Byte {
		if err := file.Truncate(j.head.Synced.Byte); err != nil {
			return err
		}
	}
	return file.Sync()
}
