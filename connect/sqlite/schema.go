package sqlite

import (
	"fmt"

	"github.com/ncruces/go-sqlite3"
)

const createTable = `CREATE TABLE IF NOT EXISTS %s (
  id TEXT PRIMARY KEY,
  stream TEXT NOT NULL,
  received_at TEXT NOT NULL,
  body TEXT NOT NULL
)`

// findMisfit describes what would make a table refuse every row. Left to the
// insert, that would look like the rows' fault and dead-letter them all.
const findMisfit = `
	WITH ours(name) AS (VALUES ('id'), ('stream'), ('received_at'), ('body')),
	theirs AS (SELECT lower(name) AS name, upper(type) AS type, "notnull", dflt_value, pk FROM pragma_table_info(?1))
	SELECT 'it has no column ' || name FROM ours WHERE name NOT IN (SELECT name FROM theirs)
	UNION ALL
	SELECT 'its column ' || name || ' is ' || type || ' and cannot hold text' FROM theirs
	WHERE name IN ours AND (pk AND type = 'INTEGER'
		OR type NOT IN ('TEXT', 'ANY') AND (SELECT strict FROM pragma_table_list(?1)))
	UNION ALL
	SELECT 'its column ' || name || ' needs a value' FROM theirs
	WHERE name NOT IN ours AND "notnull" AND dflt_value IS NULL AND NOT (pk AND type = 'INTEGER')`

// ensureTable creates the table, or checks that the one there can take rows.
func ensureTable(sql *sqlite3.Conn, name string) error {
	if err := sql.Exec(fmt.Sprintf(createTable, sqlite3.QuoteIdentifier(name))); err != nil {
		return err
	}
	misfit, err := queryText(sql, findMisfit, name)
	if misfit != "" {
		return fmt.Errorf("%s; name another table, or give this one the text columns id (unique), stream, received_at and body", misfit)
	}
	return err
}

// insertVerb returns the cheapest way to begin an insert. OR FAIL spares SQLite
// the means to undo each statement, which a write that is undone whole does not
// need. But it would overrule the user's own conflict clauses, in triggers too.
func insertVerb(sql *sqlite3.Conn, name string) (string, error) {
	return queryText(sql, `
		SELECT iif(count(*), 'INSERT', 'INSERT OR FAIL') FROM sqlite_schema
		WHERE tbl_name = ? COLLATE NOCASE AND (type = 'trigger' OR sql LIKE '%CONFLICT%')`, name)
}
