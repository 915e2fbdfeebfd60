package postgres

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirflow/weir"
)

// classify turns the error of a transaction into a sink's result.
func classify(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && isRowsFault(e) {
		return weir.Reject(err)
	}
	return busyOrOutage(err)
}

func isRowsFault(e *pgconn.PgError) bool {
	switch e.Code {
	case "2200H": // sequence_generator_limit_exceeded
		return false
	case "23514": // check_violation, which names no constraint if a partition has yet to be made.
		return e.Routine != "ExecFindPartition"
	case "54000": // program_limit_exceeded, which is also how a server near wraparound refuses all writes.
		return e.ConstraintName != "" || strings.HasPrefix(e.Routine, "index_form_tuple") || strings.HasPrefix(e.Routine, "Array") || strings.HasPrefix(e.Routine, "ReadArray")
	case "54001", // statement_too_complex: JSON that is nested too deep.
		"44000", // with_check_option_violation
		"P0001", // raise_exception, from a trigger.
		"P0004": // assert_failure
		return true
	}
	// Data exceptions, and integrity constraint violations.
	return strings.HasPrefix(e.Code, "22") || strings.HasPrefix(e.Code, "23")
}

func busyOrOutage(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch e.Code {
		case "40001", // serialization_failure
			"40P01", // deadlock_detected
			"53300", // too_many_connections
			"55P03": // lock_not_available
			return weir.Busy(0, err)
		}
	}
	return err
}
