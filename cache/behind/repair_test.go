package behind_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weirflow/weir/cache/behind"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
)

func TestRepairGivesUpOnlyTheDamagedWrites(t *testing.T) {
	db := newDatabase()
	cfg := db.config(t)
	cfg.Linger = time.Hour
	s := open(t, cfg)
	put(t, s, "a=1", "b=1")
	put(t, s, "a=doomed", "c=1")
	put(t, s, "b=2")
	Equal(t, "Close", s.Close(), nil)

	segment := Must(filepath.Glob(filepath.Join(cfg.Dir, "writes", "*.log")))[0]
	damaged := bytes.Replace(Must(os.ReadFile(segment)), []byte("doomed"), []byte("DOOMED"), 1)
	Equal(t, "WriteFile", os.WriteFile(segment, damaged, 0o600), nil)
	_, err := behind.Open(cfg)
	Contains(t, fmt.Sprint(err), segment, "behind.Repair")

	writes, rejections, err := behind.Repair(t.Context(), cfg.Dir)
	Equal(t, "Repair", err, nil)
	Equal(t, "lost", []uint64{writes.Lost, rejections.Lost}, []uint64{2, 0})
	s = open(t, cfg)
	sees(t, s, "a:1 b:2", "a", "b", "c")
	put(t, s, "d=1")
	flush(t, s)
	Equal(t, "the database", db.contents(), map[string]string{"a": "1", "b": "2", "d": "1"})
	_, _, err = behind.Repair(t.Context(), cfg.Dir)
	Contains(t, fmt.Sprint(err), journal.ErrLocked.Error())

	Equal(t, "Close", s.Close(), nil)
	Equal(t, "unflushed after a restart", open(t, cfg).Stats().Unflushed.Count, 0)
}
