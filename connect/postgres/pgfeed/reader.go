package pgfeed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

// A reader takes the messages of the replication connection.
//
// It starts at the slot, which may be behind the feed's position: a confirmation is
// sent later than it is saved, and a server that crashes forgets it. What comes again
// is not handed on, but must end with the transaction that it ended with before. If
// not, the server was restored and has written another history.
type reader struct {
	*session
	layouts  map[uint32]*layout // nil for a table that is not followed
	types    map[uint32]string  // the base of each domain
	snapshot snapshot

	resume    feed.Position
	replaying bool
	last      string // the name of the latest transaction
	open      bool
}

func newReader(s *session) *reader {
	r := &reader{session: s, layouts: map[uint32]*layout{}, types: map[uint32]string{}, resume: s.out.Position(), replaying: true}
	text, _, _ := strings.Cut(r.resume.Proof, " ")
	if lsn, err := pglogrepl.ParseLSN(text); err == nil && lsn < s.start {
		r.last = r.resume.Proof // It will not come again.
	}
	return r
}

func (r *reader) read(ctx context.Context) error {
	socket := r.log.Conn()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	for {
		// A server that is busy skipping other tables answers every 30 s.
		if err := socket.SetReadDeadline(time.Now().Add(3 * feed.Patience)); err != nil {
			return err
		}
		msg, err := r.log.ReceiveMessage(context.Background())
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			err = r.copyData(ctx, msg.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server has stopped sending its log")
		}
		if pgclient.Code(err) == "42704" { // undefined_object. Making it again would not change the past.
			r.slotIsStuck = true
			return feed.Lost("the publication was dropped or renamed")
		} else if err != nil {
			return err
		}
	}
}

func (r *reader) copyData(ctx context.Context, data []byte) error {
	switch data[0] {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil || r.open {
			return err
		}
		return r.advance(keepalive.ServerWALEnd)
	case pglogrepl.XLogDataByteID:
		xlog, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		msg, err := pglogrepl.Parse(xlog.WALData)
		if err != nil {
			return err
		}
		return r.message(ctx, msg)
	}
	return nil
}

func (r *reader) message(ctx context.Context, msg pglogrepl.Message) error {
	switch msg := msg.(type) {
	case *pglogrepl.BeginMessage:
		return r.begin(ctx, msg)
	case *pglogrepl.CommitMessage:
		r.open = false
		return r.advance(msg.TransactionEndLSN)
	case *pglogrepl.TypeMessage:
		if msg.Namespace == "" { // Which stands for pg_catalog.
			r.types[msg.DataType] = msg.Name
		}
	case *pglogrepl.RelationMessage:
		r.layouts[msg.RelationID] = r.layoutOf(msg)
	case *pglogrepl.InsertMessage:
		return r.row(ctx, change.Insert, msg.RelationID, nil, msg.Tuple)
	case *pglogrepl.UpdateMessage:
		return r.row(ctx, change.Update, msg.RelationID, msg.OldTuple, msg.NewTuple)
	case *pglogrepl.DeleteMessage:
		return r.row(ctx, change.Delete, msg.RelationID, msg.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		for _, id := range msg.RelationIDs {
			if l := r.layouts[id]; l != nil && !r.replaying {
				if err := r.out.Truncate(ctx, l.table); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *reader) begin(ctx context.Context, msg *pglogrepl.BeginMessage) error {
	if err := r.reach(msg.FinalLSN); err != nil {
		return err
	}
	at := r.position(msg.FinalLSN, r.last)
	r.open, r.last = true, fmt.Sprint(msg.FinalLSN, " ", msg.CommitTime.UnixMicro())
	if r.replaying {
		return nil
	}
	if err := r.awaitVisible(ctx, &r.snapshot, msg.Xid); err != nil {
		return err
	}
	return r.out.Begin(at, r.last, msg.CommitTime)
}

func (r *reader) advance(to pglogrepl.LSN) error {
	if err := r.reach(to); err != nil || r.replaying {
		return err
	}
	return r.out.Advance(r.position(to, r.last))
}

// reach ends the replay, if it has come as far as the feed had.
func (r *reader) reach(lsn pglogrepl.LSN) error {
	if !r.replaying || uint64(lsn) < r.resume.Offset {
		return nil
	}
	r.replaying = false
	if r.last != r.resume.Proof {
		return feed.ErrRewritten
	}
	return nil
}

func (r *reader) row(ctx context.Context, op change.Op, relation uint32, before, after *pglogrepl.TupleData) error {
	l := r.layouts[relation]
	if l == nil || r.replaying {
		return nil
	}
	if op == change.Update && before == nil { // The replica identity has not changed.
		before = after
	}
	return r.out.Row(ctx, change.Event{Table: l.table, Op: op, Old: l.row(before, true), New: l.row(after, false)}, l.key)
}
