package config

import (
	"encoding"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/weirflow/weir/internal/jsonpath"
)

// A scalar is a value as it was typed, so that 0123 stays 0123, and its line.
type scalar struct {
	text string
	line int // zero if the key is absent
}

func (s *scalar) UnmarshalYAML(node ast.Node) error {
	s.line = node.GetToken().Position.Line
	switch node := node.(type) {
	case *ast.AnchorNode:
		return s.UnmarshalYAML(node.Value)
	case *ast.TagNode:
		return s.UnmarshalYAML(node.Value)
	case *ast.LiteralNode:
		s.text = node.Value.Value
	case ast.ScalarNode:
		s.text = node.GetToken().Value
	default:
		var isAddress bool
		if s.text, isAddress = splitAddress(node); !isAddress {
			return fmt.Errorf("line %d: expected a single value", s.line)
		}
	}
	return nil
}

// splitAddress mends host:port, which in a list within braces the library takes for a key and its value.
func splitAddress(node ast.Node) (address string, ok bool) {
	pair, ok := node.(*ast.MappingNode)
	if !ok || len(pair.Values) != 1 || pair.Start.Type == token.MappingStartType {
		return "", false
	}
	host, colon, port := pair.Values[0].Key.GetToken(), pair.Values[0].Start, pair.Values[0].Value.GetToken()
	return host.Value + ":" + port.Value, port.Type == token.IntegerType && port.Position.Offset == colon.Position.Offset+1
}

// A checker turns scalars into values, and gathers what is wrong with them.
type checker struct {
	problems []error
	paths    map[string]SinkType // of the sink that has each
	topics   map[string]string   // the stream that each is the buffer of
}

func (c *checker) fail(at scalar, format string, args ...any) {
	if at.line > 0 {
		format = fmt.Sprintf("line %d: %s", at.line, format)
	}
	c.problems = append(c.problems, fmt.Errorf(format, args...))
}

var reference = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)

// set parses s into target, if s is present. The environment is read after the
// file is parsed, so whatever it holds stays one value.
func set[T any](c *checker, target *T, key string, s scalar, parse func(string) (T, error)) {
	if s.line == 0 {
		return
	}
	complete := true
	text := reference.ReplaceAllStringFunc(s.text, func(match string) string {
		name := match[2 : len(match)-1]
		value, ok := os.LookupEnv(name)
		if !ok {
			c.fail(s, "%s: the environment variable %s is not set", key, name)
			complete = false
		}
		return value
	})
	if !complete {
		return
	}
	if text == "" {
		c.fail(s, "%s is empty", key)
	} else if value, err := parse(text); err != nil {
		c.fail(s, "%s: %v", key, err)
	} else {
		*target = value
	}
}

func asText(text string) (string, error) { return text, nil }

func asSize(least int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		size, err := humanize.ParseBytes(text)
		if err != nil || size > math.MaxInt64/2 {
			return 0, fmt.Errorf("%q is not a size, such as 512MiB or 10GiB", text)
		}
		if int64(size) < least {
			return 0, fmt.Errorf("%s is less than the least, %s", text, humanize.IBytes(uint64(least)))
		}
		return int64(size), nil
	}
}

// asDuration gives the least time for zero, which would otherwise mean the default.
func asDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a length of time, such as 90s, 15m or 48h", text)
	}
	return max(d, time.Nanosecond), nil
}

func asPath(text string) (string, error) {
	_, err := jsonpath.Parse(text)
	return text, err
}

func asCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number above zero", text)
	}
	return n, nil
}

func asRate(text string) (float64, error) {
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || !(rate > 0) || math.IsInf(rate, 0) {
		return 0, fmt.Errorf("%q is not a number above zero", text)
	}
	return rate, nil
}

// asLinkRate reads bits a second, as links are sold, and returns bytes a second.
func asLinkRate(text string) (float64, error) {
	if text == "unlimited" {
		return math.Inf(1), nil
	}
	bits, unit, err := humanize.ParseSI(text)
	if err != nil || !slices.Contains([]string{"bit", "bit/s", "bps"}, unit) || bits < 8000 {
		return 0, fmt.Errorf("%q is not unlimited, or a rate of 8kbit or more, such as 50Mbit", text)
	}
	return bits / 8, nil
}

var asBool = asOneOf(map[string]bool{"true": true, "false": false})

func asOneOf[T any](choices map[string]T) func(string) (T, error) {
	return func(text string) (T, error) {
		value, ok := choices[text]
		if !ok {
			return value, fmt.Errorf("%q is not one of %s", text, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
		}
		return value, nil
	}
}

func asNamed[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](text string) (value T, err error) {
	err = P(&value).UnmarshalText([]byte(text))
	return value, err
}

func asTimeout(text string) (time.Duration, error) {
	d, err := asDuration(text)
	if err == nil && d < time.Millisecond {
		err = fmt.Errorf("%s leaves no time for a write", text)
	}
	return d, err
}
