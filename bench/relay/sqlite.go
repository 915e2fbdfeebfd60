package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
)

const (
	eventsTable = `CREATE TABLE events (id TEXT PRIMARY KEY, stream TEXT NOT NULL, received_at TEXT NOT NULL, body TEXT NOT NULL)`

	rowsPerInsert = 125
)

// A bulkInsert fills the relay's table straight from memory.
type bulkInsert struct {
	pragmas       string
	rowsPerCommit int
}

// bulkPeers are the fastest insert found, which keeps readers out and commits only
// at the end, and the fastest that shows its rows as it goes, as the relay must.
func bulkPeers(rows int) []measure.Peer {
	whole := bulkInsert{`PRAGMA journal_mode = PERSIST; PRAGMA locking_mode = EXCLUSIVE;`, rows}
	streaming := bulkInsert{`PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 256;`, 8000}
	return []measure.Peer{
		{Name: "bulk insert, one transaction, no WAL", Trial: rig.InTempDir(whole.trial(rows))},
		{Name: "bulk insert, 8,000 rows a commit, WAL", Trial: rig.InTempDir(streaming.trial(rows)), Baseline: true},
	}
}

func (b bulkInsert) trial(rows int) rig.Trial {
	return func(_ context.Context, dir string) (float64, error) {
		path := filepath.Join(dir, "events.db")
		db, err := sqlite3.OpenFlags(path, 0)
		if err != nil {
			return 0, err
		}
		defer db.Close()
		if err := db.Exec(`PRAGMA page_size = 65536; PRAGMA synchronous = FULL;` + b.pragmas + eventsTable); err != nil {
			return 0, err
		}
		l := &load{perRequest: batch, acked: [senders]int{rows / batch}, started: time.Now()}
		if err := b.fill(db, l.events()); err != nil {
			return 0, err
		}
		rate := l.rate()
		if err := db.Close(); err != nil {
			return 0, err
		}
		return rate, auditTable(path, newAudit(l))
	}
}

func (b bulkInsert) fill(db *sqlite3.Conn, rows int) error {
	// OR FAIL spares SQLite a journal for each statement.
	row := fmt.Sprintf(",(?,'%s','2026-01-02T15:04:05.000Z',?)", stream)
	insert, _, err := db.Prepare(`INSERT OR FAIL INTO events VALUES ` + strings.Repeat(row, rowsPerInsert)[1:])
	if err != nil {
		return err
	}
	defer insert.Close()
	bind := func(param int, text []byte) error { return insert.BindText(param, unsafe.String(&text[0], len(text))) }

	origin, id, event := weir.NewOrigin(), []byte{}, []byte(blankEvent)
	for n := 0; n < rows; {
		if err := db.Exec(`BEGIN`); err != nil {
			return err
		}
		for end := min(rows, n+b.rowsPerCommit); n < end; {
			for i := range rowsPerInsert {
				id = weir.ID{Origin: origin, Offset: uint64(n)}.AppendTo(id[:0])
				if err := cmp.Or(bind(2*i+1, id), bind(2*i+2, stamp(event, 0, n/batch, n%batch))); err != nil {
					return err
				}
				n++
			}
			if err := insert.Exec(); err != nil {
				return err
			}
		}
		if err := db.Exec(`COMMIT`); err != nil {
			return err
		}
	}
	return nil
}

func auditTable(path string, a *audit) error {
	db, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE)
	if err != nil {
		return err
	}
	defer db.Close()
	rows, _, err := db.Prepare(`SELECT body FROM events ORDER BY rowid`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Step() {
		a.see(rows.ColumnRawText(0))
	}
	return cmp.Or(rows.Err(), a.verdict())
}
