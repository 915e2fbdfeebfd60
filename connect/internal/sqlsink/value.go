package sqlsink

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/weirflow/weir/internal/jsonpath"
)

var (
	errNotInteger = errors.New("the value is not a whole number in the column's range")
	errHalfAPair  = errors.New("the string has half of a surrogate pair, which is not text")
	errTooLong    = errors.New("the number has more than the 15 whole digits that SQLite keeps of a decimal")
	errHuge       = errors.New("the value has an integer of over 64 bits, which the column would round")
	errNoChoice   = errors.New("the value is not one of the column's")

	positionSyntax    = regexp.MustCompile(`^\s*\+?\d+\s*$`)
	integerSyntax     = regexp.MustCompile(`^-?\d+$`)
	longDecimalSyntax = regexp.MustCompile(`^-?[1-9]\d{15,}\.\d+$`)
	// The bounds keep exact arithmetic cheap.
	numberSyntax = regexp.MustCompile(`^-?\d{1,40}(\.\d{1,40})?([eE][-+]?\d{1,2})?$`)
)

// argument converts a JSON value for a column. It refuses what a database would
// change without a word, and leaves the rest for the database to judge.
func (d *Dialect) argument(v gjson.Result, column *Column, epoch time.Duration) (any, error) {
	switch kind := column.Kind; {
	case v.Type == gjson.Null:
		return nil, nil
	case epoch != 0, kind == Time && isEpoch(v):
		at, err := epochTime(text(v), epoch)
		return d.timeArgument(at, kind), err
	case kind == NumericJSON && integerSyntax.MatchString(v.Raw):
		return number(v, Numeric)
	case column.Rounds && hasHugeInteger(v.Raw):
		return nil, errHuge
	case kind == JSON, kind == NumericJSON:
		return v.Raw, nil
	case jsonpath.HalfAPair(v):
		return nil, errHalfAPair
	case kind == Choice && positionSyntax.MatchString(text(v)) && !strings.Contains(column.Type, "'"+text(v)+"'"):
		return nil, errNoChoice
	case kind == Bytea:
		return `\x` + hex.EncodeToString([]byte(text(v))), nil
	case kind == Array && v.IsArray():
		array, err := d.appendArray(nil, v, &Column{Kind: column.Element, DropsZone: column.DropsZone})
		return string(array), err
	case kind == Time:
		// A column with no zone would drop the offset, or refuse it.
		if at, ok := zonedTime(v.Str); ok {
			return d.formatTime(at), nil
		}
		if column.DropsZone && !zonelessSyntax.MatchString(v.Str) {
			return nil, errZone
		}
		return text(v), nil
	case kind == Text, kind == Other, kind == Array, kind == Choice:
		return text(v), nil
	default:
		return number(v, kind)
	}
}

func number(v gjson.Result, kind Kind) (any, error) {
	if v.IsBool() {
		return v.Int(), nil
	}
	digits := text(v)
	if kind == Number || kind == Untyped && v.Type != gjson.Number {
		return digits, nil
	}
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return n, nil
	}
	if kind == Integer || kind == Unsigned {
		switch n, ok := exact(digits); {
		case ok && n.IsInt() && n.Num().IsInt64():
			return n.Num().Int64(), nil
		case ok && n.IsInt() && n.Num().IsUint64() && kind == Unsigned:
			return n.Num().Uint64(), nil
		}
		return nil, errNotInteger
	}
	switch huge := integerSyntax.MatchString(digits); {
	case huge && kind == Numeric:
		return nil, errNotInteger
	case kind == Numeric && longDecimalSyntax.MatchString(digits):
		return nil, errTooLong
	case huge, v.Type != gjson.Number, math.IsInf(v.Num, 0):
		return digits, nil
	default:
		return v.Num, nil
	}
}

func hasHugeInteger(json string) bool {
	tokens := jsontext.NewDecoder(strings.NewReader(json), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		token, err := tokens.ReadToken()
		if err != nil {
			return false
		}
		if token.Kind() == '0' && !strings.ContainsAny(token.String(), ".eE") {
			if _, err := number(gjson.Parse(token.String()), Unsigned); err != nil {
				return true
			}
		}
	}
}

// text returns a string's value, and anything else as it was written.
func text(v gjson.Result) string {
	if v.Type == gjson.String {
		return v.Str
	}
	return v.Raw
}

func exact(digits string) (*big.Rat, bool) {
	if !numberSyntax.MatchString(digits) {
		return nil, false
	}
	return new(big.Rat).SetString(digits)
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// appendArray writes a JSON array as PostgreSQL spells one.
func (d *Dialect) appendArray(b []byte, array gjson.Result, of *Column) (_ []byte, err error) {
	b = append(b, '{')
	for i, element := range array.Array() {
		if i > 0 {
			b = append(b, ',')
		}
		switch {
		case element.Type == gjson.Null:
			b = append(b, "NULL"...)
		case element.IsArray() && of.Kind != JSON:
			b, err = d.appendArray(b, element, of)
		default:
			var value any
			value, err = d.argument(element, of, 0)
			b = append(append(append(b, '"'), arrayEscaper.Replace(fmt.Sprint(value))...), '"')
		}
		if err != nil {
			return nil, err
		}
	}
	return append(b, '}'), nil
}
