package send

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// rotationsOf matches the paths that app.log is rotated to: app.log.1,
// app.log-20260102 and app-2026-01-02.log. App-2.log may be another writer's.
func rotationsOf(path string) *regexp.Regexp {
	const stamp, date = `\d[\dT_.:-]*Z?`, `\d{4}-?\d\d-?\d\d[\dT_.:-]*Z?`
	return regexp.MustCompile(`^(` + literal(path) + `[._-](old|` + stamp + `)|` + literal(stemOf(path)) + `[._-]` + date + literal(filepath.Ext(path)) + `)$`)
}

// relativesOf matches the paths where a copy of a file may be, its own among them.
func relativesOf(path string) *regexp.Regexp {
	return regexp.MustCompile(`^` + literal(path) + `|` + rotationsOf(path).String())
}

func everyFile(string) *regexp.Regexp { return regexp.MustCompile(``) }

func stemOf(path string) string { return strings.TrimSuffix(path, filepath.Ext(path)) }

// literal matches a name, which need not be UTF-8 as a pattern must.
func literal(name string) string { return regexp.QuoteMeta(string([]rune(name))) }

// eachNeighbour opens the wanted files in the path's directory that are not being
// read. Each is closed again unless visit keeps it.
func (f *follower) eachNeighbour(wanted func(path string) *regexp.Regexp, visit func(h *handle, atPath bool) (keep bool, _ error)) error {
	path := f.Path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // Rotation happens where the file really is.
	}
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	pattern := wanted(path)
	for _, entry := range entries {
		name := filepath.Join(filepath.Dir(path), entry.Name())
		if !pattern.MatchString(name) {
			continue
		}
		h, err := openHandle(name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular) || errors.Is(err, fs.ErrPermission) && name != path {
			continue
		} else if err != nil {
			return err
		}
		keep := false
		if !f.tracks(h.id) {
			keep, err = visit(h, name == path)
		}
		if !keep {
			h.close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
