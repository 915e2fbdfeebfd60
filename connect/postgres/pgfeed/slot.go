package pgfeed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

// releaseTime is how long the server is given to notice that a slot's last user left.
const releaseTime = 2 * time.Second

// A slot is a replication slot. The feed confirms only what it has saved, so its
// own slot is never ahead of its position.
type slot struct {
	name      string
	confirmed pglogrepl.LSN

	exists, ours, invalid bool
	user                  int32 // a process ID
	logEnd                pglogrepl.LSN
}

// claimSlot returns a slot that has everything after the feed's position, if it has one.
func (s *session) claimSlot(ctx context.Context) (slot, error) {
	if s.Temporary {
		return s.createSlot(ctx, s.object+"_"+strings.ToLower(rand.Text()[:12]))
	}
	found, err := s.findSlot(ctx)
	from := s.out.Position()
	switch lsn := pglogrepl.LSN(from.Offset); {
	case err != nil:
		return found, err
	case found.exists && !found.ours:
		return found, fmt.Errorf("the slot %s belongs to another database or program: give this feed another name", s.object)
	case found.user != 0:
		return found, fmt.Errorf("the slot %s is in use by server process %d: give each feed its own name", s.object, found.user)
	case from == feed.Position{}:
	case from.Server != s.server:
		return found, feed.Lost("this is another server or database, or a restored or promoted one")
	case !found.exists:
		return found, feed.Lost("the replication slot was dropped")
	case found.invalid:
		return found, feed.Lost("the replication slot was invalidated, as for exceeding max_slot_wal_keep_size")
	case found.confirmed > lsn:
		return found, feed.Lost("the replication slot was moved or made again by someone else")
	case found.logEnd < lsn:
		return found, feed.ErrRewritten
	}
	if found.exists && !found.invalid && !s.slotIsStuck {
		return found, nil
	}
	if found.exists {
		if err := pglogrepl.DropReplicationSlot(ctx, s.log, s.object, pglogrepl.DropReplicationSlotOptions{}); err != nil {
			return found, err
		}
	}
	s.slotIsStuck = false
	return s.createSlot(ctx, s.object)
}

func (s *session) findSlot(ctx context.Context) (found slot, err error) {
	found.name = s.object
	deadline := time.Now().Add(releaseTime)
	err = feed.Poll(ctx, func() (bool, error) {
		err := s.ask(ctx, `SELECT coalesce(database = current_database() AND plugin = 'pgoutput', false), coalesce(wal_status = 'lost', false),
				coalesce(active_pid, 0), coalesce(confirmed_flush_lsn, '0/0')::text, pg_current_wal_flush_lsn()::text
			FROM pg_replication_slots WHERE slot_name = $1`, []any{s.object}, &found.ours, &found.invalid, &found.user, &found.confirmed, &found.logEnd)
		found.exists = err == nil
		if errors.Is(err, pgx.ErrNoRows) {
			found.user, err = 0, nil
		}
		return found.user == 0 || time.Now().After(deadline), err
	})
	return found, err
}

func (s *session) createSlot(ctx context.Context, name string) (slot, error) {
	made, err := pglogrepl.CreateReplicationSlot(ctx, s.log, name, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: s.Temporary, SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if pgclient.Code(err) == "53400" {
		return slot{}, fmt.Errorf("%w: drop a slot that is not needed, or raise max_replication_slots", err)
	} else if err != nil {
		return slot{}, err
	}
	start, err := pglogrepl.ParseLSN(made.ConsistentPoint)
	return slot{name: name, confirmed: start}, err
}
