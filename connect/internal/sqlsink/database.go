package sqlsink

import (
	"context"

	"github.com/weirflow/weir"
)

// Transact runs work in a transaction whose statements see what others have
// committed meanwhile. It returns one of a [weir.Sink]'s results for a whole
// batch, by the database's error codes.
type Transact func(ctx context.Context, work func(Tx) error) error

// A Tx is a transaction. It ends with the context that it was begun with.
type Tx interface {
	// Describe returns nil if there is no such table.
	Describe(name string) (*Table, error)
	// Exec runs statements in order, and returns how many rows each matched.
	Exec(statements ...Statement) ([]int64, error)
	// Query returns rows as text.
	Query(statement Statement) ([][]string, error)
	// Claim adds entries, whose ids differ, to the ledger in the order given. Where
	// it finds one with the id already, it waits for that to be committed, locks it,
	// sets its repeats and expires, and returns it.
	Claim(scope, expires int64, entries []Entry) (found []Entry, err error)
	// InsertEvents inserts into a default table, passing over ids that it has. It
	// returns, in order, the indexes of the messages that made no row. It may add
	// others that have no EventID.
	InsertEvents(table *Table, stream string, msgs []weir.Message) (skipped []int, err error)
	// Classify returns what [Transact] would, were it to end with err.
	Classify(err error) error
	// Exhausted names the columns that the table can number no further, if that is
	// something which this refusal of a row may mean.
	Exhausted(table *Table, refusal error) ([]string, error)
}

// A Dialect is how one kind of database spells what all of them can do.
type Dialect struct {
	// Numbered placeholders are $1, $2 and so on. Otherwise they are ?.
	Numbered bool
	// RowByRow inserts take a statement a row, for want of DEFAULT in VALUES.
	RowByRow bool
	// Quote makes any text an identifier.
	Quote func(name string) string
	// TimeLayout formats a time in UTC. FineTimeLayout is for one that is not a
	// whole number of milliseconds.
	TimeLayout, FineTimeLayout string

	// ExactText, if set, is a test that the text column %s equals ? byte for byte,
	// for a database whose = usually ignores case.
	ExactText string

	// ByIDs, if set, is a test for the ledger's rows of the scope ? and the ids %s, for
	// a database that might answer the plain one by reading the whole scope.
	ByIDs string

	// These end a SELECT that locks its rows.
	ForShare, ForUpdate, SkipLocked string
	// OrNothing ends an INSERT, into a table with a column scope, that may find
	// its key taken.
	OrNothing string

	// CreateEvents makes a default table, and CreateLedger the bookkeeping tables.
	// Any number of processes may run them at once.
	CreateEvents func(table string) []Statement
	CreateLedger []Statement
}

// A Table is a table as the database describes it.
type Table struct {
	// Name is quoted, and is the same however the user spelled it.
	Name string
	// Guarded says that a trigger, a rule or a policy may have a say in an insert, so
	// that a row which was taken need not be there under its id.
	Guarded bool
	// Unordered says that a default table keeps no trace of the order in which one
	// transaction's rows went in: it has no further column, and no feed can follow it.
	Unordered bool
	// Columns are those that can be given a value.
	Columns []Column
}

// A Column is part of a [Table].
type Column struct {
	Name string
	Kind Kind
	// Element is the kind of an Array's elements.
	Element Kind
	// Type is the database's own name for the type.
	Type string
	// Unique says that an index keeps this column, on its own, unique.
	Unique bool
	// Required says that a row must be given a value for it.
	Required bool
	// NullIsDefault says that NULL, and not DEFAULT, is how to ask for its default.
	NullIsDefault bool
	// Rewrites says that text does not come back as it was given.
	Rewrites bool
	// Rounds says that it is JSON in which an integer of over 64 bits becomes a double.
	Rounds bool
	// DropsZone says that it reads a time and ignores the zone that is named with it.
	DropsZone bool
}

// A Kind says how a JSON value is put to a column.
type Kind int

// The kinds of column.
const (
	Text     Kind = iota
	Other         // A type that the database reads from text, such as uuid.
	Integer       // Of up to 64 bits.
	Unsigned      // Of 64 bits.
	Number        // Also PostgreSQL's boolean, which reads 1 and 0.
	Time
	JSON
	Bytea       // PostgreSQL's.
	Array       // PostgreSQL's.
	Choice      // MySQL's enum or set, which reads a number that it lacks as a position.
	Numeric     // SQLite's affinity, which would round an integer of over 64 bits.
	NumericJSON // SQLite's JSON, which has that affinity too.
	Untyped     // SQLite's, which stores what it is given.
)
