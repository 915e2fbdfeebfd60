package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/weirflow/weir/internal/disk"
)

// A Report is what [Verify] or [Repair] found in one journal.
type Report struct {
	// Intact counts the retained messages that can be read. Lost counts those that
	// Damage has cost, and LostBefore those that earlier repairs gave up.
	Intact, Lost, LostBefore uint64
	Damage                   []Damage
	// Aside is the directory where Repair has put the damaged bytes, if there were any.
	Aside string
}

// A Damage is one stretch of one file that is wrong or missing.
type Damage struct {
	Kind DamageKind
	Path string
	// Byte and Length locate the bytes, if any are left.
	Byte, Length int64
	// From and To are the offsets of the first message lost and the first one after
	// the damage. They are equal if none is known to be lost.
	From, To uint64
	// After and Before are when the intact messages on each side were appended, or
	// zero where there is none.
	After, Before time.Time
	// Unread is how many of the lost messages each reader had yet to commit.
	Unread map[string]uint64
}

// A DamageKind says what is damaged, and so what [Repair] does about it.
type DamageKind uint8

const (
	// BadMessages are given up. Readers pass them, and count them as skipped.
	BadMessages DamageKind = iota
	// BadSegmentHeader is written again, and costs nothing.
	BadSegmentHeader
	// ForeignSegment is of another journal, or was renamed. It is taken out.
	ForeignSegment
	// BadHead is missing, unreadable or behind the other files. It is made again from
	// them. Messages may be gone from the end unseen, so new IDs get a new origin.
	BadHead
	// BadEnd is bytes after the last whole append that, with a BadHead, cannot be told
	// from a torn write. They are cut off.
	BadEnd
	// BadReader starts again from the oldest message retained, as a new reader would.
	BadReader
	// BadRepairs is the record of earlier repairs. Their losses are found again, and
	// since their origins cannot be, all IDs get a new one.
	BadRepairs
)

// Verify reads all of the journal in dir, and changes nothing. What a crash
// leaves is not damage. A journal that is open gets [ErrLocked].
//
// It calls progress, unless that is nil, with the bytes of log read and in all.
func Verify(ctx context.Context, dir string, progress func(done, total int64)) (Report, error) {
	return examine(ctx, disk.OS, dir, progress, false)
}

// Repair is [Verify], and then deals with each damage as its [DamageKind] says,
// after copying the bytes to [Report.Aside]. The journal can then be opened and
// read to its end, and gives out no ID that it gave before. A repair that is cut
// short makes nothing worse, and can be run again.
func Repair(ctx context.Context, dir string, progress func(done, total int64)) (Report, error) {
	return examine(ctx, disk.OS, dir, progress, true)
}

func examine(ctx context.Context, fsys disk.FS, dir string, progress func(done, total int64), repair bool) (_ Report, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("journal %s: %w", dir, err)
		}
	}()
	if names, err := fsys.List(dir); err != nil {
		return Report{}, err
	} else if !isJournal(names) {
		return Report{}, errors.New("the directory has none of a journal's files")
	}
	lock, err := fsys.Lock(filepath.Join(dir, lockName))
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()

	s := survey{fs: fsys, dir: dir, readers: map[string]*mark{}}
	s.progress = func(done int64) error {
		if progress != nil {
			progress(done, s.total)
		}
		return context.Cause(ctx)
	}
	if err = s.run(); err == nil && repair && len(s.Damage) > 0 {
		err = s.repair()
	}
	return s.Report, err
}

func isJournal(names []string) bool {
	return slices.Contains(names, headName) || slices.ContainsFunc(names, followsHead)
}

// Find returns the directories below root that hold a journal, or what is left of
// one. It follows symbolic links.
func Find(root string) (dirs []string, _ error) {
	seen := map[string]bool{}
	var search func(dir string) error
	search = func(dir string) error {
		target, err := filepath.EvalSymlinks(dir)
		if err != nil || seen[target] {
			return err
		}
		seen[target] = true
		entries, err := os.ReadDir(dir)
		if errors.Is(err, fs.ErrPermission) && filepath.Base(dir) == "lost+found" {
			return nil // The root of a volume has one, which only the superuser may read.
		}
		var files []string
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if info, broken := os.Stat(path); broken != nil {
				err = errors.Join(err, broken)
			} else if info.IsDir() {
				err = errors.Join(err, search(path))
			} else {
				files = append(files, entry.Name())
			}
		}
		if dir != root && isJournal(files) {
			dirs = append(dirs, dir)
		}
		return err
	}
	err := search(root)
	slices.Sort(dirs)
	return dirs, err
}
