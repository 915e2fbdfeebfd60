package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weirflow/weir"
)

// maxBody keeps a row, which SQLite copies several times, within the 256 MiB
// that the driver allows a connection.
const maxBody = 32 << 20

// SinkConfig describes where a stream goes in a database.
type SinkConfig struct {
	// Table is the table's name, taken literally. The default is "events".
	Table string
	// Stream is the value of the stream column.
	Stream string
}

// A Sink is a [weir.Sink] that inserts into one table. It is safe for concurrent
// use, and holds nothing that needs closing.
type Sink struct {
	db            *DB
	table, stream string
}

// Sink returns a sink. Any number of them may share a table.
func (db *DB) Sink(cfg SinkConfig) (*Sink, error) {
	if strings.ContainsRune(cfg.Table, 0) {
		return nil, fmt.Errorf("sqlite: table %q contains a NUL byte", cfg.Table)
	}
	if strings.HasPrefix(strings.ToLower(cfg.Table), "sqlite_") {
		return nil, fmt.Errorf("sqlite: table %q: names that begin with sqlite_ are reserved", cfg.Table)
	}
	return &Sink{db: db, table: cmp.Or(cfg.Table, "events"), stream: cfg.Stream}, nil
}

// Write inserts all of msgs or none, leaving out those whose ids the table has.
// A message with no id, or a body over 32 MiB, is rejected.
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	if err := s.write(ctx, msgs); err != nil {
		return fmt.Errorf("sqlite %s: %w", s.db.path, err)
	}
	return nil
}

func (s *Sink) write(ctx context.Context, msgs []weir.Message) error {
	for i := range msgs {
		if msgs[i].ID == (weir.ID{}) {
			return weir.Reject(errors.New("a message has no id, so it cannot be told from a repeat"))
		}
		if n := len(msgs[i].Body); n > maxBody {
			return weir.Reject(fmt.Errorf("a body of %d bytes is %w: the limit is %d", n, weir.ErrTooLarge, maxBody))
		}
	}
	return s.db.transact(ctx, func(c *conn) error {
		t, err := c.table(s.table)
		if err != nil {
			return err
		}
		return t.insert(s.stream, msgs)
	})
}
