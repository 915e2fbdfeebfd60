package feed

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// DefaultName is the Name of a feed that is given none.
const DefaultName = "changes"

// Config describes a change feed.
type Config struct {
	// URL is as for the database's sink.
	URL string
	// Tables are those to follow, each as schema.table, or in MySQL database.table,
	// spelled as in the catalog and without quotes.
	Tables []string
	// Columns lists for a table the columns that every Old and New must have, such
	// as those in its cache keys. The primary key need not be listed. A table that
	// cannot give them is refused.
	Columns map[string][]string

	// Name tells the feed from others on its server. In PostgreSQL, the slot and the
	// publication are named after it. The default is "changes".
	Name string
	// Dir is where the feed keeps its position. It belongs to one feed, and is made
	// by the first Fetch.
	Dir string
	// Temporary, in place of Dir, keeps no position: each connection starts from that
	// moment, with a reset. Any number of temporary feeds may share a Name.
	Temporary bool

	// MaxEventBytes is the size at which an event's largest columns are left out,
	// other than its key and Columns. The default is 1 MiB.
	MaxEventBytes int
}

// Resolve checks the config, and returns it with its defaults and its tables sorted.
func (c Config) Resolve() (Config, error) {
	c.Name = cmp.Or(c.Name, DefaultName)
	c.MaxEventBytes = cmp.Or(c.MaxEventBytes, 1<<20)
	c.Tables = slices.Compact(slices.Sorted(slices.Values(c.Tables)))
	c.Columns = maps.Clone(c.Columns)
	for _, table := range c.Tables {
		if schema, name := Split(table); schema == "" || name == "" || strings.Contains(table, "\x00") || !utf8.ValidString(table) {
			return c, fmt.Errorf("the table %q must be named with its schema or database, as in public.users", table)
		}
	}
	for table := range c.Columns {
		if !slices.Contains(c.Tables, table) {
			return c, fmt.Errorf("columns are needed of %q, which is not among the tables", table)
		}
	}
	switch {
	case len(c.Tables) == 0:
		return c, errors.New("a change feed needs at least one table")
	case c.Temporary == (c.Dir != ""):
		return c, errors.New("a change feed needs either Dir, to keep its position, or Temporary")
	case c.MaxEventBytes < 0:
		return c, errors.New("MaxEventBytes is negative")
	}
	return c, nil
}

// Split takes a table's name apart. Only the second part may hold a dot.
func Split(table string) (schema, name string) {
	schema, name, _ = strings.Cut(table, ".")
	return schema, name
}
