package pgfeed

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

// A session is a pair of connections: one that carries the log, and one for queries.
type session struct {
	*driver
	out *feed.Writer
	log *pgconn.PgConn

	mu  sync.Mutex
	sql *pgx.Conn

	server  string
	catalog catalog
	start   pglogrepl.LSN // where the slot was
	audited string        // the snapshot before the catalog was last compared
}

func (d *driver) run(ctx context.Context, out *feed.Writer) (err error) {
	s := &session{driver: d, out: out}
	if s.sql, err = pgx.ConnectConfig(ctx, d.conn); err != nil {
		return err
	}
	defer hangUp(s.sql.PgConn())
	if err := s.publish(ctx); err != nil {
		return err
	}
	if err := s.connectLog(ctx); err != nil {
		return err
	}
	defer hangUp(s.log)
	slot, err := s.claimSlot(ctx)
	if err != nil {
		return err
	}
	s.start = slot.confirmed
	shapes := s.catalog.shapes(d.Tables)
	if err := s.awaitWriters(ctx, out.Unsettled(shapes)); err != nil {
		return err
	}
	if err := out.Start(ctx, s.position(s.start, ""), shapes); err != nil {
		return err
	}
	err = pglogrepl.StartReplication(ctx, s.log, slot.name, s.start, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + d.object + "'"},
	})
	if err != nil {
		return err
	}
	return out.Follow(ctx, newReader(s).read, s.probe)
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed in any case.
}

// connectLog opens the replication connection, and identifies the server.
func (s *session) connectLog(ctx context.Context) (err error) {
	cfg := s.conn.Config.Copy()
	cfg.RuntimeParams["replication"] = "database"
	if s.log, err = pgconn.ConnectConfig(ctx, cfg); pgclient.Code(err) == "42501" {
		return fmt.Errorf("%w; to allow it: ALTER ROLE %s REPLICATION", err, pgx.Identifier{cfg.User}.Sanitize())
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, feed.Patience)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, s.log)
	var database uint32
	if err == nil {
		err = s.ask(ctx, "SELECT datid FROM pg_stat_activity WHERE pid = $1 AND backend_type = 'walsender'", []any{s.log.PID()}, &database)
	}
	if errors.Is(err, pgx.ErrNoRows) {
		err = errors.New("two connections reached different servers: the url must lead straight to the primary, with no pooler")
	}
	if err != nil {
		hangUp(s.log)
	}
	s.server = fmt.Sprintf("%s/%d/%d", system.SystemID, system.Timeline, database)
	return err
}

// probe confirms what is saved, checks that the server is as it was, and returns
// where its log ends. The confirmations also keep a stalled connection alive.
func (s *session) probe(ctx context.Context) (feed.Position, error) {
	saved := s.start
	if p := s.out.Saved(); p.Server == s.server {
		saved = max(saved, pglogrepl.LSN(p.Offset))
	}
	now, err := s.checkServer(ctx)
	if err != nil {
		return feed.Position{}, err
	}
	// This writes to the socket and touches nothing that reading does.
	err = pglogrepl.SendStandbyStatusUpdate(ctx, s.log, pglogrepl.StandbyStatusUpdate{WALWritePosition: saved, ReplyRequested: true})
	if err == nil && now.snapshot != s.audited {
		s.audited, err = now.snapshot, s.audit(ctx)
	}
	return s.position(now.logEnd, ""), err
}

// A moment is how far the server has come.
type moment struct {
	logEnd   pglogrepl.LSN
	snapshot string // It changes whenever a commit becomes visible.
}

var standbyName = regexp.MustCompile(`"[^"]*"|[^\s,()]+`)

// checkServer returns the present, or why the server cannot be followed.
func (s *session) checkServer(ctx context.Context) (now moment, err error) {
	var level, standbys, application string
	err = s.ask(ctx, `SELECT pg_current_wal_flush_lsn()::text, pg_current_snapshot()::text, current_setting('wal_level'),
		current_setting('synchronous_standby_names'), current_setting('application_name')`, nil, &now.logEnd, &now.snapshot, &level, &standbys, &application)
	if err != nil {
		return now, err
	}
	if level != "logical" {
		return now, fmt.Errorf("wal_level is %s: run ALTER SYSTEM SET wal_level = logical, and restart the server", level)
	}
	// Commits would wait for the feed, which waits for them.
	for _, name := range standbyName.FindAllString(standbys, -1) {
		if name = strings.Trim(name, `"`); name == "*" || strings.EqualFold(name, application) {
			return now, fmt.Errorf("synchronous_standby_names has %s, so the server would take the feed for a standby: name the real standbys there", name)
		}
	}
	return now, nil
}

func (s *session) position(lsn pglogrepl.LSN, proof string) feed.Position {
	return feed.Position{Server: s.server, Offset: uint64(lsn), Proof: proof}
}

// ask runs a query that returns one row at once.
func (s *session) ask(ctx context.Context, query string, args []any, into ...any) error {
	return s.use(ctx, func(ctx context.Context) error { return s.sql.QueryRow(ctx, query, args...).Scan(into...) })
}

// use gives work the connection for queries, for a limited time.
func (s *session) use(ctx context.Context, work func(context.Context) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, feed.Patience)
	defer cancel()
	return work(ctx)
}
