package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/inbox"
	"github.com/weirflow/weir/inbox/pgxinbox"
	. "github.com/weirflow/weir/internal/testenv"
)

type (
	sqlTx = *sql.Tx
	// config leaves Handle to the fixture.
	config = inbox.Config[struct{}]

	sink interface {
		weir.Sink
		Stats() inbox.Stats
	}
)

// A driver is a way to reach one kind of database.
type driver struct {
	server *Server // Nil for SQLite.
	// open returns an inbox with connections of its own, as another process has.
	open func(*fixture, config) sink
	// fatal is a statement that ends the transaction.
	fatal string
	// sample names its database in testdata.
	sample string
}

var drivers = map[string]func(*testing.T) driver{
	"sqlite": func(*testing.T) driver {
		return driver{nil, throughSQL(inbox.SQLite, openSQLite), `INSERT OR ROLLBACK INTO effects VALUES (NULL)`, "sqlite"}
	},
	"mariadb": func(t *testing.T) driver {
		return driver{MySQLOrMariaDB(t), throughSQL(inbox.MySQL, OpenMySQL), `ROLLBACK`, "mariadb"} // As a deadlock does.
	},
	"postgres": func(t *testing.T) driver {
		return driver{Postgres(t), throughSQL(inbox.Postgres, func(url string) *sql.DB { return Must(sql.Open("pgx", url)) }), `SELECT 1/0`, "postgres"}
	},
	"pgx": func(t *testing.T) driver { return driver{Postgres(t), throughPgx, `SELECT 1/0`, "postgres"} },
}

func openSQLite(path string) *sql.DB {
	return Must(sql.Open("sqlite3", "file:"+path+"?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)"))
}

func throughSQL(dialect inbox.Dialect, open func(url string) *sql.DB) func(*fixture, config) sink {
	return func(f *fixture, cfg config) sink {
		db := open(f.URL)
		db.SetMaxOpenConns(3)
		f.Cleanup(func() {
			defer db.Close()
			if dialect == inbox.MySQL && db.Ping() == nil {
				Equal(f, "the pool's autocommit", Database{DB: db}.Rows(f, `SELECT @@autocommit`), []string{"1"})
			}
		})
		return newInbox(f, inbox.SQL(db, dialect), cfg, func(ctx context.Context, tx sqlTx, query string) error {
			_, err := tx.ExecContext(ctx, query)
			return err
		})
	}
}

func throughPgx(f *fixture, cfg config) sink {
	pool := Must(pgxpool.New(f.Context(), f.URL))
	f.Cleanup(pool.Close)
	return newInbox(f, pgxinbox.Pool(pool), cfg, func(ctx context.Context, tx pgx.Tx, query string) error {
		_, err := tx.Exec(ctx, query)
		return err
	})
}

// newInbox handles a body such as "7" or "7 fail" by adding 7 to the table effects,
// and then doing as the word says.
func newInbox[T any](f *fixture, db inbox.Database[T], cfg config, exec func(context.Context, T, string) error) sink {
	handle := func(ctx context.Context, tx T, m weir.Message) error {
		f.calls.Add(1)
		n, then, _ := strings.Cut(string(m.Body), " ")
		if err := exec(ctx, tx, `INSERT INTO effects VALUES (`+n+`)`); err != nil {
			return err
		}
		switch then {
		case "fail":
			return errors.New("failed")
		case "reject":
			return weir.Reject(errors.New("refused"))
		case "panic":
			panic("panicked")
		case "sql":
			return exec(ctx, tx, `INSERT INTO effects VALUES (NULL)`)
		case "commit":
			return exec(ctx, tx, `COMMIT`)
		case "hide":
			_ = exec(ctx, tx, f.fatal)
		}
		return nil
	}
	return Must(inbox.New(db, inbox.Config[T]{Consumer: cfg.Consumer, Handle: handle, AfterCommit: cfg.AfterCommit, Unordered: cfg.Unordered}))
}

// A fixture is a database for one test, with an empty table effects.
type fixture struct {
	*testing.T
	driver
	Database
	calls atomic.Int64
}

func (d driver) fixture(t *testing.T) *fixture {
	f := d.unused(t)
	f.Exec(t, createEffects)
	return f
}

const createEffects = `CREATE TABLE effects (n int NOT NULL)`

func (d driver) unused(t *testing.T) *fixture {
	f := &fixture{T: t, driver: d}
	if d.server != nil {
		f.Database = d.server.NewDatabase(t)
	} else {
		f.URL = filepath.Join(t.TempDir(), "test.db")
		f.DB = openSQLite(f.URL)
		t.Cleanup(func() { f.DB.Close() })
	}
	return f
}

func (f *fixture) inbox(cfg config) sink {
	if cfg.Consumer == "" {
		cfg.Consumer = "c"
	}
	return f.open(f, cfg)
}

func (f *fixture) wantEffects(want ...int) {
	f.Helper()
	Equal(f, "effects", fmt.Sprint(f.Rows(f, `SELECT n FROM effects ORDER BY n`)), fmt.Sprint(want))
}

func (f *fixture) wantEachOnce(n int) {
	f.Helper()
	Eventually(f, "the database answers", func() bool { return f.DB.Ping() == nil })
	Equal(f, "effects, distinct", f.Rows(f, `SELECT count(*), count(DISTINCT n) FROM effects`), []string{fmt.Sprintf("%d|%[1]d", n)})
}
