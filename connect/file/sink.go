// Package file delivers each message's body as one line: [Sink] to a file,
// durably, and [Writer] to a stream such as standard output.
//
// Lines carry no id, so delivery is at least once: a write that is repeated
// after a crash repeats its lines. A body that contains a line feed or a carriage
// return is rejected, alone, through [weir.Outcomes].
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/disk"
)

var errRotated = errors.New("removed or truncated during the write")

// Config describes a file.
type Config struct {
	// Path names a regular file. It is created private to its owner; its
	// directory is not created.
	Path string
}

// A Sink is a [weir.Sink] that appends to a file. It is safe for concurrent use.
//
// The file is open only during a write, so it can be rotated by renaming,
// removing or truncating it, with no signal. Renaming is best: a tool that copies
// and then truncates discards whatever was written between its two steps.
//
// If the file ends in an unfinished JSON object, as it may after a crash, a write
// first cuts that off. Any other last line that lacks its newline is given one.
type Sink struct {
	path string
	open func(path string) (handle, error)

	turn   await.Turn  // Guards the fields below.
	known  fs.FileInfo // The last file whose directory entry was synced.
	closed bool
}

// New returns a sink. The file is not touched until the first write.
func New(cfg Config) (*Sink, error) {
	if cfg.Path == "" {
		return nil, errors.New("file: Path is required")
	}
	if strings.ContainsRune(cfg.Path, 0) {
		return nil, fmt.Errorf("file: Path %q contains a NUL byte", cfg.Path)
	}
	path, err := filepath.Abs(cfg.Path)
	if err != nil {
		return nil, fmt.Errorf("file: %w", err)
	}
	return &Sink{path: path, open: openLocked, turn: make(await.Turn, 1)}, nil
}

// Write appends a line for each message and syncs the file. If either fails, the
// lines are cut off again. It is busy while another Sink writes to the same file.
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	if err := s.turn.Take(ctx); err != nil {
		return err
	}
	defer s.turn.Release()
	if s.closed {
		return fmt.Errorf("file %s: %w", s.path, weir.ErrClosed)
	}
	batch := lines{msgs: msgs}
	err := s.write(ctx, &batch)
	if errors.Is(err, errRotated) {
		batch = lines{msgs: msgs}
		err = s.write(ctx, &batch)
	}
	if err != nil {
		return fmt.Errorf("file %s: %w", s.path, err)
	}
	return batch.result()
}

// Close waits for the write in progress. Later writes return [weir.ErrClosed].
func (s *Sink) Close() error {
	s.turn <- struct{}{}
	defer s.turn.Release()
	s.closed = true
	return nil
}

func (s *Sink) write(ctx context.Context, batch *lines) error {
	f, err := s.open(s.path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("not a regular file, so it cannot be synced")
	}
	// A new file can have the inode of the one removed before it, but is empty.
	if info.Size() == 0 || !os.SameFile(info, s.known) {
		s.known = nil
		if err := syncEntry(s.path); err != nil {
			return err
		}
		s.known = info
	}
	size, err := mendTail(f, info.Size())
	if err != nil {
		return err
	}
	return appendSynced(ctx, f, size, batch)
}

// syncEntry makes the name of the file at path durable.
func syncEntry(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return errRotated
	} else if err != nil {
		return err
	}
	return disk.OS.SyncDir(filepath.Dir(target))
}

// appendSynced adds batch to f, which is start bytes long.
func appendSynced(ctx context.Context, f handle, start int64, batch *lines) error {
	written, err := writeAll(ctx, f, batch)
	if err == nil {
		err = f.Sync()
	}
	info, statErr := f.Stat()
	switch {
	case statErr != nil:
		return errors.Join(err, statErr)
	case err != nil && info.Size() == start+written:
		// After a failed sync these bytes may never reach the disk, whatever a
		// later sync says. They go, and the retry writes them anew.
		return errors.Join(err, f.Truncate(start))
	case err != nil:
		return err // Someone else has changed the file, so start means nothing now.
	case unlinked(info) || info.Size() < start+written:
		return errRotated
	default:
		return nil
	}
}

func writeAll(ctx context.Context, f handle, batch *lines) (written int64, err error) {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	for batch.more() {
		if err := ctx.Err(); err != nil {
			return written, err
		}
		if long := batch.takeLong(); long == nil {
			*buf = batch.appendChunk((*buf)[:0])
		} else { // It is written from where it is, since a copy would double its memory.
			n, err := f.Write(long)
			written += int64(n)
			if err != nil {
				return written, err
			}
			*buf = append((*buf)[:0], '\n')
		}
		n, err := f.Write(*buf)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
