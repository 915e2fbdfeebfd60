package cache

import (
	"context"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"testing"

	"github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

func TestBadConfigs(t *testing.T) {
	keys := func(context.Context) iter.Seq2[int, error] { return nil }
	for want, cfg := range map[string]Config[int, int]{
		"TTL is -1ns":           {TTL: -1},
		"above ten years":       {StaleIfError: math.MaxInt64},
		"MaxSize is -1":         {MaxSize: -1},
		"Jitter is NaN":         {Jitter: math.NaN()},
		"Weigh needs a MaxSize": {Weigh: func(int, int) uint32 { return 1 }},
		"Min":                   {Concurrency: limit.ConcurrencyConfig{Min: 5, Max: 2}},
		"Filter.Keys":           {Filter: &FilterConfig[int]{}},
		"Filter.FalsePositives": {Filter: &FilterConfig[int]{Keys: keys, FalsePositives: 1}},
		"Filter.Capacity is -1": {Filter: &FilterConfig[int]{Keys: keys, Capacity: -1}},
		"would take over 4 GiB": {Filter: &FilterConfig[int]{Keys: keys, Capacity: math.MaxInt32, FalsePositives: 1e-9}},
	} {
		_, err := New(cfg)
		testenv.Contains(t, fmt.Sprint(err), want)
	}

	c := testenv.Must(New(Config[int, int]{}))
	defer c.Close()
	for want, cfg := range map[string]SinkConfig{
		"keys is required": {},
		"Config.Load":      {Keys: map[string][]string{"a.b": {"{id}"}}, Refresh: true},
		"MaxLag":           {Keys: map[string][]string{"a.b": {"{id}"}}, MaxLag: -1},
	} {
		_, err := NewSink(c, cfg)
		testenv.Contains(t, fmt.Sprint(err), want)
	}
}

func TestKeyText(t *testing.T) {
	type name string
	roundTrip(t, name("a b:\xff"), "a b:\xff")
	roundTrip(t, int8(-128), "-128")
	roundTrip(t, uint64(math.MaxUint64), "18446744073709551615")
	roundTrip(t, netip.IPv6Loopback(), "::1")

	_, err := testenv.Must(newKeyText[int8]()).parse("128")
	testenv.Contains(t, fmt.Sprint(err), "out of range")
	_, err = newKeyText[struct{ a, b int }]()
	testenv.Contains(t, fmt.Sprint(err), "no text form")
	_, err = newKeyText[any]()
	testenv.Contains(t, fmt.Sprint(err), "no text form")
}

func roundTrip[K comparable](t *testing.T, key K, text string) {
	t.Helper()
	spelling := testenv.Must(newKeyText[K]())
	testenv.Equal(t, "text", testenv.Must(spelling.format(key)), text)
	testenv.Equal(t, "key", testenv.Must(spelling.parse(text)), key)
}
