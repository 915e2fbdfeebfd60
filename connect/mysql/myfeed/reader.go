package myfeed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
)

// A reader groups the log's events into transactions.
type reader struct {
	cfg     change.FeedConfig
	server  *server
	catalog *catalog
	log     *binlog
	out     *feed.Writer
	// catalogShows is a place before which every statement is known to show in the catalog.
	catalogShows feed.Position

	tx      *transaction       // nil between two
	mapped  map[uint64]*layout // the transaction's tables that matter, by the log's number for them
	layouts map[*table]*layout // the latest of each table
	// prepared has the tables that each prepared XA transaction has changed.
	prepared map[string][]string
}

type transaction struct {
	start feed.Position
	gtid  *replication.GTIDEvent // MySQL's
	// standalone is a single statement, with no BEGIN or COMMIT.
	standalone bool
	visible    bool
	// An XA transaction's rows are logged before it is known whether it commits.
	xa      bool
	xid     string
	touched []string
}

func (r *reader) read(ctx context.Context) error {
	for {
		at, proof := r.log.at, r.log.proof
		e, err := r.log.next()
		if err != nil {
			return err
		}
		switch e.EventType {
		case replication.ROTATE_EVENT:
			r.tx = nil // A crash may have cut it short.
			continue   // A position needs the next file's first event.
		case replication.MARIADB_GTID_EVENT, replication.GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.ANONYMOUS_GTID_EVENT:
			err = r.begin(e, proof.of(at))
		default:
			if !isLogged(e) {
				continue
			}
			err = r.event(ctx, e)
		}
		if err == nil && r.tx == nil {
			err = r.out.Advance(r.log.position())
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) begin(e event, start feed.Position) error {
	parsed, err := parse[replication.Event](r.log.parser, e)
	if err != nil {
		return err
	}
	r.tx = &transaction{start: start, standalone: true}
	clear(r.mapped)
	switch gtid := parsed.(type) {
	case *replication.MariadbGTIDEvent:
		const preparedXA = 64
		r.tx.standalone, r.tx.xa = gtid.IsStandalone(), gtid.Flags&preparedXA != 0
	case *replication.GtidTaggedLogEvent:
		r.tx.gtid = &gtid.GTIDEvent
	case *replication.GTIDEvent:
		if e.EventType != replication.ANONYMOUS_GTID_EVENT {
			r.tx.gtid = gtid
		}
	}
	committed := time.Unix(int64(e.Timestamp), 0)
	if r.tx.gtid != nil {
		committed = r.tx.gtid.ImmediateCommitTime()
	}
	return r.out.Begin(start, fmt.Sprintf("%s:%d %x", start.File, start.Offset, r.log.proof.checksum), committed)
}

func (r *reader) event(ctx context.Context, e event) error {
	if e.EventType == replication.INCIDENT_EVENT {
		return r.reset(ctx, r.cfg.Tables, "the server could not log some changes")
	} else if r.tx == nil {
		return nil
	}
	switch e.EventType {
	case replication.XID_EVENT:
		r.tx = nil
	case replication.TABLE_MAP_EVENT:
		return r.tableMap(ctx, e)
	case replication.WRITE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv1,
		replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2, replication.PARTIAL_UPDATE_ROWS_EVENT,
		replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		return r.rows(ctx, e)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT:
		return r.query(ctx, e)
	case replication.XA_PREPARE_LOG_EVENT:
		return r.prepare(ctx, e)
	case replication.TRANSACTION_PAYLOAD_EVENT:
		for inner, err := range r.log.parser.unpack(e) {
			if err == nil {
				err = r.event(ctx, inner)
			}
			if err != nil {
				return err
			}
		}
	case replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.ROWS_QUERY_EVENT, replication.IGNORABLE_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT:
	default:
		return r.reset(ctx, r.cfg.Tables, fmt.Sprintf("the binlog has an event of type %d (%[1]v), which does not say what rows changed", e.EventType))
	}
	return nil
}

// admit notes that the transaction changes tables, and reports whether to say so
// now. If so, it has waited until the transaction is visible.
func (r *reader) admit(ctx context.Context, tables ...string) (bool, error) {
	tx := r.tx
	if tx == nil || len(tables) == 0 {
		return len(tables) > 0, nil
	}
	for _, table := range tables {
		if !slices.Contains(tx.touched, table) {
			tx.touched = append(tx.touched, table)
		}
	}
	if !tx.xa && !tx.visible {
		if err := r.server.awaitVisible(ctx, tx); err != nil {
			return false, err
		}
		tx.visible = true
	}
	return !tx.xa, nil
}

func (r *reader) reset(ctx context.Context, tables []string, reason string) error {
	if now, err := r.admit(ctx, tables...); !now {
		return err
	}
	for _, table := range tables {
		if err := r.out.Reset(ctx, table, reason); err != nil {
			return err
		}
	}
	return nil
}
