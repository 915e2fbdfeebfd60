package journal

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/disk"
)

const (
	lockName      = "lock"
	headName      = "head"
	repairsName   = "repairs"
	segmentSuffix = ".log"
	tableSuffix   = ".producers"
	readerSuffix  = ".reader"
)

func numberedPath(dir string, number uint64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", number, suffix))
}

// A Journal is an open log. It is safe for concurrent use.
//
// One goroutine, the committer, makes every change to the log's files. Locks are
// taken in the order Journal.registry, place.saving, Journal.mu, and mu is never
// held across I/O.
type Journal struct {
	fs          disk.FS
	dir         string
	cfg         Config
	segmentSize int64
	origin      weir.Origin
	lock        io.Closer
	repairs

	wake    await.Nudge   // the committer
	quorate chan struct{} // has a value once the quorum has arrived
	closing chan struct{}
	stopped chan struct{}
	close   func() error

	committer

	registry sync.Mutex // serializes adding and removing readers

	mu       sync.Mutex
	closed   bool
	head     head      // changed only by the committer, which reads it without mu
	segments []segment // likewise; oldest first, and none is empty
	size     int64     // likewise; the sum of the segments' sizes
	arrivals []*pending
	quorum   int   // of arrivals that the committer is waiting for, or zero
	blocked  error // why appends wait or fail, if they do
	pressure weir.PressureMeter
	sizes    weir.Histogram
	capacity int64 // as the disk allowed when last looked at; zero before that
	readers  map[string]*place
	changed  await.Signal // has readers look again
}

var _ weir.Buffer = (*Journal)(nil)

// head is the journal's own record of its extent.
type head struct {
	Origin weir.Origin
	// First is the oldest offset retained. It is always a segment's base, and is
	// saved before older segments are removed.
	First uint64
	// Tail is the base of the newest segment, which the next two lie in.
	Tail uint64
	// Checkpoint is how far producer entries have been copied to their table.
	Checkpoint position
	// Synced is how far the log is known to be durable. What is invalid before it
	// is damage; what is invalid after it was never acknowledged.
	Synced position
	// Time is that of the last append.
	Time             int64
	Dropped, Evicted uint64
}

// beginAt starts an empty tail.
func (h *head) beginAt(base uint64) {
	h.Tail, h.Checkpoint, h.Synced = base, startOf(base), startOf(base)
}

type segment struct {
	base, end uint64 // it holds the offsets from base up to end
	size      int64
	time      int64 // of its last append
}

// Open opens the journal in dir, creating it if need be.
func Open(dir string, cfg Config) (*Journal, error) { return open(disk.OS, dir, cfg) }

func open(fsys disk.FS, dir string, cfg Config) (_ *Journal, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("open journal %s: %w", dir, err)
		}
	}()
	if err := disk.MakeDir(fsys, dir); err != nil {
		return nil, err
	}
	space, err := fsys.Space(dir)
	if err != nil {
		return nil, err
	}
	if cfg, err = cfg.resolve(space); err != nil {
		return nil, err
	}
	lock, err := fsys.Lock(filepath.Join(dir, lockName))
	if err != nil {
		return nil, err
	}

	j := &Journal{
		fs: fsys, dir: dir, cfg: cfg, segmentSize: cfg.segmentSize(space), lock: lock,
		wake: await.NewNudge(), quorate: make(chan struct{}, 1), closing: make(chan struct{}), stopped: make(chan struct{}),
		readers: map[string]*place{},
	}
	j.producers = producers{fs: fsys, dir: dir, limit: ProducerLimit}
	j.close = sync.OnceValue(j.shutDown)
	if err := j.recover(); err != nil {
		return nil, errors.Join(err, j.closeFiles())
	}
	go j.run()
	return j, nil
}

// Close finishes the commit under way, fails the appends that are waiting, and
// closes the readers.
func (j *Journal) Close() error { return j.close() }

func (j *Journal) shutDown() error {
	j.registry.Lock()
	defer j.registry.Unlock()
	j.mu.Lock()
	j.closed = true
	j.changed.Raise()
	j.mu.Unlock()

	close(j.closing)
	<-j.stopped
	j.closeWriter()
	return errors.Join(j.saveHead(), j.closeFiles())
}

func (j *Journal) closeFiles() error {
	j.producers.close()
	for _, p := range j.readers {
		p.closeFile()
	}
	if j.headCell != nil {
		j.headCell.file.Close()
	}
	return j.lock.Close()
}
