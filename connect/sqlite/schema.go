package sqlite

import (
	"errors"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir/connect/internal/sqlsink"
)

const timeLayout = "2006-01-02T15:04:05.000Z"

// A transaction has the database to itself, so nothing locks rows.
var dialect = sqlsink.Dialect{
	RowByRow:   true,
	Quote:      sqlite3.QuoteIdentifier,
	TimeLayout: timeLayout, FineTimeLayout: "2006-01-02T15:04:05.000000000Z",
	OrNothing: " ON CONFLICT DO NOTHING",

	CreateEvents: func(table string) []sqlsink.Statement {
		return []sqlsink.Statement{{SQL: `CREATE TABLE IF NOT EXISTS ` + sqlite3.QuoteIdentifier(table) + ` (
  id TEXT PRIMARY KEY,
  stream TEXT NOT NULL,
  received_at TEXT NOT NULL,
  body TEXT NOT NULL
)`}}
	},
	CreateLedger: []sqlsink.Statement{
		{SQL: `CREATE TABLE IF NOT EXISTS weir_ledger (
  scope INTEGER, digest INTEGER NOT NULL, received INTEGER NOT NULL, expires INTEGER NOT NULL, repeats INTEGER NOT NULL DEFAULT 0,
  id TEXT, message TEXT NOT NULL, offsets TEXT, PRIMARY KEY (scope, id)
) WITHOUT ROWID`},
		{SQL: `CREATE INDEX IF NOT EXISTS weir_ledger_expires ON weir_ledger (expires)`},
		{SQL: `CREATE TABLE IF NOT EXISTS weir_pruned (scope INTEGER, message TEXT, PRIMARY KEY (scope, message)) WITHOUT ROWID`},
		{SQL: `CREATE TABLE IF NOT EXISTS weir_tables (name TEXT PRIMARY KEY, version INTEGER NOT NULL, scope INTEGER NOT NULL, filled INTEGER NOT NULL)`},
	},
}

// table_info leaves out generated columns. A lone INTEGER key is the rowid, which
// needs no value.
const describe = `
	SELECT t.type, lower(t.name), c.name, upper(c.type),
		EXISTS (SELECT 1 FROM pragma_index_list(?1) i WHERE i."unique" AND NOT i.partial
			AND (SELECT count(*) = 1 AND min(cid) >= 0 AND min(name) = c.name FROM pragma_index_info(i.name))),
		c."notnull" AND c.dflt_value IS NULL AND NOT (c.pk AND upper(c.type) = 'INTEGER'), t.strict,
		EXISTS (SELECT 1 FROM sqlite_schema s WHERE s.type = 'trigger' AND s.tbl_name = t.name COLLATE NOCASE)
	FROM pragma_table_list(?1) t, pragma_table_info(?1) c ORDER BY c.cid`

func (c *conn) Describe(name string) (*sqlsink.Table, error) {
	if table := c.tables[name]; table != nil {
		return table, nil
	}
	rows, err := c.Query(sqlsink.Statement{SQL: describe, Args: []any{name}})
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	if rows[0][0] == "view" {
		return nil, errors.New("it is a view, which does not say whether it took a row")
	}
	table := &sqlsink.Table{Name: sqlite3.QuoteIdentifier(rows[0][1]), Guarded: rows[0][7] == "1"}
	for _, r := range rows {
		table.Columns = append(table.Columns, sqlsink.Column{
			Name: r[2], Type: r[3], Kind: kindOf(r[3], r[6] == "1"), Unique: r[4] == "1", Required: r[5] == "1",
		})
	}
	c.tables[name] = table
	return table, nil
}

// kindOf follows SQLite's rules of affinity, and then the usual names of types
// that it does not have.
func kindOf(declared string, strict bool) sqlsink.Kind {
	has := func(part string) bool { return strings.Contains(declared, part) }
	switch {
	case has("INT"):
		return sqlsink.Integer
	case has("CHAR"), has("CLOB"), has("TEXT"):
		return sqlsink.Text
	case declared == "", has("BLOB"), strict && declared == "ANY":
		return sqlsink.Untyped
	case has("REAL"), has("FLOAT"), has("DOUBLE"):
		return sqlsink.Number
	case has("DATE"), has("TIMESTAMP"):
		return sqlsink.Time
	case has("JSON"):
		return sqlsink.NumericJSON
	default:
		return sqlsink.Numeric
	}
}

// insertVerb returns the cheapest way to begin an insert. OR FAIL spares SQLite
// the means to undo each statement, which a write that is undone whole does not
// need. But it would overrule the user's own conflict clauses, in triggers too.
func insertVerb(sql *sqlite3.Conn, quoted string) (string, error) {
	return queryText(sql, `
		SELECT iif(count(*), 'INSERT', 'INSERT OR FAIL') FROM sqlite_schema
		WHERE format('"%w"', lower(tbl_name)) = ? AND (type = 'trigger' OR sql LIKE '%CONFLICT%')`, quoted)
}
