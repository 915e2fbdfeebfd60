package inbox

import (
	"strconv"
	"strings"
)

// statements are one dialect's SQL.
type statements struct {
	// create may be run by any number of processes at once.
	create []string
	// claim inserts records in order, and counts a repeat on each that is there
	// already. Find, with add if there is one, returns those.
	claim func(consumer string, expires int64, records []record) (add, find statement)
	// prune takes a time and a limit.
	prune string
	// mark, if set, makes a savepoint. It is for a database that goes on after it
	// has rolled a transaction back. The others look for it: SQLite before a
	// neighbour's statements commit by themselves, MySQL before COMMIT succeeds.
	mark, afterHandler, beforeCommit string
}

type statement struct {
	sql  string
	args []any
}

const createFormat = `CREATE TABLE IF NOT EXISTS weir_inbox_format (version int PRIMARY KEY)`

var dialects = map[Dialect]*statements{
	Postgres: {
		create: []string{
			// Two sessions that both find a table missing collide, despite IF NOT EXISTS.
			`SELECT pg_advisory_xact_lock(2003134834)`,
			// CREATE INDEX IF NOT EXISTS would wait for every writer, even to do nothing.
			`DO $$ BEGIN IF to_regclass('weir_inbox') IS NULL THEN
				CREATE TABLE weir_inbox (digest bigint NOT NULL, expires bigint NOT NULL, repeats bigint NOT NULL DEFAULT 0,
					consumer text COLLATE "C", id text COLLATE "C", message text NOT NULL, PRIMARY KEY (consumer, id));
				CREATE INDEX ON weir_inbox (expires);
			END IF; END $$`,
			createFormat, `INSERT INTO weir_inbox_format VALUES (1) ON CONFLICT DO NOTHING`,
		},
		claim: claimInPostgres,
		prune: `DELETE FROM weir_inbox WHERE ctid = ANY (ARRAY (
			SELECT ctid FROM weir_inbox WHERE expires < $1 ORDER BY expires LIMIT $2 FOR UPDATE SKIP LOCKED))`,
	},
	MySQL: {
		create: []string{
			`CREATE TABLE IF NOT EXISTS weir_inbox (digest BIGINT NOT NULL, expires BIGINT NOT NULL, repeats BIGINT NOT NULL DEFAULT 0,
				consumer VARBINARY(192), id VARBINARY(130), message VARBINARY(64) NOT NULL, PRIMARY KEY (consumer, id), KEY (expires)) ENGINE = InnoDB`,
			createFormat, `INSERT IGNORE INTO weir_inbox_format VALUES (1)`,
		},
		claim: claimByValues(`ON DUPLICATE KEY UPDATE repeats = repeats + 1, expires = greatest(expires, VALUES(expires))`),
		prune: `DELETE i FROM (SELECT consumer, id FROM weir_inbox WHERE expires < ? ORDER BY expires LIMIT ? FOR UPDATE SKIP LOCKED) old
			STRAIGHT_JOIN weir_inbox i ON i.consumer = old.consumer AND i.id = old.id`,
		mark: `SAVEPOINT weir_inbox`, beforeCommit: `RELEASE SAVEPOINT weir_inbox`,
	},
	SQLite: {
		create: []string{
			`CREATE TABLE IF NOT EXISTS weir_inbox (digest INTEGER NOT NULL, expires INTEGER NOT NULL, repeats INTEGER NOT NULL DEFAULT 0,
				consumer TEXT, id TEXT, message TEXT NOT NULL, PRIMARY KEY (consumer, id)) WITHOUT ROWID`,
			`CREATE INDEX IF NOT EXISTS weir_inbox_expires ON weir_inbox (expires)`,
			createFormat, `INSERT OR IGNORE INTO weir_inbox_format VALUES (1)`,
		},
		claim: claimByValues(`ON CONFLICT (consumer, id) DO UPDATE SET repeats = repeats + 1, expires = max(expires, excluded.expires)`),
		prune: `DELETE FROM weir_inbox WHERE (consumer, id) IN (SELECT consumer, id FROM weir_inbox WHERE expires < ? ORDER BY expires LIMIT ?)`,
		mark:  `SAVEPOINT weir_inbox`, afterHandler: `RELEASE weir_inbox; SAVEPOINT weir_inbox`,
	},
}

// claimInPostgres passes lists as text, which every driver can send.
func claimInPostgres(consumer string, expires int64, records []record) (add, find statement) {
	ids, messages, digests := make([]string, len(records)), make([]string, len(records)), make([]string, len(records))
	for i, r := range records {
		ids[i], messages[i], digests[i] = r.id, r.message, strconv.FormatInt(r.digest, 10)
	}
	return statement{}, statement{`
		WITH claimed AS (
			INSERT INTO weir_inbox AS i (consumer, expires, id, message, digest)
			SELECT $1::text, $2::bigint, unnest(string_to_array($3, ',')), unnest(string_to_array($4, ',')), unnest(string_to_array($5, ','))::bigint
			ON CONFLICT (consumer, id) DO UPDATE SET repeats = i.repeats + 1, expires = greatest(i.expires, excluded.expires)
			RETURNING id, message, digest, repeats)
		SELECT id, message, digest FROM claimed WHERE repeats > 0`,
		[]any{consumer, expires, strings.Join(ids, ","), strings.Join(messages, ","), strings.Join(digests, ",")}}
}

func claimByValues(onConflict string) func(string, int64, []record) (add, find statement) {
	return func(consumer string, expires int64, records []record) (add, find statement) {
		list := func(item string) string { return strings.Repeat(","+item, len(records))[1:] }
		add.sql = `INSERT INTO weir_inbox (consumer, expires, id, message, digest) VALUES ` + list("(?,?,?,?,?)") + " " + onConflict
		find.sql = `SELECT id, message, digest FROM weir_inbox WHERE consumer = ? AND repeats > 0 AND id IN (` + list("?") + `)`
		find.args = []any{consumer}
		for _, r := range records {
			add.args, find.args = append(add.args, consumer, expires, r.id, r.message, r.digest), append(find.args, r.id)
		}
		return add, find
	}
}
