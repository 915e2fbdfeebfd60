package inbox

import "context"

// A Dialect is a kind of database.
type Dialect int

// The dialects. MySQL is MariaDB's too.
const (
	Postgres Dialect = iota + 1
	MySQL
	SQLite
)

// A Database begins transactions that a handler sees as a T. [SQL] makes one of a
// database/sql pool, and package pgxinbox of a pgx pool.
type Database[T any] interface {
	Dialect() Dialect
	// Begin begins a transaction in which each statement sees all that has been
	// committed before it.
	Begin(ctx context.Context) (Tx[T], error)
}

// A Tx is a transaction of a [Database].
type Tx[T any] interface {
	// Handle returns what the handler is given.
	Handle() T
	Exec(ctx context.Context, query string, args ...any) error
	// Query scans each row into dest, and then calls each.
	Query(ctx context.Context, query string, args, dest []any, each func()) error
	Commit(ctx context.Context) error
	// Rollback is also called after Commit.
	Rollback(ctx context.Context) error
}
