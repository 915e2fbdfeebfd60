package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/weirflow/weir/queue"
)

// followed returns the tables of a stream's change feeds, and whether it has another
// source, which may carry the changes to more.
func (s Stream) followed() (tables []string, others bool) {
	for _, source := range s.Sources {
		tables = append(tables, source.Changes.Tables...)
		others = others || source.Type != FromPostgres && source.Type != FromMySQL
	}
	slices.Sort(tables)
	return tables, others
}

// invalidation refuses the settings under which a key would stay stale with nothing to show it.
func (c *checker) invalidation(s Sink, text sinkFields, stream Stream) {
	if tables, others := stream.followed(); len(tables) > 0 && !others {
		for _, table := range slices.Sorted(maps.Keys(text.Keys)) {
			if !slices.Contains(tables, table) {
				c.fail(text.Type, "keys: no source of the stream follows %s, only %s", table, strings.Join(tables, ", "))
			}
		}
	}
	if stream.Buffer.Overflow != queue.Block {
		c.fail(text.Type, "a change that is dropped leaves its keys stale, so the stream of a %s sink needs the overflow block", Redis)
	}
	if s.Delivery.AtMostOnce {
		c.fail(text.AtMostOnce, "at_most_once: a change that is lost leaves its keys stale, and one that is repeated does no harm")
	}
}
