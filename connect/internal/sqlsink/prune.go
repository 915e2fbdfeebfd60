package sqlsink

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirflow/weir"
)

const (
	pruneEvery = time.Minute
	// traceWindows is for how many windows a pruned receipt's trace lasts. For so long, a
	// message that has had no effect, such as a dead letter, can be told from its neighbours.
	traceWindows = 12
)

// horizons holds, for each log, how far pruning has come: the last message, after the
// prefix of what it has lost. Unplaced messages are of no log, and are simply forgotten.
type horizons map[string]string

const (
	// Up to this horizon, an id with no entry may have had one.
	unlisted = "+"
	// Up to this one, a message with no receipt or trace may have had its effect.
	untraced = ""
)

var unplacedLog = fmt.Sprint("-", weir.Unplaced, "-")

func (h horizons) raise(prefix, message string) {
	if log := logOf(message); log != "" && !strings.HasSuffix(log, unplacedLog) {
		h[prefix+log] = max(h[prefix+log], prefix+message)
	}
}

func (h horizons) hide(prefix, message string) bool {
	return prefix+message <= h[prefix+logOf(message)]
}

// horizons must follow the claim and the search for receipts, to see the work of any
// pruner that took what they missed.
func (g *ledger) horizons() (horizons, error) {
	rows, err := g.tx.Query(g.layout.dialect.statement(`SELECT message FROM weir_pruned WHERE scope = ?`, g.scope))
	h := horizons{}
	for _, r := range rows {
		h.raise("", r[0]) // It has its prefix.
	}
	return h, err
}

// expired returns rows of the ledger, with the message of a receipt that leaves no trace,
// and the offsets of one that does.
var expired = fmt.Sprintf(`SELECT scope, id, message,
	CASE WHEN offsets IS NOT NULL AND received NOT IN (%[1]d, %[2]d) THEN message END, CASE WHEN received IN (%[1]d, %[2]d) THEN offsets END
	FROM weir_ledger WHERE expires < ? ORDER BY expires LIMIT `, ownReceipt, repeatTrace)

// prune deletes up to limit expired rows of the ledger, of any table, and reports whether
// there may be more.
func (g *ledger) prune(now time.Time, window time.Duration, limit int) (more bool, err error) {
	d := g.layout.dialect
	rows, err := g.tx.Query(d.statement(expired+strconv.Itoa(limit)+d.SkipLocked, now.Unix()))
	if err != nil || len(rows) == 0 {
		return false, err
	}
	ids, reached, traces := map[int64][]string{}, map[int64]horizons{}, map[int64]*idSet{}
	for _, r := range rows {
		scope, err := strconv.ParseInt(r[0], 10, 64)
		if err != nil {
			return false, err
		}
		if reached[scope] == nil {
			reached[scope], traces[scope] = horizons{}, newIDSet()
		}
		id, message, lastUntraced, toTrace := r[1], r[2], r[3], r[4]
		ids[scope] = append(ids[scope], id)
		reached[scope].raise(unlisted, message)
		reached[scope].raise(untraced, lastUntraced)
		if toTrace != "" {
			last, offsets, err := parseReceipt(message, toTrace)
			if err != nil {
				return false, err
			}
			traces[scope].add(idsIn(last, offsets))
		}
	}

	tracesExpire := now.Unix() + traceWindows*int64(window/time.Second)
	var statements []Statement
	for scope, h := range reached {
		for chunk := range slices.Chunk(ids[scope], idsAtOnce) {
			statements = append(statements, d.byIDs(`DELETE FROM weir_ledger WHERE `, scope, chunk).done())
		}
		statements = append(statements, g.insertReceipts(prunedTrace, scope, traces[scope], tracesExpire)...)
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
