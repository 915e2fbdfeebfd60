package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/offsets"
)

// Names become file names, on systems that fold case too.
var readerName = regexp.MustCompile(`^[a-z0-9_-][a-z0-9_.-]{0,127}$`)

// A place is a named reader's standing in the journal, whether or not it is open.
type place struct {
	saving sync.Mutex // orders changes to mark; guards cell and duplicates
	cell   *cell[mark]
	// duplicates are those that the reader has reported and its mark has yet to pass. A mark counts
	// one only as Next first passes it, and until then does not call it done. After a crash or a
	// seek it is fetched again, and so counted once.
	duplicates offsets.Set

	// Guarded by Journal.mu.
	mark    mark    // as last saved
	hold    uint64  // retention stays before this: mark.Next, or the target of a seek
	fetched uint64  // the next offset to fetch
	gaps    gaps    // evictions between mark.Next and fetched
	reader  *reader // nil unless open
	revoked chan struct{}
}

// passGone moves the reader up to first, and past what is lost or an earlier run did.
func (p *place) passGone(first uint64, lost gaps) {
	if n := len(p.gaps); n > 0 && p.gaps[n-1].to == p.fetched && p.fetched < first {
		p.gaps[n-1].to = first
	} else if p.fetched < first {
		p.gaps = append(p.gaps, gap{p.fetched, first})
	}
	p.fetched = p.mark.firstUndone(max(p.fetched, first))
	for lost.pass(p.fetched) > p.fetched {
		p.fetched = p.mark.firstUndone(lost.pass(p.fetched))
	}
}

// restart forgets what was fetched beyond the mark, and ends the lease on it.
func (p *place) restart() {
	if p.revoked != nil {
		close(p.revoked)
	}
	p.duplicates = offsets.Set{}
	p.hold, p.fetched, p.gaps, p.revoked = p.mark.Next, p.mark.Next, nil, make(chan struct{})
}

func (p *place) lease() weir.Lease { return weir.Lease{Revoked: p.revoked, Furthest: p.mark.Furthest} }

func (p *place) closeFile() {
	p.saving.Lock()
	defer p.saving.Unlock()
	p.cell.file.Close()
}

func (j *Journal) placePath(name string) string { return filepath.Join(j.dir, name+readerSuffix) }

func (j *Journal) loadPlace(name string) (*place, error) {
	c, m, err := openCell[mark](j.fs, j.placePath(name))
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if end := j.head.Synced.Offset; m.Next > end {
		c.file.Close()
		return nil, fmt.Errorf("%s is at offset %d but the log ends at %d: the files are from different times", j.placePath(name), m.Next, end)
	}
	p := &place{cell: c, mark: m}
	p.restart()
	j.readers[name] = p
	return p, nil
}

// Reader opens the reader of that name where it last committed. A new name
// starts at the oldest message retained, and holds back retention from then on,
// open or not, until [Journal.Forget].
//
// A name is 1 to 128 of a-z, 0-9, "_", "-" and ".", not starting with a dot.
func (j *Journal) Reader(name string) (weir.Reader, error) {
	if !readerName.MatchString(name) {
		return nil, fmt.Errorf("reader name %q is not 1 to 128 of a-z 0-9 _ - . with no leading dot", name)
	}
	j.registry.Lock()
	defer j.registry.Unlock()
	p, err := j.idlePlace(name)
	if p == nil && err == nil {
		p, err = j.createPlace(name)
	}
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	p.reader = &reader{j: j, place: p, cursor: cursor{j: j}}
	return p.reader, nil
}

func (j *Journal) createPlace(name string) (*place, error) {
	// A stand-in holds retention still while the file is made.
	j.mu.Lock()
	first := j.head.First
	start := markAt(first)
	j.readers[name] = &place{mark: start, hold: first, fetched: first}
	j.mu.Unlock()

	var p *place
	err := createCell(j.fs, j.placePath(name), start)
	if err == nil {
		p, err = j.loadPlace(name)
	}
	if err != nil {
		j.dropPlace(name)
	}
	return p, err
}

// idlePlace returns the place of that name if there is one, and it is not in use.
func (j *Journal) idlePlace(name string) (*place, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	p := j.readers[name]
	switch {
	case j.closed:
		return nil, weir.ErrClosed
	case p != nil && p.reader != nil:
		return nil, fmt.Errorf("reader %q is open", name)
	}
	return p, nil
}

func (j *Journal) dropPlace(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.readers, name)
}

// Forget removes a closed reader, and with it the claim on its backlog.
func (j *Journal) Forget(name string) error {
	j.registry.Lock()
	defer j.registry.Unlock()
	p, err := j.idlePlace(name)
	if p == nil {
		return err
	}
	p.closeFile()
	j.dropPlace(name)
	j.wake.Send()
	if err := j.fs.Remove(j.placePath(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return j.fs.SyncDir(j.dir)
}
