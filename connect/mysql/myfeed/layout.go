package myfeed

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/weirflow/weir/change"
)

// A layout is a table's columns, as they were at some point of the log.
type layout struct {
	*table
	description []byte // the table map that it was made from
	key         []string
	columns     []column
}

type column struct {
	name    string
	logType byte
	// text turns the bytes of a string column into UTF-8. Other columns have none.
	text func(string) (string, error)
	// labels are those of an ENUM or a SET.
	labels []string
}

func (s *server) layoutOf(t *table, m *replication.TableMapEvent) (*layout, error) {
	l := &layout{table: t}
	collations, labelCollations := m.CollationMap(), m.EnumSetCollationMap()
	enums, sets := m.EnumStrValueMap(), m.SetStrValueMap()
	for i, name := range m.ColumnNameString() {
		c := column{name: name, logType: m.ColumnType[i]}
		var err error
		switch collation, isString := collations[i]; {
		case m.IsEnumColumn(i):
			c.logType = mysql.MYSQL_TYPE_ENUM
			c.labels, err = s.decodeAll(labelCollations[i], enums[i])
		case m.IsSetColumn(i):
			c.logType = mysql.MYSQL_TYPE_SET
			c.labels, err = s.decodeAll(labelCollations[i], sets[i])
		case c.logType == mysql.MYSQL_TYPE_STRING && collation == binaryCollation:
			c.text = fixedBinary(t.types[name], int(m.ColumnMeta[i]&0xff))
		case collation == binaryCollation, c.logType == mysql.MYSQL_TYPE_GEOMETRY, c.logType == mysql.MYSQL_TYPE_VECTOR:
			c.text = fixedBinary("", 0)
		case isString:
			c.text, err = s.decoder(collation)
		}
		if err != nil {
			return nil, err
		}
		l.columns = append(l.columns, c)
	}
	for _, i := range m.PrimaryKey {
		l.key = append(l.key, l.columns[i].name)
	}
	return l, nil
}

// fixedBinary writes bytes whose trailing zeros the binlog has cut off. Only the
// catalog tells MariaDB's UUID and addresses from BINARY.
func fixedBinary(sqlType string, size int) func(string) (string, error) {
	return func(raw string) (string, error) {
		b := append([]byte(raw), make([]byte, max(size-len(raw), 0))...)
		if address, ok := netip.AddrFromSlice(b); ok && strings.HasPrefix(sqlType, "inet") {
			return address.String(), nil
		} else if sqlType == "uuid" && len(b) == 16 {
			return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]), nil
		}
		return hex.EncodeToString(b), nil
	}
}

// json converts a value of any type that the library decodes to.
func (c *column) json(value any) (jsontext.Value, error) {
	switch v := value.(type) {
	case string:
		return c.fromString(v)
	case []byte:
		return c.fromString(string(v))
	case float32:
		return jsontext.AppendFloat(nil, float64(v), 32), nil
	case float64:
		return jsontext.AppendFloat(nil, v, 64), nil
	case int64:
		return c.fromInt64(v), nil
	default: // The other sizes of integer, and the unsigned.
		return fmt.Append(nil, v), nil
	}
}

func (c *column) fromInt64(n int64) jsontext.Value {
	switch c.logType {
	case mysql.MYSQL_TYPE_BIT:
		return strconv.AppendUint(nil, uint64(n), 10)
	case mysql.MYSQL_TYPE_ENUM, mysql.MYSQL_TYPE_SET:
		var chosen []string
		for i, label := range c.labels {
			if c.logType == mysql.MYSQL_TYPE_ENUM && n == int64(i+1) || c.logType == mysql.MYSQL_TYPE_SET && n>>i&1 == 1 {
				chosen = append(chosen, label)
			}
		}
		return change.String(strings.Join(chosen, ","))
	default:
		return strconv.AppendInt(nil, n, 10)
	}
}

func (c *column) fromString(s string) (_ jsontext.Value, err error) {
	switch c.logType {
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		return jsontext.Value(s), nil
	case mysql.MYSQL_TYPE_TIMESTAMP, mysql.MYSQL_TYPE_TIMESTAMP2:
		s = isoTime(s) + "Z"
	case mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_DATETIME2, mysql.MYSQL_TYPE_TIME2:
		s = isoTime(s)
	}
	if c.text != nil {
		s, err = c.text(s)
	}
	return change.String(s), err
}

func isoTime(s string) string {
	if strings.Contains(s, ".") {
		s = strings.TrimSuffix(strings.TrimRight(s, "0"), ".")
	}
	return strings.Replace(s, " ", "T", 1)
}
