package send

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir/internal/disk"
)

const stateVersion = 1

// A state is what the follower of one path knows. It is saved before each request
// is first sent, with that request in Pending and the positions after it. So a
// restart repeats the same bytes under the same key, whatever has become of the file.
type state struct {
	Version int    `json:"version"`
	Stream  string `json:"stream"`
	Path    string `json:"path"`

	// Files have been at Path, the oldest first.
	Files []*logFile `json:"files"`
	// Known has a digest of each rotated file that is not to be taken for a new one.
	Known   []string  `json:"known"`
	Pending []request `json:"pending"`
}

// A store is the locked file of a state.
type store struct {
	path string
	lock io.Closer
}

// openStore returns a state that is of version 0 if it is new.
func openStore(dir, stream, path string) (_ store, st state, err error) {
	if err := disk.MakeDir(disk.OS, dir); err != nil {
		return store{}, st, err
	}
	name := filepath.Join(dir, fmt.Sprintf("%s-%.8x", stream, sha256.Sum256([]byte(path))))
	s := store{path: name + ".json"}
	if s.lock, err = disk.OS.Lock(name + ".lock"); err != nil {
		return s, st, fmt.Errorf("its position in %s is %w: to follow it twice, give each its own --state", dir, err)
	}
	if st, err = s.load(); err != nil {
		s.lock.Close()
	}
	return s, st, err
}

func (s store) load() (st state, _ error) {
	content, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return st, nil
	} else if err != nil {
		return st, err
	}
	var envelope struct {
		Version int `json:"version"`
	}
	err = json.Unmarshal(content, &envelope)
	if envelope.Version > stateVersion {
		return st, fmt.Errorf("%s is of version %d and this release reads version %d: use a newer Weir", s.path, envelope.Version, stateVersion)
	} else if err == nil {
		err = json.Unmarshal(content, &st, json.RejectUnknownMembers(true))
	}
	if err != nil || !st.valid() {
		return st, fmt.Errorf("%s is damaged: remove it to send the file again from its start", s.path)
	}
	return st, nil
}

func (st *state) valid() bool {
	for _, f := range st.Files {
		if f == nil || int64(len(f.Read.Head)) != min(f.Read.Offset, markSize) || len(f.Read.Tail) != len(f.Read.Head) {
			return false
		}
	}
	return st.Version == stateVersion
}

func (s store) save(st *state) error {
	return disk.WriteFile(disk.OS, s.path, func(w io.Writer) error {
		return json.MarshalWrite(w, st, jsontext.AllowInvalidUTF8(true)) // Path may be any bytes, and is only for people to read.
	})
}
