// Package sqltable describes a sink that writes each event as one row of a SQL table,
// however often it is retried, redelivered or replayed. Packages sqlite, postgres and
// mysql each make one with DB.Sink, and all three behave alike. See docs/sql.md.
package sqltable

import (
	"time"

	"github.com/weirflow/weir"
)

// DefaultConnections is the size of the pool for a database server, unless its
// config says otherwise. Each write takes a connection.
const DefaultConnections = 8

// A Sink writes to one table. If a write returns [weir.Outcomes], the messages with
// a nil outcome are stored, and if it rejects the batch, none is.
//
// A sink is safe for concurrent use, also by several processes. It is closed with
// its database.
type Sink interface {
	weir.Sink
	// Stats returns the sink's counts since it was made.
	Stats() Stats
}

// Config describes where a stream goes in a database.
type Config struct {
	// Table is the table's name, taken literally. On PostgreSQL and MySQL it may
	// be schema.table. The default is "events".
	Table string
	// Stream is the value of the stream column, and the scope of event ids.
	Stream string

	// Columns says what fills the columns of the user's own table. A column that
	// it does not name takes the field of its own name. A value is one of:
	//
	//	customer.id     the value at that path
	//	$epoch_s(path)  the time that is so many seconds from 1970; also _ms, _us, _ns
	//	$rest           an object of the fields that no other column takes
	//	$body           the whole event
	//	$id             what the default table has as id
	//	$event_id       the message's EventID
	//	$key            the message's Key
	//	$stream         Stream
	//	$received_at    the message's Time
	//	$default        nothing: the column keeps its default
	Columns map[string]string

	// Upsert makes a repeated event id with another body update its row. Without
	// it, such an event is rejected.
	Upsert bool
	// IDPath is the path that event ids were taken from. Upsert finds a row of the
	// user's own table by the column that this path fills, unless one holds $id or
	// $event_id.
	IDPath string

	// Window is how long an id is remembered after it was last seen. The default
	// is 7 days.
	Window time.Duration
	// Drained says that rows are taken out in normal use, as from a queue, and are not
	// to come back. Without it, a replay refills a table that was found empty, and
	// restores any row of a default table.
	Drained bool
}

// Stats is a snapshot of a [Sink].
type Stats struct {
	// Unmapped counts, by path, the fields of written events that no column took.
	// It names the first 100 paths, and OtherUnmapped counts the fields of the rest.
	Unmapped      map[string]uint64
	OtherUnmapped uint64
}
