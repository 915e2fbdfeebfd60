package feed

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/internal/disk"
)

const stateVersion = 1

// A Position is a place between two transactions in a server's log.
type Position struct {
	// Server identifies the log. It is empty in the zero Position, which is nowhere.
	Server string `json:"server"`
	File   string `json:"file,omitempty"`
	Offset uint64 `json:"offset"`
	// Proof is what the driver read last before this place. If the log says otherwise
	// later, it is not the same log.
	Proof string `json:"proof,omitempty"`
}

// Before reports whether p comes before q in the same log.
func (p Position) Before(q Position) bool {
	// Files are numbered, and a number may outgrow its padding.
	return cmp.Or(cmp.Compare(len(p.File), len(q.File)), cmp.Compare(p.File, q.File), cmp.Compare(p.Offset, q.Offset)) < 0
}

// Shapes has a text for each table, which changes when its rows may have changed
// without the log saying so. A map is never written to once it is in a cursor.
type Shapes map[string]string

// A cursor is all that a feed needs to resume.
type cursor struct {
	// Epoch is in every ID. It is random, and new whenever a step in a transaction
	// could come to mean another change than it did.
	Epoch    string   `json:"epoch"`
	Position Position `json:"position"`
	// Transaction names the one that starts at Position, if Steps of it are done.
	Transaction string `json:"transaction,omitempty"`
	Steps       uint64 `json:"steps,omitempty"`
	// Offset is that of the next message.
	Offset uint64 `json:"offset"`
	Shapes Shapes `json:"tables"`
	// Types is by table. Like Shapes, it is replaced and never written to.
	Types map[string]change.Types `json:"types,omitempty"`
}

type state struct {
	Version int `json:"version"`
	cursor
}

// A store keeps a cursor in a directory. The zero store keeps nothing.
type store struct {
	path string
	lock io.Closer
}

// openStore returns the cursor that was saved in dir, if any.
func openStore(dir string) (store, cursor, error) {
	if dir == "" {
		return store{}, cursor{}, nil
	}
	if err := disk.MakeDir(disk.OS, dir); err != nil {
		return store{}, cursor{}, err
	}
	lock, err := disk.OS.Lock(filepath.Join(dir, "lock"))
	if err != nil {
		return store{}, cursor{}, fmt.Errorf("%s: %w", dir, err)
	}
	s := store{filepath.Join(dir, "position.json"), lock}
	c, err := s.load()
	if err != nil {
		return store{}, cursor{}, errors.Join(fmt.Errorf("%s: %w; delete it to start afresh, with a reset", s.path, err), lock.Close())
	}
	return s, c, nil
}

func (s store) load() (cursor, error) {
	text, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return cursor{}, nil
	} else if err != nil {
		return cursor{}, err
	}
	var saved state
	if err = json.Unmarshal(text, &saved); err == nil && saved.Version != stateVersion {
		err = fmt.Errorf("its version is %d, and this program reads version %d", saved.Version, stateVersion)
	}
	return saved.cursor, err
}

func (s store) save(c cursor) error {
	if s.path == "" {
		return nil
	}
	return disk.WriteFile(disk.OS, s.path, func(w io.Writer) error { return json.NewEncoder(w).Encode(state{stateVersion, c}) })
}

func (s store) close() error {
	if s.lock == nil {
		return nil
	}
	return s.lock.Close()
}
