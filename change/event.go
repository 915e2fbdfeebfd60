// Package change is the event that a database's change feed puts in the body of a
// [weir.Message]:
//
//	{"v":1,"table":"public.users","op":"update","time":"2026-01-02T03:04:05.678Z",
//	 "key":{"id":7},"old":{"id":7},"new":{"id":7,"name":"Ada","team":null}}
//
// A column that is absent from a row is unknown, which is not the same as null.
// The feeds are in connect/postgres/pgfeed and connect/mysql/myfeed. See
// docs/change-feeds.md.
package change

import (
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Version is the "v" of every event. Fields may be added within a version.
const Version = 1

// An Op is what happened to a table.
type Op string

const (
	// Insert has Key and New. An UPDATE of the primary key is a Delete of the old
	// key and then an Insert of the new one, which has Old as well.
	Insert Op = "insert"
	// Update has Key, Old and New.
	Update Op = "update"
	// Delete has Key and Old.
	Delete Op = "delete"
	// Truncate says that every row of the table is gone.
	Truncate Op = "truncate"
	// Reset says that changes to the table may have been missed, so nothing that
	// was read from it before is to be trusted. It has a Reason.
	Reset Op = "reset"
)

// An Event is one change to one table.
type Event struct {
	// Table is schema.table, or in MySQL database.table, without quotes.
	Table string
	Op    Op
	// Time is that of the commit, by the server's clock. A Reset may have none.
	Time time.Time
	// Key is the row's primary key.
	Key Row
	// Old and New are the row before and after, as far as the server tells. Both
	// have the primary key and the columns that the feed was told are needed. Of
	// the others, Old may have none, and New may lack large ones.
	Old, New Row
	// Omitted names the columns that the feed left out to keep the event small.
	Omitted []string
	// Types, in a Truncate or a Reset, tells what values the rows can have had: see [Feed].
	Types Types
	// Reason says why there is a Reset, for people to read.
	Reason string
}

// AppendTo appends the event's JSON to b. Its rows' values must be valid JSON.
func (e *Event) AppendTo(b []byte) []byte {
	b = strconv.AppendInt(append(b, `{"v":`...), Version, 10)
	b = appendString(append(b, `,"table":`...), e.Table)
	b = appendString(append(b, `,"op":`...), string(e.Op))
	if !e.Time.IsZero() {
		b = append(e.Time.UTC().AppendFormat(append(b, `,"time":"`...), time.RFC3339Nano), '"')
	}
	b = e.Key.appendField(b, `,"key":`)
	b = e.Old.appendField(b, `,"old":`)
	b = e.New.appendField(b, `,"new":`)
	if len(e.Omitted) > 0 {
		b = append(b, `,"omitted":[`...)
		for _, name := range e.Omitted {
			b = append(appendString(b, name), ',')
		}
		b[len(b)-1] = ']'
	}
	if len(e.Types) > 0 {
		b = e.Types.row().appendField(b, `,"types":`)
	}
	if e.Reason != "" {
		b = appendString(append(b, `,"reason":`...), e.Reason)
	}
	return append(b, '}')
}

func appendString[S string | []byte](b []byte, text S) []byte {
	b, _ = jsontext.AppendQuote(b, text) // Its one error reports that invalid UTF-8 was replaced.
	return b
}
