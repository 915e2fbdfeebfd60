package send

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	pollEvery   = 200 * time.Millisecond
	excerptSize = 512 << 10
	// settleAfter is how long a rotated file must be still before its last line is
	// taken to be finished without a line ending.
	settleAfter = time.Minute
)

// Following says which files to follow.
type Following struct {
	Paths []string
	// Format is as in [Input].
	Format string
	// StateDir is where the positions are kept.
	StateDir string
	// Progress is told of each so many bytes read, from more than one goroutine.
	Progress func(bytes int)
}

// Follow sends what is in the files and what is added to them, through rotation and
// from where it last stopped, until ctx ends. That is not an error.
func (s *Sender) Follow(ctx context.Context, cfg Following) (totals Totals, err error) {
	var followers []*follower
	defer func() {
		for _, f := range followers {
			f.close()
			totals.add(f.totals)
			totals.Rejected += f.liner.unsent
		}
	}()
	paths, err := distinct(cfg.Paths)
	if err != nil {
		return totals, err
	}
	for _, path := range paths {
		f, err := newFollower(s, cfg, path)
		if err != nil {
			return totals, fmt.Errorf("%s: %w", path, err)
		}
		followers = append(followers, f)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, f := range followers {
		group.Go(func() error {
			if err := f.run(ctx); err != nil && !errors.Is(err, context.Cause(ctx)) && !errors.Is(err, context.Canceled) {
				return fmt.Errorf("%s: %w", f.Path, err)
			}
			return nil
		})
	}
	return totals, group.Wait()
}

// distinct makes paths absolute, and refuses those that would be sent twice.
func distinct(names []string) (paths []string, _ error) {
	for _, name := range names {
		path, err := filepath.Abs(name)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	for _, path := range paths {
		if i := slices.IndexFunc(paths, rotationsOf(path).MatchString); i >= 0 {
			return nil, fmt.Errorf("%s is where %s is rotated to, so following both would send each line twice", paths[i], path)
		}
	}
	return paths, nil
}

// A follower follows one path.
type follower struct {
	state
	sender *Sender
	cfg    Following
	store  store
	liner  liner
	totals Totals

	unsaved   bool      // the state has changed
	unsure    bool      // files may have been at the path without being seen there
	waiting   bool      // the user has been told that the path does not exist
	namedFrom time.Time // since when bad events have been counted towards maxNamed
}

func newFollower(s *Sender, cfg Following, path string) (_ *follower, err error) {
	f := &follower{sender: s, cfg: cfg, liner: liner{notify: s.Notify, name: path}, unsure: true}
	if f.store, f.state, err = openStore(cfg.StateDir, s.Stream, path); err != nil {
		return nil, err
	}
	if f.Path = path; f.Version == 0 {
		f.Version, f.Stream = stateVersion, s.Stream
		if err = f.ignoreEarlierRotations(); err == nil {
			err = f.save()
		}
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *follower) close() {
	for _, file := range f.Files {
		file.handle.close()
	}
	f.store.lock.Close()
}

func (f *follower) save() error {
	if !f.unsaved {
		return nil
	}
	err := f.store.save(&f.state)
	f.unsaved = err != nil
	return err
}

func (f *follower) run(ctx context.Context) error {
	for {
		if err := errors.Join(f.catchUp(ctx), f.save()); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollEvery):
		}
	}
}

// catchUp sends all that there is.
func (f *follower) catchUp(ctx context.Context) (err error) {
	for moved := true; moved && err == nil && ctx.Err() == nil; {
		if len(f.Pending) == 0 {
			moved, err = f.advance()
		} else if err = f.save(); err == nil {
			f.Pending, err = f.sender.postFirst(ctx, f.Pending, &f.totals)
			f.unsaved = true
		}
	}
	return err
}

// advance reads on in the oldest file that has more, and reports whether one had.
func (f *follower) advance() (moved bool, _ error) {
	if err := f.trackRotation(); err != nil {
		return false, err
	}
	for _, file := range f.Files {
		if moved, err := f.readOn(file); moved || err != nil {
			return moved, err
		}
	}
	return false, f.retire()
}

func (f *logFile) settled() bool { return f.Rotated && time.Since(f.active) >= settleAfter }

// readOn turns the next of a file's events into pending requests.
func (f *follower) readOn(file *logFile) (moved bool, _ error) {
	h, at := file.handle, file.Read.Offset
	if h.size <= at || h.size == file.drained && !file.settled() {
		return false, nil
	}
	if time.Since(f.namedFrom) > time.Minute {
		f.liner.bad, f.namedFrom = 0, time.Now()
	}
	for length := int64(excerptSize); ; length = min(4*length, maxLetter) {
		raw, err := h.read(at, min(length, h.size-at))
		if err != nil {
			return false, err
		}
		// Only now, since the file may have been truncated and filled again since it was looked at.
		if same, err := h.has(file.Read); !same || err != nil {
			return true, err
		}
		x := excerpt{raw: raw, head: file.Read.Head, more: h.size-at > length}
		x.last, x.full = !x.more && file.settled(), x.more && length == maxLetter

		lines, used := [][]byte(nil), holeIn(x, file.Read)
		if used == 0 {
			if lines, used, err = file.Syntax.parse(x, &f.liner, f.cfg.Format); err != nil {
				return false, err
			}
		}
		if x.last {
			used = len(raw)
		}
		if used > 0 {
			file.Read.extend(raw[:used])
			f.Pending, f.unsaved = requestsOf(lines), true
			f.cfg.Progress(used)
			return true, nil
		}
		if !x.more || x.full {
			file.drained = h.size
			return false, nil
		}
	}
}

// holeIn returns how many NUL bytes to pass at the start of a file. They are left by
// a writer that keeps its place when its file is truncated.
func holeIn(x excerpt, read marks) int {
	n := len(x.raw) - len(bytes.TrimLeft(x.raw, "\x00"))
	if len(bytes.TrimLeft(read.Tail, "\x00")) > 0 || read.Offset+int64(n) < 2 {
		return 0
	}
	return n
}

func requestsOf(lines [][]byte) (requests []request) {
	for len(lines) > 0 {
		n, size := 1, len(lines[0])
		for ; n < min(len(lines), batchLimit.Count) && size+len(lines[n]) <= batchLimit.Bytes; n++ {
			size += len(lines[n])
		}
		requests, lines = append(requests, requestOf(lines[:n])), lines[n:]
	}
	return requests
}
