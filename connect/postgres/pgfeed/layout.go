package pgfeed

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
)

// A layout is a table's columns, as they were at some point of the log.
type layout struct {
	table   string
	key     []string
	columns []column
}

type column struct {
	name   string
	hasOld bool
	value  func(text []byte) jsontext.Value
}

// layoutOf returns nil for a table that is not followed.
func (r *reader) layoutOf(msg *pglogrepl.RelationMessage) *layout {
	l := &layout{table: msg.Namespace + "." + msg.RelationName}
	if !slices.Contains(r.Tables, l.table) {
		return nil
	}
	t := r.catalog.tables[l.table]
	for _, c := range msg.Columns {
		const identityFlag = 1
		inIdentity := c.Flags&identityFlag != 0
		if inIdentity && msg.ReplicaIdentity == 'd' {
			l.key = append(l.key, c.Name)
		}
		// A partition with a narrower identity than its table's sends nulls for the rest.
		l.columns = append(l.columns, column{c.Name, inIdentity && (len(t) < 2 || t.hasOld(c.Name)), valueOf(c.DataType, r.types[c.DataType])})
	}
	if msg.ReplicaIdentity != 'd' && t != nil {
		l.key = t[0].Key
	}
	return l
}

func (l *layout) row(tuple *pglogrepl.TupleData, old bool) change.Row {
	if tuple == nil {
		return nil
	}
	row := make(change.Row, 0, len(l.columns))
	for i, cell := range tuple.Columns {
		switch c := &l.columns[i]; {
		case old && (!c.hasOld || cell.DataType == pglogrepl.TupleDataTypeToast):
		case cell.DataType == pglogrepl.TupleDataTypeToast:
			row = append(row, change.Column{Name: c.name})
		case cell.DataType == pglogrepl.TupleDataTypeNull:
			row = append(row, change.Column{Name: c.name, Value: feed.Null})
		default:
			row = append(row, change.Column{Name: c.name, Value: c.value(cell.Data)})
		}
	}
	return row
}

// converters has the types whose JSON is not just their text in a string.
var converters = []struct {
	oid   uint32
	name  string
	value func([]byte) jsontext.Value
}{
	{pgtype.Int2OID, "int2", number},
	{pgtype.Int4OID, "int4", number},
	{pgtype.Int8OID, "int8", number},
	{pgtype.OIDOID, "oid", number},
	{pgtype.Float4OID, "float4", number},
	{pgtype.Float8OID, "float8", number},
	{pgtype.NumericOID, "numeric", number},
	{pgtype.TimestampOID, "timestamp", timestamp},
	{pgtype.TimestamptzOID, "timestamptz", timestamp},
	{pgtype.BoolOID, "bool", func(text []byte) jsontext.Value { return strconv.AppendBool(nil, string(text) == "t") }},
	{pgtype.ByteaOID, "bytea", func(text []byte) jsontext.Value { return change.String(bytes.TrimPrefix(text, []byte(`\x`))) }},
	{pgtype.BPCharOID, "bpchar", func(text []byte) jsontext.Value { return change.String(bytes.TrimRight(text, " ")) }},
}

// valueOf returns the converter of a type, or of the domain over base.
func valueOf(oid uint32, base string) func([]byte) jsontext.Value {
	for _, c := range converters {
		if c.oid == oid || c.name == base {
			return c.value
		}
	}
	return change.String[[]byte]
}

func number(text []byte) jsontext.Value {
	if text[len(text)-1] > '9' { // NaN or Infinity.
		return change.String(text)
	}
	return text
}

func timestamp(text []byte) jsontext.Value {
	if bytes.HasSuffix(text, []byte(" BC")) {
		return change.String(text)
	}
	text, utc := bytes.CutSuffix(bytes.Replace(text, []byte(" "), []byte("T"), 1), []byte("+00"))
	if utc {
		text = append(text, 'Z')
	}
	return change.String(text)
}
