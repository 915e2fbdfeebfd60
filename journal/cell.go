package journal

import (
	"errors"
	"fmt"
	"io"

	"github.com/weirflow/weir/internal/disk"
)

// A cell is a small struct in a file, rewritten in place so that it can be
// saved on a full disk. The file has two slots, and writes go to the one that
// does not hold the last synced value, so a torn write loses only itself.
type cell[T any] struct {
	file       disk.File
	generation uint64
	spare      int64 // the slot that may be overwritten
	buf        []byte
}

type slot[T any] struct {
	Generation uint64
	Value      T
}

func createCell[T any](fsys disk.FS, path string, value T) error {
	return disk.WriteFile(fsys, path, func(w io.Writer) error {
		slots := make([]byte, 2*maxSealed)
		copy(slots, seal(nil, &slot[T]{Value: value}))
		_, err := w.Write(slots)
		return err
	})
}

func openCell[T any](fsys disk.FS, path string) (*cell[T], T, error) {
	c, value, err := readCell[T](fsys, path)
	if err != nil {
		return nil, value, err
	}
	// The newest slot may be only in the page cache, left by a process that died.
	// It is saved again byte for byte, so that a torn write changes nothing.
	c.generation--
	if err := c.save(value); err != nil {
		c.file.Close()
		return nil, value, err
	}
	return c, value, nil
}

// readCell opens a cell without writing to it.
func readCell[T any](fsys disk.FS, path string) (_ *cell[T], value T, err error) {
	file, err := fsys.Open(path)
	if err != nil {
		return nil, value, err
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()

	var c *cell[T]
	for i := range int64(2) {
		s, err := unseal[slot[T]](file, i*maxSealed)
		switch {
		case errors.Is(err, errInvalid):
		case err != nil:
			return nil, value, fmt.Errorf("%s: %w", path, err)
		case c == nil || s.Generation > c.generation:
			c, value = &cell[T]{file: file, generation: s.Generation, spare: i}, s.Value
		}
	}
	if c == nil {
		return nil, value, &DamageError{Path: path}
	}
	return c, value, nil
}

// note writes value without syncing. It survives the process, if not the machine.
func (c *cell[T]) note(value T) error {
	c.generation++
	c.buf = seal(c.buf, &slot[T]{c.generation, value})
	_, err := c.file.WriteAt(c.buf, c.spare*maxSealed)
	return err
}

// save writes value durably. It may be tried again after an error, since it
// writes again everything that it syncs.
func (c *cell[T]) save(value T) error {
	if err := c.note(value); err != nil {
		return err
	}
	if err := c.file.Sync(); err != nil {
		return err
	}
	c.spare ^= 1
	return nil
}
