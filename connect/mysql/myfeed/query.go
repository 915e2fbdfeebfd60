package myfeed

import (
	"context"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/weirflow/weir/connect/internal/feed"
)

const xaReason = "an XA transaction committed, whose rows are logged before it is known that it will"

// query takes an event that is SQL text.
func (r *reader) query(ctx context.Context, e event) error {
	q, err := parse[*replication.QueryEvent](r.log.parser, e)
	if err != nil {
		return err
	}
	s := parseStatement(string(q.Query), string(q.Schema))
	if s.kind == truncates && e.Flags&replication.LOG_EVENT_THREAD_SPECIFIC_F != 0 {
		s.kind = alters // It may be of a temporary table with the same name.
	}
	ends := r.tx.standalone
	switch s.kind {
	case begins, xaStarts:
		r.tx.standalone, r.tx.xa, ends = false, s.kind == xaStarts, false
	case commits:
		ends = true
	case rollsBack, rollsBackPart: // They are logged where some table cannot roll back.
		ends = ends || s.kind == rollsBack
		err = r.reset(ctx, r.tx.touched, "a transaction was rolled back in part, after its rows were logged")
	case xaEnds:
		r.tx.xid = s.xid
	case xaCommits:
		err = r.commitPrepared(ctx, s.xid)
	case xaRollsBack:
		delete(r.prepared, s.xid)
	case truncates:
		err = r.truncate(ctx, s.names[0])
	case alters:
		err = r.alter(ctx, s.names)
	case writes: // By a view, a trigger or a function, it could reach any table.
		err = r.reset(ctx, r.cfg.Tables, "a session logged a statement in place of its rows; binlog_format must be ROW in every session")
	}
	if ends {
		r.tx = nil
	}
	return err
}

func (r *reader) truncate(ctx context.Context, n name) error {
	t := r.catalog.find(n)
	if !n.isLegible() {
		return r.alter(ctx, []name{n})
	} else if t == nil || t.followed == "" {
		return nil // It does not cascade.
	}
	if now, err := r.admit(ctx, t.followed); !now {
		return err
	}
	return r.out.Truncate(ctx, t.followed)
}

// alter resets the tables that a statement may have changed, and reads them anew.
func (r *reader) alter(ctx context.Context, names []name) error {
	tables := r.catalog.affected(names)
	if len(tables) == 0 {
		return nil
	}
	if !r.tx.start.Before(r.catalogShows) {
		if err := r.refreshCatalog(ctx, tables); err != nil {
			return err
		}
	}
	err := r.reset(ctx, tables, "the table, or one that cascades to it, was created, altered, renamed or dropped")
	if err == nil && r.catalog.problem() != nil {
		return feed.ErrChanged
	}
	return err
}

// refreshCatalog costs two queries a table, so one serves for all of a migration's statements so far.
func (r *reader) refreshCatalog(ctx context.Context, altered []string) (err error) {
	if _, err := r.admit(ctx, altered...); err != nil {
		return err
	}
	if r.catalogShows, err = r.server.visibleEnd(ctx); err != nil {
		return err
	}
	if r.catalog, err = readCatalog(r.server, r.cfg, r.out.Knows); err != nil {
		return err
	}
	r.out.Describe(r.catalog.keyTypes(r.cfg.Columns))
	clear(r.layouts)
	return nil
}

// prepare ends the first part of an XA transaction, which may be the only one.
func (r *reader) prepare(ctx context.Context, e event) (err error) {
	if onePhase := e.body()[0] != 0; onePhase {
		r.tx.xa = false
		err = r.reset(ctx, r.tx.touched, xaReason)
	} else {
		r.prepared[r.tx.xid] = r.tx.touched
	}
	r.tx = nil
	return err
}

func (r *reader) commitPrepared(ctx context.Context, xid string) error {
	tables, known := r.prepared[xid]
	delete(r.prepared, xid)
	if !known { // It was prepared before this connection.
		tables = r.cfg.Tables
	}
	if r.server.mariaDB && len(tables) > 0 {
		if err := r.server.awaitResolved(ctx, xid); err != nil {
			return err
		}
	}
	return r.reset(ctx, tables, xaReason)
}
