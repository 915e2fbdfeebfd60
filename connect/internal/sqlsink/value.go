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

	"github.com/tidwall/gjson"
)

var (
	errNotInteger = errors.New("the value is not a whole number in the column's range")
	errNotTime    = errors.New("the value is not a time in the years 1 to 9999")

	integerSyntax = regexp.MustCompile(`^-?\d+$`)
	// The bounds keep exact arithmetic cheap.
	numberSyntax = regexp.MustCompile(`^-?\d{1,40}(\.\d{1,40})?([eE][-+]?\d{1,2})?$`)
)

// argument converts a JSON value for a column. It refuses what a database would
// change without a word, and leaves the rest for the database to judge.
func (d *Dialect) argument(v gjson.Result, kind Kind, epoch time.Duration) (any, error) {
	switch {
	case v.Type == gjson.Null:
		return nil, nil
	case epoch != 0, kind == Time && v.Type == gjson.Number:
		at, err := epochTime(text(v), epoch)
		return d.timeArgument(at, kind), err
	case kind == NumericJSON && integerSyntax.MatchString(v.Raw):
		return number(v, Numeric)
	case kind == JSON, kind == NumericJSON:
		return v.Raw, nil
	case kind == Bytea:
		return `\x` + hex.EncodeToString([]byte(text(v))), nil
	case kind == Array && v.IsArray():
		return string(appendArray(nil, v)), nil
	case kind == Time:
		// A column with no zone would drop the offset, or refuse it.
		if at, err := time.Parse(time.RFC3339, v.Str); err == nil {
			return d.formatTime(at), nil
		}
		return text(v), nil
	case kind == Text, kind == Other, kind == Array:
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
	case huge, v.Type != gjson.Number, math.IsInf(v.Num, 0):
		return digits, nil
	default:
		return v.Num, nil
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

// epochTime reads a count of units since 1970. With no unit, it takes the one
// that puts the time before the year 5138.
func epochTime(digits string, unit time.Duration) (time.Time, error) {
	count, ok := exact(digits)
	if !ok {
		return time.Time{}, errNotTime
	}
	if unit == 0 {
		size, _ := count.Float64()
		for unit = time.Second; unit > 1 && math.Abs(size)*unit.Seconds() >= 1e11; {
			unit /= 1000
		}
	}
	nanos := new(big.Int).Mul(count.Num(), big.NewInt(int64(unit)))
	seconds, nanos := new(big.Int).DivMod(nanos.Div(nanos, count.Denom()), big.NewInt(1e9), new(big.Int))
	const year1, year10000 = -62135596800, 253402300800
	if !seconds.IsInt64() || seconds.Int64() < year1 || seconds.Int64() >= year10000 {
		return time.Time{}, errNotTime
	}
	return time.Unix(seconds.Int64(), nanos.Int64()), nil
}

func (d *Dialect) timeArgument(at time.Time, kind Kind) any {
	switch kind {
	case Integer, Unsigned, Number:
		return at.UnixMilli()
	case JSON, NumericJSON:
		return fmt.Sprintf("%q", at.UTC().Format(time.RFC3339Nano))
	default:
		return d.formatTime(at)
	}
}

// formatTime returns a time as the database reads it.
func (d *Dialect) formatTime(at time.Time) string {
	if at.Nanosecond()%1e6 != 0 {
		return at.UTC().Format(d.FineTimeLayout)
	}
	return at.UTC().Format(d.TimeLayout)
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// appendArray writes a JSON array as PostgreSQL spells one.
func appendArray(b []byte, array gjson.Result) []byte {
	b = append(b, '{')
	for i, element := range array.Array() {
		if i > 0 {
			b = append(b, ',')
		}
		switch {
		case element.Type == gjson.Null:
			b = append(b, "NULL"...)
		case element.IsArray():
			b = appendArray(b, element)
		default:
			b = append(append(append(b, '"'), arrayEscaper.Replace(text(element))...), '"')
		}
	}
	return append(b, '}')
}
