package send

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/internal/await"
)

const pollEvery = 200 * time.Millisecond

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
	namedFrom time.Time // since when bad events have been counted towards maxNamed

	toldOfAbsence, toldOfHeld bool
}

func newFollower(s *Sender, cfg Following, path string) (_ *follower, err error) {
	f := &follower{sender: s, cfg: cfg, liner: liner{notify: s.Notify, name: path}, unsure: true}
	if f.store, f.state, err = openStore(cfg.StateDir, s.Stream, path); err != nil {
		return nil, err
	}
	f.Path = path
	if f.Version == 0 {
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
		if await.Sleep(ctx, pollEvery) != nil {
			f.tellOfHeld(0)
			return nil
		}
		f.tellOfHeld(5 * time.Second)
	}
}

// tellOfHeld explains, once, why the end of a file that has been still for so long is not sent.
func (f *follower) tellOfHeld(still time.Duration) {
	if file := f.current(); file != nil && file.held && !f.toldOfHeld && time.Since(file.active) >= still {
		f.toldOfHeld = true
		f.sender.Notify(fmt.Sprintf("%s:%d: the end of the file is held back until it is finished and has a line ending", f.Path, file.Syntax.Lines+1))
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
