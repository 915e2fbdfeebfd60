package postgres

import (
	"cmp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// Two sessions that both find a table missing collide in the catalog, despite IF
// NOT EXISTS. The number is "weir" in ASCII.
var oneCreatorAtATime = sqlsink.Statement{SQL: `SELECT pg_advisory_xact_lock(2003134834)`}

// The default compression takes most of the time that a large event costs, so lz4 is
// asked for if the server has it. A block takes no arguments, hence the setting.
const createEvents = `DO $$ BEGIN EXECUTE format('CREATE TABLE IF NOT EXISTS %s (
		id text COLLATE "C" PRIMARY KEY, stream text NOT NULL, received_at timestamptz NOT NULL, body json %s NOT NULL)',
	current_setting('weir.new_table'),
	(SELECT 'COMPRESSION lz4' FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals))); END $$`

var dialect = sqlsink.Dialect{
	Numbered:   true,
	Quote:      quote,
	TimeLayout: "2006-01-02T15:04:05.000Z", FineTimeLayout: "2006-01-02T15:04:05.000000Z",
	ForShare: " FOR SHARE", ForUpdate: " FOR UPDATE", SkipLocked: " FOR UPDATE SKIP LOCKED",
	OrNothing: " ON CONFLICT DO NOTHING",
	// A scope that is not in the statistics yet is taken to have one row.
	ByIDs: `ctid = ANY (ARRAY (SELECT (SELECT ctid FROM weir_ledger WHERE scope = ? AND id = wanted) FROM unnest(ARRAY[%s]) wanted))`,

	CreateEvents: func(table string) []sqlsink.Statement {
		return []sqlsink.Statement{oneCreatorAtATime, {SQL: `SELECT set_config('weir.new_table', $1, true)`, Args: []any{quoteTable(table)}}, {SQL: createEvents}}
	},
	CreateLedger: []sqlsink.Statement{oneCreatorAtATime,
		// CREATE INDEX IF NOT EXISTS would wait for every writer, even to do nothing.
		{SQL: `DO $$ BEGIN IF to_regclass('weir_ledger') IS NULL THEN
			CREATE TABLE weir_ledger (
				scope bigint NOT NULL, digest bigint NOT NULL, received bigint NOT NULL, expires bigint NOT NULL, repeats bigint NOT NULL DEFAULT 0,
				id text COLLATE "C" NOT NULL, message text COLLATE "C" NOT NULL, offsets text, PRIMARY KEY (scope, id));
			CREATE INDEX ON weir_ledger (expires);
		END IF; END $$`},
		{SQL: `CREATE TABLE IF NOT EXISTS weir_pruned (scope bigint, message text COLLATE "C", PRIMARY KEY (scope, message))`},
		{SQL: `CREATE TABLE IF NOT EXISTS weir_tables (name text PRIMARY KEY, version int NOT NULL, scope bigint NOT NULL, filled int NOT NULL)`},
	},
}

func quote(name string) string      { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
func quoteTable(name string) string { return sqlsink.QuoteQualified(name, quote) }

// The name is in subqueries, or the server would plan this anew for each write.
// A partition, at any depth, may have triggers of its own. A domain has the category
// and the output function of the type that it is built on.
const describe = `
	WITH RECURSIVE parts (oid) AS (SELECT (SELECT to_regclass($1)::oid) UNION ALL SELECT inhrelid FROM pg_inherits, parts WHERE inhparent = parts.oid)
	SELECT c.relnamespace::regnamespace || '.' || quote_ident(c.relname), c.relrowsecurity OR c.relhasrules
			OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (ARRAY (TABLE parts)) AND tgtype & 4 = 4 AND NOT tgisinternal), -- On INSERT.
		c.relnatts = 4 AND current_setting('wal_level') <> 'logical',
		a.attname::text, format_type(a.atttypid, -1), t.typcategory::text, t.typoutput::text,
		coalesce((SELECT e.typoutput::text FROM pg_type b JOIN pg_type e ON e.oid = b.typelem
			WHERE t.typcategory = 'A' AND b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)), ''),
		EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum
			AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL),
		a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL
	FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
	WHERE c.oid = (SELECT to_regclass($1)) AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' AND a.attidentity <> 'a'
	ORDER BY a.attnum`

func (t tx) Describe(name string) (*sqlsink.Table, error) {
	var table sqlsink.Table
	var column sqlsink.Column
	var category, output, elementOutput string
	rows, _ := t.conn.Query(t.ctx, describe, quoteTable(name)) // ForEachRow returns the error.
	_, err := pgx.ForEachRow(rows, []any{
		&table.Name, &table.Guarded, &table.Unordered,
		&column.Name, &column.Type, &category, &output, &elementOutput, &column.Unique, &column.Required,
	}, func() error {
		column.Kind, column.Rewrites = kindOf(category, output), output == "jsonb_out" || output == "byteaout" || output == "bpcharout"
		column.Element, column.DropsZone = kindOf("", elementOutput), cmp.Or(elementOutput, output) == "timestamp_out"
		table.Columns = append(table.Columns, column)
		return nil
	})
	if err != nil || table.Columns == nil {
		return nil, err
	}
	return &table, nil
}

func kindOf(category, output string) sqlsink.Kind {
	switch output {
	case "int2out", "int4out", "int8out":
		return sqlsink.Integer
	case "timestamptz_out", "timestamp_out", "date_out":
		return sqlsink.Time
	case "json_out", "jsonb_out":
		return sqlsink.JSON
	case "byteaout":
		return sqlsink.Bytea
	}
	switch category {
	case "A":
		return sqlsink.Array
	case "S":
		return sqlsink.Text
	case "N", "B":
		return sqlsink.Number
	default:
		return sqlsink.Other
	}
}
