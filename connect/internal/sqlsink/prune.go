package sqlsink

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirflow/weir"
)

const pruneEvery = time.Minute

// horizons holds, for each log, the last message whose entry has been pruned. Of
// that message and those before it, a missing entry proves nothing. Unplaced
// messages are of no log, and are simply forgotten.
type horizons map[string]string

var unplacedLog = fmt.Sprint("-", weir.Unplaced, "-")

func (h horizons) raise(message string) {
	if log := logOf(message); message > h[log] && !strings.HasSuffix(log, unplacedLog) {
		h[log] = message
	}
}

func (h horizons) hide(message string) bool { return message <= h[logOf(message)] }

// horizons must follow claim, to see the work of a pruner that claim waited for.
func (g *ledger) horizons() (horizons, error) {
	rows, err := g.tx.Query(g.layout.dialect.statement(`SELECT message FROM weir_pruned WHERE scope = ?`, g.scope))
	h := horizons{}
	for _, r := range rows {
		h.raise(r[0])
	}
	return h, err
}

// prune deletes up to limit expired entries, of any table, and reports whether
// there may be more.
func (g *ledger) prune(now time.Time, limit int) (more bool, err error) {
	d := g.layout.dialect
	rows, err := g.tx.Query(d.statement(`SELECT scope, id, message, latest FROM weir_ledger WHERE expires < ? ORDER BY expires LIMIT `+
		strconv.Itoa(limit)+d.SkipLocked, now.Unix()))
	if err != nil || len(rows) == 0 {
		return false, err
	}
	ids, reached := map[int64][]string{}, map[int64]horizons{}
	for _, r := range rows {
		scope, err := strconv.ParseInt(r[0], 10, 64)
		if err != nil {
			return false, err
		}
		if reached[scope] == nil {
			reached[scope] = horizons{}
		}
		ids[scope] = append(ids[scope], r[1])
		reached[scope].raise(r[2])
		reached[scope].raise(r[3])
	}

	var statements []Statement
	for scope, h := range reached {
		for chunk := range slices.Chunk(ids[scope], idsAtOnce) {
			statements = append(statements, d.byIDs(`DELETE FROM weir_ledger WHERE `, scope, chunk).done())
		}
		for log, message := range h {
			statements = append(statements,
				d.statement(`DELETE FROM weir_pruned WHERE scope = ? AND message > ? AND message < ?`, scope, log, message),
				d.statement(`INSERT INTO weir_pruned (scope, message) VALUES (?, ?)`+d.OrNothing, scope, message))
		}
	}
	statements = append(statements, Statement{SQL: `DELETE FROM weir_pruned WHERE scope NOT IN (SELECT scope FROM weir_tables)`})
	_, err = g.tx.Exec(statements...)
	return len(rows) == limit, err
}
