package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
)

// A survey reads a closed journal, and works out what its files should say.
type survey struct {
	Report
	fs  disk.FS
	dir string

	head     head
	headless bool // head is being made from the other files
	repairs
	readers map[string]*mark

	progress    func(done int64) error // an error ends the survey
	done, total int64
	lastTime    time.Time // of the last intact frame
	undated     int       // the damage from here on has had no intact frame after it
}

// A segmentFile is a segment as found. Its header is nil if it is damaged.
type segmentFile struct {
	path   string
	base   uint64
	size   int64
	header *segmentHeader
}

func (s *survey) run() error {
	names, err := s.fs.List(s.dir)
	if err != nil {
		return err
	}
	files, err := s.readHeaders(numbersOf(names, segmentSuffix))
	if err != nil {
		return err
	}
	if err := errors.Join(s.readHead(files), s.readRepairs(), s.readReaders(names)); err != nil {
		return err
	}
	if err := s.readLog(s.ownOf(files)); err != nil {
		return err
	}
	if end, known := s.head.Synced.Offset, s.knownEnd(); end < known {
		s.distrustHead()
		s.note(Damage{Path: numberedPath(s.dir, s.head.Tail, segmentSuffix), From: end, To: known})
		s.head.beginAt(known)
	}

	s.LostBefore = s.lost.count(0, math.MaxUint64)
	for i := range s.Damage {
		d := &s.Damage[i]
		for name, m := range s.readers {
			if unread := m.lostIn([]gap{{d.From, d.To}}, d.To); unread > 0 {
				d.Unread[name] = unread
			}
		}
		s.lost = s.lost.union(gap{d.From, d.To})
	}
	s.Lost = s.lost.count(0, math.MaxUint64) - s.LostBefore
	s.Intact = s.head.Synced.Offset - s.head.First - s.lost.count(s.head.First, s.head.Synced.Offset)
	return nil
}

// note records damage, unless an earlier repair has dealt with it.
func (s *survey) note(d Damage) {
	if d.Kind == BadMessages {
		d.From, d.After = s.lost.pass(d.From), s.lastTime
		if d.From >= d.To {
			return
		}
		if n := len(s.Damage); n > 0 && s.Damage[n-1].Path == d.Path && s.Damage[n-1].To == d.From && s.Damage[n-1].Kind == BadMessages {
			s.Damage[n-1].To, s.Damage[n-1].Length = d.To, s.Damage[n-1].Length+d.Length
			return
		}
	}
	d.Unread = map[string]uint64{}
	s.Damage = append(s.Damage, d)
}

// noteFile records that all of a file is of no use.
func (s *survey) noteFile(kind DamageKind, path string) {
	d := Damage{Kind: kind, Path: path}
	if file, err := s.fs.Open(path); err == nil {
		defer file.Close()
		d.Length, _ = file.Size() // It has just been read.
	}
	s.note(d)
}

func (s *survey) found(kind DamageKind) bool {
	return slices.ContainsFunc(s.Damage, func(d Damage) bool { return d.Kind == kind })
}

func (s *survey) distrustHead() {
	if !s.found(BadHead) {
		s.noteFile(BadHead, filepath.Join(s.dir, headName))
	}
}

func isDamage(err error) bool {
	_, damaged := errors.AsType[*DamageError](err)
	return damaged || errors.Is(err, fs.ErrNotExist)
}

func (s *survey) readHeaders(bases []uint64) (files []segmentFile, _ error) {
	for _, base := range bases {
		f := segmentFile{path: numberedPath(s.dir, base, segmentSuffix), base: base}
		file, err := s.fs.Open(f.path)
		if err != nil {
			return nil, err
		}
		header, err := unseal[segmentHeader](file, 0)
		if err == nil {
			f.header = &header
		}
		if err == nil || errors.Is(err, errInvalid) {
			f.size, err = file.Size()
		}
		file.Close()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
		files = append(files, f)
	}
	return files, nil
}

// readHead takes the head's word unless every segment speaks against it.
func (s *survey) readHead(files []segmentFile) error {
	votes, favourite := map[weir.Origin]int{}, weir.NewOrigin()
	for _, f := range files {
		if h := f.header; h != nil && h.Base == f.base {
			if votes[h.Origin]++; votes[h.Origin] > votes[favourite] {
				favourite = h.Origin
			}
		}
	}
	c, saved, err := readCell[head](s.fs, filepath.Join(s.dir, headName))
	if err == nil {
		c.file.Close()
	} else if !isDamage(err) {
		return err
	}
	s.head = saved
	if err != nil || len(votes) > 0 && votes[saved.Origin] == 0 {
		s.head, s.headless = head{Origin: favourite}, true
		s.distrustHead()
	}
	return nil
}

func (s *survey) readRepairs() (err error) {
	if s.repairs, err = loadRepairs(s.fs, s.dir); isDamage(err) {
		s.noteFile(BadRepairs, filepath.Join(s.dir, repairsName))
		return nil
	}
	return err
}

func (s *survey) readReaders(names []string) error {
	for _, file := range names {
		name, ok := strings.CutSuffix(file, readerSuffix)
		if !ok {
			continue
		}
		path := filepath.Join(s.dir, file)
		c, m, err := readCell[mark](s.fs, path)
		if isDamage(err) {
			s.noteFile(BadReader, path)
			continue
		} else if err != nil {
			return err
		}
		c.file.Close()
		s.readers[name] = &m
	}
	return nil
}

// ownOf returns the segments that are retained, and of this journal.
func (s *survey) ownOf(files []segmentFile) []segmentFile {
	return slices.DeleteFunc(files, func(f segmentFile) bool {
		if f.base < s.head.First {
			return true
		}
		foreign := f.header != nil && (f.header.Origin != s.head.Origin || f.header.Base != f.base)
		if foreign {
			s.noteFile(ForeignSegment, f.path)
		}
		return foreign
	})
}

// knownEnd returns the furthest offset that any file but the head tells of.
func (s *survey) knownEnd() uint64 {
	end := s.lostUpTo()
	for _, m := range s.readers {
		end = max(end, m.end())
	}
	return end
}
