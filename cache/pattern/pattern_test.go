package pattern_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache/pattern"
	"github.com/weirflow/weir/change"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

func truncated(text string) *regexp.Regexp {
	stale := Must(pattern.ParseTables(map[string][]string{"s.t": {text}})).Stale([]weir.Message{Change("s.t", change.Truncate, "", "")})
	return stale.Matcher()
}

func TestMatches(t *testing.T) {
	for text, keys := range map[string]map[string]bool{
		"user:{id}":       {"user:7": true, "user:": true, "user:a\n\xff": true, "user:urn:7": true, "xuser:7": false, "user": false},
		"u:{id:nocolon}":  {"u:7": true, "u:7:orders": false},
		"a.*[{x}]":        {"a.*[7]": true, "abc[7]": false, "a.*[7]\n": false},
		"cart:{{{id}}}:n": {"cart:{7}:n": true, "cart:7:n": false},
		"{shop}:{id}":     {"3:7": true, "7": false},
		"count":           {"count": true, "counts": false},
	} {
		for key, want := range keys {
			Equal(t, fmt.Sprintf("%s matches %q", text, key), truncated(text).MatchString(key), want)
		}
	}
}

func TestAColumnThatNeverExistedMatchesNothing(t *testing.T) {
	reset := change.Event{Table: "s.t", Op: change.Reset, Types: change.Types{"id": change.Number, "di": change.Absent}}
	stale := Must(pattern.ParseTables(map[string][]string{"s.t": {"user:{di}", "u:{id}"}})).Stale([]weir.Message{{Body: reset.AppendTo(nil)}})
	for key, want := range map[string]bool{"user:7": false, "user:": false, "user:\xff": false, "u:7": true} {
		Equal(t, key, stale.Matcher().MatchString(key), want)
	}
}

func TestBadPatterns(t *testing.T) {
	for text, want := range map[string]string{
		"": "must be text", "\xff": "must be text", "user:{id": "{ without its pair", "user:id}": "} without its pair",
		"user:{}": "column's name", "user:{ id }": "column's name", "user:{:nocolon}": "column's name",
	} {
		_, err := pattern.ParseTables(map[string][]string{"public.users": {text}})
		Contains(t, fmt.Sprint(err), "public.users", want)
	}
	_, err := pattern.ParseTables(map[string][]string{"users": {"user:{id}"}})
	Contains(t, fmt.Sprint(err), "needs its schema")
	_, err = pattern.ParseTables(map[string][]string{"public.users": nil})
	Contains(t, fmt.Sprint(err), "no key pattern")
}

// FuzzParse checks that a pattern matches the keys that it gives.
func FuzzParse(f *testing.F) {
	f.Add("cart:{{{id}}}:{a}:{b:nocolon}", "7")
	f.Fuzz(func(t *testing.T, text, value string) {
		p, err := pattern.Parse(text)
		if err != nil || !utf8.ValidString(value) {
			return
		}
		if key := strings.Join(p.Literals(), strings.ReplaceAll(value, ":", "")); !truncated(text).MatchString(key) {
			t.Errorf("%q does not match %q", text, key)
		}
	})
}

func TestStale(t *testing.T) {
	tables := Must(pattern.ParseTables(map[string][]string{"s.t": {"o:{shop}:{id}", "n:{name}", "count"}}))
	Equal(t, "columns", tables.Columns(), map[string][]string{"s.t": {"id", "name", "shop"}})
	composite, named, constant := tables["s.t"][0], tables["s.t"][1], tables["s.t"][2]

	stale := tables.Stale([]weir.Message{
		Change("s.t", change.Insert, "", `{"id":18446744073709551615,"shop":"{id}*","name":null}`),
		Change("s.t", change.Update, `{"id":1,"shop":2}`, `{"id":1,"shop":3,"name":"a"}`),
		Change("s.other", change.Truncate, "", ""),
	})
	Equal(t, "keys", stale.Keys[composite], []string{"o:{id}*:18446744073709551615", "o:2:1", "o:3:1"})
	Equal(t, "keys", stale.Keys[constant], []string{"count"})
	Equal(t, "all", stale.All, map[*pattern.Pattern]bool{named: true})
	Equal(t, "incomplete and ignored", []int{stale.Incomplete, stale.Ignored}, []int{1, 1})
	Equal(t, "rejected", stale.Rejected, nil)
}
