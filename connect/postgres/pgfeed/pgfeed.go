// Package pgfeed follows the changes to PostgreSQL tables by logical replication.
//
// The server needs wal_level=logical, and the user the REPLICATION attribute and
// ownership of the tables. The feed makes its own publication and slot. The events
// are those of package change. See docs/change-feeds.md.
package pgfeed

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

// settings are those of both connections.
var settings = map[string]string{
	// The text of a value depends on these.
	"DateStyle": "ISO", "IntervalStyle": "postgres", "TimeZone": "UTC", "bytea_output": "hex", "extra_float_digits": "3",
	"search_path":        "pg_catalog",
	"synchronous_commit": "local", // The publication does not wait for a standby.
	"statement_timeout":  "0",     // A new slot waits for the transactions in progress.
	"wal_sender_timeout": "60s",
	"jit":                "off",
}

// A driver is what outlasts a connection.
type driver struct {
	change.FeedConfig
	conn *pgx.ConnConfig
	// object is the name of the publication and the slot.
	object string
	// slotIsStuck says that the slot cannot get past some part of the log.
	slotIsStuck bool
}

// New returns a feed that connects on its first Fetch.
func New(cfg change.FeedConfig) (change.Feed, error) {
	pool, err := pgclient.ParseURL(cfg.URL)
	if err == nil {
		cfg, err = feed.Resolve(cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("pgfeed: %w", err)
	}
	conn := pool.ConnConfig
	maps.Copy(conn.RuntimeParams, settings)
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	d := &driver{FeedConfig: cfg, conn: conn, object: ObjectName(cfg.Name)}
	return feed.New(pgclient.Name(conn), cfg, d.run), nil
}

// ObjectName returns what a feed's publication and slot are called: weir_ and its
// Name. A name that is long, or has other characters than a-z, 0-9 and _, is made to
// fit and gets a suffix that keeps it distinct.
func ObjectName(name string) string {
	const longest = 36 // PostgreSQL allows 63, and a temporary slot has a suffix of its own.
	name = cmp.Or(name, feed.DefaultName)
	plain := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, name)
	if plain == name && len(name) <= longest {
		return "weir_" + name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("weir_%.*s_%x", longest, plain, sum[:4])
}
