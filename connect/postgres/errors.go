package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

const (
	outOfRange          = "22003"
	uniqueViolation     = "23505"
	readOnlyTransaction = "25006"
)

// classify turns the error of a transaction into a sink's result.
func classify(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && isRowsFault(e) {
		return weir.Reject(err)
	}
	return busyOrOutage(err)
}

func (tx) Classify(err error) error { return classify(err) }

// A sequence that is wider than its column never reaches its own limit. The function
// is called only for the rows that are left, since it needs a right to the sequence.
const outgrown = `
	SELECT a.attname, pg_sequence_last_value(s.seqrelid) >= 2 ^ (8 * a.attlen - 1)
	FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
		JOIN pg_depend p ON p.classid = 'pg_attrdef'::regclass AND p.objid = d.oid AND p.refclassid = 'pg_class'::regclass
		JOIN pg_sequence s ON s.seqrelid = p.refobjid
	WHERE d.adrelid = $1::regclass AND a.attlen IN (2, 4)`

func (t tx) Exhausted(table *sqlsink.Table, refusal error) (columns []string, err error) {
	// These routines narrow an integer. The events' own values are read from text.
	if e, ok := errors.AsType[*pgconn.PgError](refusal); !ok || e.Code != outOfRange || e.Routine != "int84" && e.Routine != "int82" {
		return nil, nil
	}
	rows, err := t.Query(sqlsink.Statement{SQL: outgrown, Args: []any{table.Name}})
	for _, r := range rows {
		if r[1] == "t" {
			columns = append(columns, r[0])
		}
	}
	return columns, err
}

func isRowsFault(e *pgconn.PgError) bool {
	switch e.Code {
	case "2200H": // sequence_generator_limit_exceeded
		return false
	case "42501": // insufficient_privilege, which is also how a policy turns one row away.
		return e.Routine == "ExecWithCheckOptions"
	case "54000": // program_limit_exceeded, which is also how a server near wraparound, or a full table, refuses all writes.
		return !strings.HasPrefix(e.Routine, "GetNew") && !strings.HasPrefix(e.Routine, "md")
	case "42601", "42704", "0A000", "XX000": // What types such as tsvector, ltree and geometry say of text that they cannot read.
		return strings.Contains(e.Where, "portal parameter $")
	case "54001", // statement_too_complex: JSON that is nested too deep.
		"44000": // with_check_option_violation
		return true
	}
	// Data exceptions, integrity constraint violations, and PL/pgSQL's own.
	return inClass(e, "22", "23", "P0") ||
		// Whatever else a trigger raises, unless its class is about the server's state.
		e.Routine == "exec_stmt_raise" && !inClass(e, "08", "25", "28", "40", "42", "53", "55", "57", "58", "XX")
}

func inClass(e *pgconn.PgError, classes ...string) bool {
	return slices.ContainsFunc(classes, func(class string) bool { return strings.HasPrefix(e.Code, class) })
}

func busyOrOutage(err error) error {
	switch pgclient.Code(err) {
	case "40001", // serialization_failure
		"40P01", // deadlock_detected
		"53300", // too_many_connections
		"55P03": // lock_not_available
		return weir.Busy(0, err)
	case "42P05", "26000": // duplicate_prepared_statement, invalid_sql_statement_name
		return fmt.Errorf("%w; behind a pooler, add default_query_exec_mode=cache_describe to the url", err)
	}
	return err
}
