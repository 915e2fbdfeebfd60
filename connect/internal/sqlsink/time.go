package sqlsink

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var (
	errNotTime = errors.New("the value is not a time in the years 1 to 9999")
	errNoUnit  = errors.New("the number is not clearly a time from 1970: in columns, give its unit with $epoch_s, _ms, _us or _ns")
	errZone    = errors.New("the column would ignore the time's zone: give it as an offset, as in 2026-01-02T15:04:05+01:00")

	// After its clock, if it has one, this names no zone but UTC.
	zonelessSyntax = regexp.MustCompile(`(?i)^[^:]*(:[\d:.]+(\s|[AP]M|Etc/|UTC|GMT|Z|[+-]00(:?00)?|\d{4})*)?$`)
	dateSyntax     = regexp.MustCompile(`^(19|20)\d\d[01]\d[0-3]\d$`)
	// A present time in each unit. A date in digits has 8, 12 or 14.
	epochSyntax = regexp.MustCompile(`^\d{10}(\d{3}){0,3}(\.\d+)?$`)
)

// zonedLayouts are the ways in which programs write a time with an offset.
var zonedLayouts = func() (layouts []string) {
	for _, clock := range []string{"T15:04:05", " 15:04:05", " 15:04:05 ", "T15:04", " 15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			layouts = append(layouts, time.DateOnly+clock+zone)
		}
	}
	return append(layouts, time.RFC1123Z)
}()

func isEpoch(v gjson.Result) bool {
	return v.Type == gjson.Number || !strings.Contains(v.Str, "-") && epochSyntax.MatchString(v.Str)
}

func zonedTime(text string) (time.Time, bool) {
	if len(text) > len(time.DateOnly) && strings.ContainsAny(text[len(time.DateOnly):], "Z+-") {
		for _, layout := range zonedLayouts {
			if at, err := time.Parse(layout, text); err == nil {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

// epochTime reads a count of units since 1970. With no unit, it goes by the size.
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
		// After 2286, it is more likely an early time in a smaller unit.
		if math.Abs(size)*unit.Seconds() >= 1e10 || dateSyntax.MatchString(digits) {
			return time.Time{}, errNoUnit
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
