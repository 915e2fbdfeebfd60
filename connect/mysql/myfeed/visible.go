package myfeed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/weirflow/weir/connect/internal/feed"
)

// A horizon says which transactions were visible when the server was last asked. A
// commit reaches the binlog, and so the feed, before the storage engine finishes it:
// a cache that was invalidated in between could load the old row again.
type horizon struct {
	snapshot feed.Position // MariaDB's
	executed mysql.GTIDSet // MySQL's
}

// awaitVisible returns once a transaction is visible. One answer serves for all that
// had ended by then, so a feed that is behind rarely asks.
func (s *server) awaitVisible(ctx context.Context, tx *transaction) error {
	sees := func() bool { return tx.start.Before(s.horizon.snapshot) }
	refresh := func() error { return s.refreshSnapshot(tx.start.File) }
	if !s.mariaDB {
		if tx.gtid == nil { // From before gtid_mode was turned on, unless it is off again.
			mode, err := s.value("SELECT @@global.gtid_mode")
			if err == nil && mode != "ON" {
				err = errors.New("gtid_mode is no longer ON")
			}
			return err
		}
		gtid, err := tx.gtid.GTIDNext()
		if err != nil {
			return err
		}
		sees, refresh = func() bool { return s.horizon.executed != nil && s.horizon.executed.Contain(gtid) }, s.refreshExecuted
	}
	if sees() {
		return nil
	}
	return feed.Poll(ctx, func() (bool, error) {
		err := refresh()
		return err == nil && sees(), err
	})
}

// refreshSnapshot moves the horizon, as far as it can be trusted for a transaction in file.
func (s *server) refreshSnapshot(file string) error {
	snapshot, err := s.snapshot()
	trusted := snapshot.File == file
	if err == nil && !trusted {
		trusted, err = s.coversEarlierFiles(snapshot)
	}
	if trusted {
		s.horizon.snapshot = snapshot
	}
	return err
}

// coversEarlierFiles reports whether all is visible that came before a snapshot's file.
// The commit that fills a file moves the snapshot to the next before it has finished.
// A file's header ends with a checkpoint, which names the oldest file that is unfinished.
func (s *server) coversEarlierFiles(snapshot feed.Position) (bool, error) {
	events, err := s.query("SHOW BINLOG EVENTS IN '" + mysql.Escape(snapshot.File) + "' LIMIT 5")
	for _, e := range events {
		if kind, end, unfinished := e[2], e[4], e[5]; kind == "Binlog_checkpoint" {
			header, err := s.position(snapshot.File, end)
			return err == nil && (unfinished == snapshot.File || header.Before(snapshot)), err
		}
	}
	return false, withGrant(err)
}

func (s *server) refreshExecuted() error {
	text, err := s.value("SELECT @@global.gtid_executed")
	if err == nil {
		s.horizon.executed, err = mysql.ParseMysqlGTIDSet(text)
	}
	return err
}

// snapshot returns the place in MariaDB's binlog up to which its engines have committed.
func (s *server) snapshot() (feed.Position, error) {
	status, err := s.named(`SHOW STATUS LIKE 'binlog\_snapshot\_%'`)
	if err != nil {
		return feed.Position{}, err
	}
	return s.position(status["binlog_snapshot_file"], status["binlog_snapshot_position"])
}

// visibleEnd returns a place to start from, before which every change is visible.
func (s *server) visibleEnd(ctx context.Context) (feed.Position, error) {
	if s.mariaDB {
		err := feed.Poll(ctx, func() (bool, error) {
			err := s.refreshSnapshot("")
			return s.horizon.snapshot != feed.Position{}, err
		})
		return s.horizon.snapshot, err
	}
	end, err := s.end()
	if err != nil {
		return end, err
	}
	// A transaction owns its GTID from when it is logged until it has committed.
	var committing []string
	return end, feed.Poll(ctx, func() (bool, error) {
		text, err := s.value("SELECT @@global.gtid_owned")
		owned := strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' || r == '\n' })
		owned = slices.DeleteFunc(owned, func(part string) bool { // What is left is number#thread.
			return !strings.Contains(part, "#") || committing != nil && !slices.Contains(committing, part)
		})
		committing = owned
		return len(owned) == 0, err
	})
}

// awaitResolved returns once a prepared XA transaction is visible. MariaDB commits
// it in the engine after its snapshot has moved on.
func (s *server) awaitResolved(ctx context.Context, xid string) error {
	return feed.Poll(ctx, func() (bool, error) {
		rows, err := s.query("XA RECOVER")
		return !slices.ContainsFunc(rows, func(row []string) bool {
			format, data := row[0], row[3]
			return strings.EqualFold(strings.Replace(xid, "',X'", "", 1), fmt.Sprintf("X'%x',%s", data, format))
		}), err
	})
}
