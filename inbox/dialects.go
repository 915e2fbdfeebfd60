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
	// spans takes a consumer and two ids, four times. It returns all the ids between each of
	// the first two pairs, the first between the next, and the last between the last.
	spans string
	// prune takes a time and a limit, and returns expired records. If it does not
	// delete them, forget does.
	prune, forget string
	// remove deletes one consumer's record by its id.
	remove string

	// A handler can end the transaction, by a commit or by hiding an error. So mark
	// makes something that ends with it, and the others look for that: SQLite before
	// a neighbour's statements commit by themselves, the rest before COMMIT succeeds.
	mark, afterHandler, beforeCommit string
	// confirm is for a database that cannot refuse a handler's commit. Its records are
	// unconfirmed until their handlers have all run.
	confirm string
}

type statement struct {
	sql  string
	args []any
}

// forRecords ends sql with a test for being one of a consumer's records.
func forRecords(sql, consumer string, records []record) statement {
	s := statement{sql + ` consumer = ? AND id IN (` + list("?", len(records)) + `)`, []any{consumer}}
	for _, r := range records {
		s.args = append(s.args, r.id)
	}
	return s
}

func list(item string, n int) string { return strings.Repeat(","+item, n)[1:] }

// numbered gives sql PostgreSQL's placeholders.
func numbered(sql string) string {
	for n := 1; strings.Contains(sql, "?"); n++ {
		sql = strings.Replace(sql, "?", "$"+strconv.Itoa(n), 1)
	}
	return sql
}

const (
	createFormat = `CREATE TABLE IF NOT EXISTS weir_inbox_format (version int PRIMARY KEY)`

	between = `SELECT id FROM weir_inbox WHERE consumer = ? AND id BETWEEN ? AND ?`
	spans   = between + ` UNION ALL ` + between + ` UNION ALL SELECT id FROM (` + between + ` ORDER BY id LIMIT 1) a
		UNION ALL SELECT id FROM (` + between + ` ORDER BY id DESC LIMIT 1) b`
	expired     = `SELECT consumer, id, message FROM weir_inbox WHERE expires < ? ORDER BY expires LIMIT ?`
	forget      = `DELETE FROM weir_inbox WHERE`
	remove      = forget + ` consumer = ? AND id = ?`
	confirm     = `UPDATE weir_inbox SET repeats = 0 WHERE repeats = -1 AND`
	countRepeat = `repeats = CASE WHEN repeats < 0 THEN -2 ELSE repeats + 1 END`
)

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
		spans: numbered(spans), remove: numbered(remove),
		prune: `DELETE FROM weir_inbox WHERE ctid = ANY (ARRAY (
			SELECT ctid FROM weir_inbox WHERE expires < $1 ORDER BY expires LIMIT $2 FOR UPDATE SKIP LOCKED)) RETURNING consumer, id, message`,
		// A commit runs the query of a held cursor, and this one fails.
		mark: `DECLARE weir_inbox CURSOR WITH HOLD FOR SELECT current_setting('an inbox handler must not commit')`, beforeCommit: `CLOSE weir_inbox`,
	},
	MySQL: {
		create: []string{
			`CREATE TABLE IF NOT EXISTS weir_inbox (digest BIGINT NOT NULL, expires BIGINT NOT NULL, repeats BIGINT NOT NULL DEFAULT 0,
				consumer VARBINARY(192), id VARBINARY(130), message VARBINARY(64) NOT NULL, PRIMARY KEY (consumer, id), KEY (expires)) ENGINE = InnoDB`,
			createFormat, `INSERT IGNORE INTO weir_inbox_format VALUES (1)`,
		},
		claim: claimByValues(`ON DUPLICATE KEY UPDATE ` + countRepeat + `, expires = greatest(expires, VALUES(expires))`),
		spans: spans, remove: remove, prune: expired + ` FOR UPDATE SKIP LOCKED`, forget: forget,
		mark: `SAVEPOINT weir_inbox`, beforeCommit: `RELEASE SAVEPOINT weir_inbox`, confirm: confirm,
	},
	SQLite: {
		create: []string{
			`CREATE TABLE IF NOT EXISTS weir_inbox (digest INTEGER NOT NULL, expires INTEGER NOT NULL, repeats INTEGER NOT NULL DEFAULT 0,
				consumer TEXT, id TEXT, message TEXT NOT NULL, PRIMARY KEY (consumer, id)) WITHOUT ROWID`,
			`CREATE INDEX IF NOT EXISTS weir_inbox_expires ON weir_inbox (expires)`,
			createFormat, `INSERT OR IGNORE INTO weir_inbox_format VALUES (1)`,
		},
		claim: claimByValues(`ON CONFLICT (consumer, id) DO UPDATE SET ` + countRepeat + `, expires = max(expires, excluded.expires)`),
		spans: spans, remove: remove, prune: expired, forget: forget,
		mark: `SAVEPOINT weir_inbox`, afterHandler: `RELEASE weir_inbox; SAVEPOINT weir_inbox`, confirm: confirm,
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
		SELECT id, message, digest, repeats FROM claimed WHERE repeats > 0`,
		[]any{consumer, expires, strings.Join(ids, ","), strings.Join(messages, ","), strings.Join(digests, ",")}}
}

func claimByValues(onConflict string) func(string, int64, []record) (add, find statement) {
	return func(consumer string, expires int64, records []record) (add, find statement) {
		add.sql = `INSERT INTO weir_inbox (consumer, expires, id, message, digest, repeats) VALUES ` + list("(?,?,?,?,?,?)", len(records)) + " " + onConflict
		for _, r := range records {
			add.args = append(add.args, consumer, expires, r.id, r.message, r.digest, r.repeats)
		}
		return add, forRecords(`SELECT id, message, digest, repeats FROM weir_inbox WHERE repeats <> -1 AND`, consumer, records)
	}
}
