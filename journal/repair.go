package journal

import (
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
)

// repair acts on what the survey found. Each step is atomic or can be repeated,
// and the order makes a crash between any two harmless:
//
//  1. Damaged bytes are copied before anything changes.
//  2. A good head is synced, so that no loss is recorded beyond its mark.
//  3. Losses and the new origin are recorded while a bad head still keeps the
//     journal from opening, and so from giving out IDs.
//  4. The damaged files are mended.
func (s *survey) repair() error {
	if err := s.setAside(); err != nil {
		return err
	}
	if !s.headless {
		c, _, err := openCell[head](s.fs, filepath.Join(s.dir, headName))
		if err != nil {
			return err
		}
		c.file.Close()
	}

	if s.found(BadRepairs) {
		s.eras = []era{{0, weir.NewOrigin()}}
	} else if s.found(BadHead) {
		s.eras = append(s.eras, era{s.head.Synced.Offset, weir.NewOrigin()})
	}
	if len(s.lost)+len(s.eras) > 0 {
		if err := s.save(s.fs, s.dir); err != nil {
			return err
		}
	}
	for _, d := range s.Damage {
		if err := s.mend(d); err != nil {
			return err
		}
	}
	return s.fs.SyncDir(s.dir)
}

func (s *survey) setAside() error {
	dir := filepath.Join(s.dir, "damaged", time.Now().UTC().Format("20060102T150405.000Z"))
	for _, d := range s.Damage {
		if d.Length == 0 {
			continue
		}
		if s.Aside == "" {
			// Two calls, since an earlier attempt may have made the parent and died.
			for _, dir := range []string{filepath.Dir(dir), dir} {
				if err := disk.MakeDir(s.fs, dir); err != nil {
					return err
				}
			}
			s.Aside = dir
		}
		err := disk.WriteFile(s.fs, filepath.Join(dir, fmt.Sprintf("%s.from-%d", filepath.Base(d.Path), d.Byte)), func(w io.Writer) error {
			file, err := s.fs.Open(d.Path)
			if err != nil {
				return err
			}
			defer file.Close()
			_, err = io.Copy(w, io.NewSectionReader(file, d.Byte, d.Length))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *survey) mend(d Damage) error {
	switch d.Kind {
	case BadHead:
		return createCell(s.fs, d.Path, s.head)
	case BadReader:
		return createCell(s.fs, d.Path, markAt(s.head.First))
	case ForeignSegment:
		return s.fs.Remove(d.Path)
	case BadSegmentHeader:
		return s.rewriteHeader(d.Path, d.From)
	}
	return nil // The record of repairs deals with the rest, and Open cuts off a bad end.
}

func (s *survey) rewriteHeader(path string, base uint64) error {
	file, err := s.fs.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// The append before this segment was no later than the first in it.
	header := segmentHeader{Origin: s.head.Origin, Base: base, Before: s.head.Time}
	frames := newScanner(file, saltFor(header.Origin, base), startOf(base), segmentHeaderSize+frameHeaderSize+2*MaxMessageBytes)
	defer frames.release()
	if first, err := frames.peek(); err == nil {
		header.Before = first.time
	}
	if _, err := file.WriteAt(seal(nil, &header), 0); err != nil {
		return err
	}
	return file.Sync()
}
