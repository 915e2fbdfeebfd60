package sqlsink

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/weirflow/weir"
)

// A statement stops taking rows at these sizes. Drivers copy it more than once,
// and servers limit both its length and its arguments.
const (
	statementBytes = 512 << 10
	statementArgs  = 8192
	idsAtOnce      = 500
)

// A Statement is SQL and its arguments, each of them nil, a string, an int64, a
// uint64 or a float64.
type Statement struct {
	SQL  string
	Args []any
}

// A builder writes a statement.
type builder struct {
	numbered bool
	sql      []byte
	args     []any
	bytes    int
}

// add appends sql, in which each of args has a ?. Names that come from the user
// may contain one too, so they are added with no args.
func (b *builder) add(sql string, args ...any) *builder {
	for _, arg := range args {
		var before string
		before, sql, _ = strings.Cut(sql, "?")
		b.sql, b.args = append(b.sql, before...), append(b.args, arg)
		if b.numbered {
			b.sql = strconv.AppendInt(append(b.sql, '$'), int64(len(b.args)), 10)
		} else {
			b.sql = append(b.sql, '?')
		}
		if text, ok := arg.(string); ok {
			b.bytes += len(text)
		}
	}
	b.sql = append(b.sql, sql...)
	return b
}

// in appends a test for being one of values.
func (b *builder) in(values []string) *builder { return b.add(" IN (").list(values).add(")") }

func (b *builder) list(values []string) *builder {
	b.add("?", values[0])
	for _, value := range values[1:] {
		b.add(",?", value)
	}
	return b
}

// byIDs ends sql with a test for being one of the ledger's rows with these ids.
func (d *Dialect) byIDs(sql string, scope int64, ids []string) *builder {
	before, after, _ := strings.Cut(cmp.Or(d.ByIDs, "scope = ? AND id IN (%s)"), "%s")
	return d.build(sql+before, scope).list(ids).add(after)
}

func (b *builder) full() bool {
	return b.bytes+len(b.sql) >= statementBytes || len(b.args) >= statementArgs
}

func (b *builder) done() Statement { return Statement{SQL: string(b.sql), Args: b.args} }

func (d *Dialect) build(sql string, args ...any) *builder {
	return (&builder{numbered: d.Numbered}).add(sql, args...)
}

func (d *Dialect) statement(sql string, args ...any) Statement { return d.build(sql, args...).done() }

// Chunks splits msgs into as many as one statement should carry, each with the index of its first.
func Chunks(msgs []weir.Message) iter.Seq2[int, []weir.Message] {
	return func(yield func(int, []weir.Message) bool) {
		start, bytes := 0, 0
		for i := range msgs {
			bytes += len(msgs[i].Body)
			if bytes >= statementBytes || 4*(i+1-start) >= statementArgs || i == len(msgs)-1 {
				if !yield(start, msgs[start:i+1]) {
					return
				}
				start, bytes = i+1, 0
			}
		}
	}
}

// Pipelined is [Tx.Exec] for a server, to which send passes several statements in one round trip.
func Pipelined(statements []Statement, send func([]Statement) ([]int64, error)) (counts []int64, _ error) {
	const depth = 256
	for chunk := range slices.Chunk(statements, depth) {
		part, err := send(chunk)
		if err != nil {
			return nil, err
		}
		counts = append(counts, part...)
	}
	return counts, nil
}

// QuoteQualified quotes table or schema.table.
func QuoteQualified(name string, quote func(string) string) string {
	if schema, table, ok := strings.Cut(name, "."); ok {
		return quote(schema) + "." + quote(table)
	}
	return quote(name)
}
