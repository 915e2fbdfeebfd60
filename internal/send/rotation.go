package send

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"
)

const (
	// keepRotated is how many rotated files are watched for lines that come late.
	keepRotated = 8
	// coarsestClock is how long after one change another may leave a file's time the same.
	coarsestClock = 2 * time.Second
)

// current returns the file at the path, or nil.
func (f *follower) current() *logFile {
	if n := len(f.Files); n > 0 && !f.Files[n-1].Rotated {
		return f.Files[n-1]
	}
	return nil
}

func (f *follower) tracks(id identity) bool {
	return slices.ContainsFunc(f.Files, func(file *logFile) bool { return file.handle != nil && file.ID == id })
}

// trackRotation brings Files up to date: each is open wherever its bytes now are,
// and those that have been at the path since are added.
func (f *follower) trackRotation() error {
	if err := f.checkFiles(); err != nil {
		return err
	}
	if err := f.findFiles(); err != nil {
		return err
	}
	if err := f.checkPath(); err != nil {
		return err
	}
	// A file that is truncated and filled again may begin as it did, and hide that.
	if now := f.current(); f.unsure || now != nil && now.Read.short() && time.Since(now.active) < coarsestClock {
		return f.adoptMissed()
	}
	return nil
}

// checkFiles lets go of those that no longer hold what was read from them.
func (f *follower) checkFiles() error {
	for _, file := range f.Files {
		h := file.handle
		if h == nil {
			continue
		}
		before := *h
		if err := h.look(); err != nil {
			return err
		}
		if h.size != before.size || !h.modified.Equal(before.modified) {
			file.active = time.Now()
		}
		if same, err := h.has(file.Read); err != nil {
			return err
		} else if !same {
			h.close()
			file.handle = nil
		}
	}
	return nil
}

// findFiles opens those that are not open, after a restart or a truncation.
func (f *follower) findFiles() error {
	for _, original := range []bool{true, false} { // A copy of one must not be the original of another.
		for _, file := range f.Files {
			if file.handle == nil {
				if err := f.find(file, original); err != nil {
					return err
				}
			}
		}
	}
	f.Files = slices.DeleteFunc(f.Files, func(file *logFile) bool {
		if file.handle == nil && !file.Rotated && file.Read.Offset > 0 {
			f.sender.Notify(fmt.Sprintf("%s: the file that was read up to line %d has been truncated or removed, and there is no copy beside it: any later lines of it are not sent",
				f.Path, file.Syntax.Lines))
		}
		return file.handle == nil
	})
	return nil
}

// find looks beside the path for a file under any name, or for a copy of it.
func (f *follower) find(file *logFile, original bool) error {
	f.unsure, f.unsaved = true, true
	wanted := relativesOf
	if original {
		wanted = everyFile
	}
	var best *handle
	err := f.eachNeighbour(wanted, func(h *handle, atPath bool) (keep bool, err error) {
		switch {
		case original:
			if keep = h.id == file.ID; keep {
				keep, err = h.has(file.Read)
			}
		case best != nil && h.size <= best.size:
		case atPath:
			keep, err = h.replaces(file)
		case file.Read.Offset > 0:
			keep, err = f.isCopy(h, file.Read)
		}
		if keep {
			best.close()
			best = h
		}
		return keep, err
	})
	if best != nil {
		file.use(best)
		if best.size < file.Read.Offset && err == nil {
			file.Read, err = best.marksAt(best.size)
		}
	}
	return err
}

// isCopy reports whether h is a copy of what m stands for.
func (f *follower) isCopy(h *handle, m marks) (bool, error) {
	whole, err := h.marksAt(h.size)
	switch {
	case err != nil, h.size == 0, m.short() && slices.Contains(f.Known, whole.digest()):
		return false, err
	case h.size < m.Offset: // The last lines that were read came between the copy and the truncation.
		return bytes.HasPrefix(m.Head, whole.Head), nil
	}
	return h.has(m)
}

// replaces reports whether h, which is at the path, is file as an editor or a restore
// has written it again.
func (h *handle) replaces(file *logFile) (bool, error) {
	if file.Read.short() {
		return false, nil
	}
	return h.has(file.Read)
}

// checkPath takes note of which file is at the path.
func (f *follower) checkPath() error {
	h, err := openHandle(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		if !f.toldOfAbsence && len(f.Files) == 0 {
			f.sender.Notify(f.Path + " does not exist: waiting for it")
		}
		f.toldOfAbsence = true
		f.rotate()
		return nil
	} else if err != nil {
		return err
	}

	current := f.current()
	if i := slices.IndexFunc(f.Files, func(file *logFile) bool { return file.ID == h.id }); i >= 0 {
		h.close()
		if f.Files[i] != current { // It has been put back.
			back := f.Files[i]
			f.rotate()
			back.Rotated, f.Files = false, append(slices.Delete(f.Files, i, i+1), back)
		}
		return nil
	}
	f.unsure, f.unsaved = true, true
	if n := len(f.Files); n > 0 {
		if same, err := h.replaces(f.Files[n-1]); same || err != nil {
			f.Files[n-1].use(h)
			f.Files[n-1].Rotated = false
			return err
		}
	}
	f.rotate()
	f.Files = append(f.Files, f.newFile(h))
	return nil
}

func (f *follower) rotate() {
	if file := f.current(); file != nil {
		file.Rotated, file.active, f.unsaved = true, time.Now(), true
	}
}

func (f *follower) newFile(h *handle) *logFile {
	file := &logFile{}
	// A JSON log may be rotated just before a stack trace.
	if slices.ContainsFunc(f.Files, func(earlier *logFile) bool { return earlier.Syntax.Format == "json" }) {
		file.Syntax.Format = "json"
	}
	file.use(h)
	return file
}

// retire lets go of files that have been read to the end, and are deleted or long past.
func (f *follower) retire() (err error) {
	surplus := len(f.Files) - 1 - keepRotated
	f.Files = slices.DeleteFunc(f.Files, func(file *logFile) bool {
		h := file.handle
		surplus--
		if !file.settled() || file.Read.Offset < h.size || !h.deleted && surplus < 0 {
			return false
		}
		err, f.unsaved = errors.Join(err, f.remember(h)), true
		h.close()
		return true
	})
	return err
}
