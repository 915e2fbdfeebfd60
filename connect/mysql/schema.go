package mysql

import (
	"fmt"
	"strings"

	"github.com/weirflow/weir/connect/internal/sqlsink"
)

const tableOptions = ` ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin`

var dialect = sqlsink.Dialect{
	Quote:      quote,
	TimeLayout: "2006-01-02 15:04:05.000", FineTimeLayout: "2006-01-02 15:04:05.000000",
	ForShare: " LOCK IN SHARE MODE", ForUpdate: " FOR UPDATE", SkipLocked: " FOR UPDATE SKIP LOCKED",
	ExactText: "CAST(CONVERT(%s USING utf8mb4) AS BINARY) = ?",
	OrNothing: " ON DUPLICATE KEY UPDATE scope = scope",

	CreateEvents: func(table string) []sqlsink.Statement {
		return []sqlsink.Statement{{SQL: `CREATE TABLE IF NOT EXISTS ` + sqlsink.QuoteQualified(table, quote) + ` (
		id VARCHAR(191) PRIMARY KEY, stream VARCHAR(64) NOT NULL, received_at DATETIME(3) NOT NULL, body LONGTEXT NOT NULL)` + tableOptions}}
	},
	CreateLedger: []sqlsink.Statement{
		{SQL: `CREATE TABLE IF NOT EXISTS weir_ledger (
			scope BIGINT NOT NULL, digest BIGINT NOT NULL, received BIGINT NOT NULL, expires BIGINT NOT NULL, repeats BIGINT NOT NULL DEFAULT 0,
			id VARBINARY(191) NOT NULL, message VARBINARY(64) NOT NULL, offsets MEDIUMBLOB,
			PRIMARY KEY (scope, id), KEY (expires))` + tableOptions},
		{SQL: `CREATE TABLE IF NOT EXISTS weir_pruned (scope BIGINT, message VARBINARY(64), PRIMARY KEY (scope, message))` + tableOptions},
		{SQL: `CREATE TABLE IF NOT EXISTS weir_tables (name VARCHAR(191) PRIMARY KEY, version INT NOT NULL, scope BIGINT NOT NULL, filled INT NOT NULL)` + tableOptions},
	},
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

const (
	describeTable = `
		SELECT t.table_schema, t.table_name, t.engine, e.transactions, database(), version()
		FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
		WHERE t.table_schema = ? AND t.table_name = ?`
	describeColumns = `
		SELECT column_name, data_type, column_type, column_key,
			is_nullable = 'NO' AND column_default IS NULL AND extra NOT LIKE '%auto_increment%', coalesce(generation_expression, ''), extra
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`
	// MariaDB's JSON is text with this check.
	describeJSON = `SELECT check_clause FROM information_schema.check_constraints WHERE constraint_schema = ? AND table_name = ?`
)

func (t tx) Describe(name string) (*sqlsink.Table, error) {
	args := []any{t.database, name}
	if schema, table, ok := strings.Cut(name, "."); ok {
		args = []any{schema, table}
	}
	found, err := t.Query(sqlsink.Statement{SQL: describeTable, Args: args})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	if engine, transactions := found[0][2], found[0][3]; transactions == "NO" {
		return nil, fmt.Errorf("its engine, %s, has no transactions, so a retry could double a row: use InnoDB", engine)
	}
	rows, err := t.Query(sqlsink.Statement{SQL: describeColumns, Args: args})
	if err != nil || len(rows) == 0 {
		return nil, err
	}

	// The history goes by this name, and must survive a restore into another database.
	table, primaries := &sqlsink.Table{Name: quote(found[0][1])}, 0
	// Triggers are shown only to those who may change them. MariaDB tells what they did to an id.
	table.Guarded = !strings.Contains(found[0][5], "MariaDB")
	if schema, own := found[0][0], found[0][4]; schema != own {
		table.Name = quote(schema) + "." + table.Name
	}
	for _, r := range rows {
		if r[3] == "PRI" {
			primaries++
		}
	}
	for _, r := range rows {
		if generated := r[5] != ""; !generated {
			table.Columns = append(table.Columns, sqlsink.Column{
				Name: r[0], Kind: kindOf(r[1], r[2]), Type: r[2], Rewrites: r[1] == "json", Rounds: r[1] == "json",
				Unique: r[3] == "UNI" || r[3] == "PRI" && primaries == 1, Required: r[4] == "1",
				NullIsDefault: strings.Contains(r[6], "auto_increment"),
			})
		}
	}
	return table, t.findJSON(table, args)
}

func (t tx) findJSON(table *sqlsink.Table, args []any) error {
	checks, err := t.Query(sqlsink.Statement{SQL: describeJSON, Args: args})
	if number(err) == errUnknownColumn { // MySQL, where JSON is a type.
		return nil
	}
	for _, check := range checks {
		for i, column := range table.Columns {
			if check[0] == "json_valid("+quote(column.Name)+")" {
				table.Columns[i].Kind = sqlsink.JSON
			}
		}
	}
	return err
}

func kindOf(dataType, columnType string) sqlsink.Kind {
	switch dataType {
	case "bigint", "bit":
		if dataType == "bit" || strings.Contains(columnType, "unsigned") {
			return sqlsink.Unsigned
		}
		return sqlsink.Integer
	case "tinyint", "smallint", "mediumint", "int", "year":
		return sqlsink.Integer
	case "decimal", "float", "double":
		return sqlsink.Number
	case "datetime", "timestamp", "date":
		return sqlsink.Time
	case "json":
		return sqlsink.JSON
	case "enum", "set":
		return sqlsink.Choice
	case "uuid", "inet4", "inet6", "time":
		return sqlsink.Other
	default:
		return sqlsink.Text
	}
}
