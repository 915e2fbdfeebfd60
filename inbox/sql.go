package inbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// SQL returns a [Database] for any database/sql driver of the dialect.
func SQL(db *sql.DB, dialect Dialect) Database[*sql.Tx] {
	if db == nil {
		return nil
	}
	return sqlDatabase{db, dialect}
}

type sqlDatabase struct {
	db      *sql.DB
	dialect Dialect
}

func (d sqlDatabase) Dialect() Dialect { return d.dialect }

func (d sqlDatabase) Begin(ctx context.Context) (Tx[*sql.Tx], error) {
	if d.dialect == MySQL {
		return beginMySQL(ctx, d.db)
	}
	var options sql.TxOptions
	if d.dialect == Postgres { // SQLite has one writer at a time.
		options.Isolation = sql.LevelReadCommitted
	}
	tx, err := d.db.BeginTx(ctx, &options)
	return sqlTx{tx}, err
}

type sqlTx struct{ tx *sql.Tx }

func (t sqlTx) Handle() *sql.Tx                { return t.tx }
func (t sqlTx) Commit(context.Context) error   { return t.tx.Commit() }
func (t sqlTx) Rollback(context.Context) error { return t.tx.Rollback() }

func (t sqlTx) Exec(ctx context.Context, query string, args ...any) error {
	_, err := t.tx.ExecContext(ctx, query, args...)
	return err
}

func (t sqlTx) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	rows, err := t.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		each()
	}
	return rows.Err()
}

// A mysqlTx turns autocommit off while it lasts. A deadlock rolls a transaction
// back, and if a handler hid that, each later statement would commit by itself.
type mysqlTx struct {
	sqlTx
	conn *sql.Conn
}

func beginMySQL(ctx context.Context, db *sql.DB) (Tx[*sql.Tx], error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	t := mysqlTx{conn: conn}
	if _, err = conn.ExecContext(ctx, `SET @weir_autocommit = @@autocommit, autocommit = 0`); err == nil {
		t.tx, err = conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	}
	if err != nil {
		return nil, t.release(ctx, err)
	}
	return t, nil
}

func (t mysqlTx) Commit(ctx context.Context) error   { return t.release(ctx, t.tx.Commit()) }
func (t mysqlTx) Rollback(ctx context.Context) error { return t.release(ctx, t.tx.Rollback()) }

// release gives the connection back as it was found, or closes it. Turning
// autocommit on commits, so that is done only after a clean end.
func (t mysqlTx) release(ctx context.Context, end error) error {
	err := end
	if err == nil {
		_, err = t.conn.ExecContext(ctx, `SET autocommit = @weir_autocommit`)
	}
	if err != nil {
		_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = t.conn.Close() // Fails only if it is closed already.
	return end
}
