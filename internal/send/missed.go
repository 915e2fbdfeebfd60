package send

import (
	"cmp"
	"slices"
)

// adoptMissed adds the rotated files that came and went while nobody was looking.
func (f *follower) adoptMissed() error {
	var known []string
	var missed []*logFile
	err := f.eachNeighbour(rotationsOf, func(h *handle, _ bool) (keep bool, _ error) {
		whole, err := h.marksAt(h.size)
		if err != nil {
			return false, err
		}
		original, err := f.holderOf(whole)
		switch {
		case original != nil && original.Read.short() && !original.Rotated:
			// After the truncation that follows, this copy must still be looked at.
		case original != nil, slices.Contains(f.Known, whole.digest()):
			known = append(known, whole.digest())
		case h.size > 0:
			file := f.newFile(h)
			file.Rotated, missed, keep = true, append(missed, file), true
		}
		return keep, err
	})
	// A copy passes for a new file if its original was truncated meanwhile.
	for _, file := range f.Files {
		if same, failure := file.handle.has(file.Read); !same || failure != nil || err != nil {
			for _, file := range missed {
				file.handle.close()
			}
			f.unsure = true
			return cmp.Or(err, failure)
		}
	}
	slices.SortFunc(missed, func(a, b *logFile) int {
		return cmp.Or(a.handle.modified.Compare(b.handle.modified), cmp.Compare(a.ID.Born, b.ID.Born), cmp.Compare(b.handle.file.Name(), a.handle.file.Name()))
	})
	at := len(f.Files)
	if f.current() != nil {
		at--
	}
	f.unsaved = f.unsaved || len(missed) > 0 || !slices.Equal(known, f.Known)
	f.Files, f.Known, f.unsure = slices.Insert(f.Files, at, missed...), known, false
	return err
}

// holderOf returns the file that begins with what m stands for, if there is one.
func (f *follower) holderOf(m marks) (*logFile, error) {
	for _, file := range f.Files {
		if same, err := file.handle.has(m); same || err != nil {
			return file, err
		}
	}
	return nil, nil
}

// ignoreEarlierRotations is for the first start, which begins with the file at the path.
func (f *follower) ignoreEarlierRotations() error {
	f.unsaved = true
	return f.eachNeighbour(rotationsOf, func(h *handle, _ bool) (bool, error) { return false, f.remember(h) })
}

func (f *follower) remember(h *handle) error {
	whole, err := h.marksAt(h.size)
	f.Known = append(f.Known, whole.digest())
	return err
}
