package rabbitmq

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A field is a value of an AMQP table as text, with the name of its type. Arrays
// and tables are JSON, in which each element is a field.
type field struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func fieldOf(value any) field {
	switch v := value.(type) {
	case nil:
		return field{Type: "void"}
	case []byte:
		return field{"bytes", base64.StdEncoding.EncodeToString(v)}
	case time.Time:
		return field{"timestamp", strconv.FormatInt(v.Unix(), 10)}
	case amqp.Decimal:
		return field{"decimal", fmt.Sprintf("%de-%d", v.Value, v.Scale)}
	case []any:
		fields := make([]field, len(v))
		for i, element := range v {
			fields[i] = fieldOf(element)
		}
		return nested("array", fields)
	case amqp.Table:
		fields := make(map[string]field, len(v))
		for name, element := range v {
			fields[name] = fieldOf(element)
		}
		return nested("table", fields)
	default: // A string, a bool or a number.
		return field{fmt.Sprintf("%T", v), fmt.Sprint(v)}
	}
}

func nested[T []field | map[string]field](kind string, fields T) field {
	text, _ := json.Marshal(fields) // Strings always can be.
	return field{kind, string(text)}
}

// value reverses fieldOf.
func (f field) value() (any, error) {
	switch f.Type {
	case "void":
		return nil, nil
	case "string":
		return f.Text, nil
	case "bytes":
		return base64.StdEncoding.DecodeString(f.Text)
	case "timestamp":
		return parseTimestamp(f.Text)
	case "decimal":
		var d amqp.Decimal
		_, err := fmt.Sscanf(f.Text, "%de-%d", &d.Value, &d.Scale)
		return d, err
	case "bool":
		return strconv.ParseBool(f.Text)
	case "int8":
		return parseNumber[int8](f.Text)
	case "int16":
		return parseNumber[int16](f.Text)
	case "int32":
		return parseNumber[int32](f.Text)
	case "int64":
		return parseNumber[int64](f.Text)
	case "uint8":
		return parseNumber[uint8](f.Text)
	case "uint16":
		return parseNumber[uint16](f.Text)
	case "uint32":
		return parseNumber[uint32](f.Text)
	case "float32":
		return parseNumber[float32](f.Text)
	case "float64":
		return parseNumber[float64](f.Text)
	case "array":
		return parseArray(f.Text)
	case "table":
		return parseTable(f.Text)
	}
	return nil, fmt.Errorf("%.40q is not a type of AMQP", f.Type)
}

// parseNumber takes only what fieldOf gives: the broker drops a connection that
// sends it an infinity.
func parseNumber[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | float32 | float64](text string) (n T, err error) {
	err = json.Unmarshal([]byte(text), &n)
	return n, err
}

func parseTimestamp(text string) (time.Time, error) {
	seconds, err := parseNumber[int64](text)
	return time.Unix(seconds, 0), err
}

func parseArray(text string) ([]any, error) {
	var fields []field
	err := json.Unmarshal([]byte(text), &fields)
	array := make([]any, len(fields))
	for i := 0; i < len(fields) && err == nil; i++ {
		array[i], err = fields[i].value()
	}
	return array, err
}

func parseTable(text string) (table amqp.Table, err error) {
	var fields map[string]field
	if err := json.Unmarshal([]byte(text), &fields); err != nil {
		return nil, err
	}
	table = make(amqp.Table, len(fields))
	for name, f := range fields {
		if err := checkName("field", name); err != nil {
			return nil, err
		}
		if table[name], err = f.value(); err != nil {
			return nil, err
		}
	}
	return table, nil
}
