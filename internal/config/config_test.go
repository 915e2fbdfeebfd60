package config_test

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

func load(t *testing.T, text string) (config.Config, error) {
	return config.Load(WriteFile(t, t.TempDir(), "weir.yaml", text))
}

func TestLoad(t *testing.T) {
	const text = `
listen: 0.0.0.0:80
memory: 1048576
token: ${SECRET}
streams:
  bare:
  "404": {}
  orders:
    buffer: &buffer {max_size: 1.5 GiB, overflow: drop_oldest, retain: 0s}
    sinks:
      db: {type: sqlite, path: "${DIR}/a.db", table: 0123}
      out:
        type: stdout
  copy:
    buffer: *buffer
`
	t.Setenv("SECRET", "a: b # ${c}\n")
	t.Setenv("DIR", "x")
	buffer := journal.Config{MaxBytes: 3 << 29, Overflow: queue.DropOldest, Retain: time.Nanosecond}
	eagerly := limit.Backoff{Max: time.Second}
	want := config.Config{Listen: "0.0.0.0:80", Data: "./weir-data", Memory: 1 << 20, Token: "a: b # ${c}", OTLP: config.OTLP{Stream: "otlp"}, Streams: map[string]config.Stream{
		"bare": {Sinks: map[string]config.Sink{}},
		"404":  {Sinks: map[string]config.Sink{}},
		"copy": {Buffer: buffer, Sinks: map[string]config.Sink{}},
		"orders": {Buffer: buffer, Sinks: map[string]config.Sink{
			"db":  {Type: config.SQLite, Path: Must(filepath.Abs("x/a.db")), SQL: sqltable.Config{Table: "0123"}, Delivery: deliver.Config{Backoff: eagerly}},
			"out": {Type: config.Stdout, Delivery: deliver.Config{Backoff: eagerly, Timeout: math.MaxInt64 / 2}},
		}},
	}}
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	for name, saved := range map[string]string{
		"clean": text, "CRLF and a BOM": "\uFEFF" + windows,
		"UTF-16": Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
	} {
		Equal(t, name, Must(load(t, saved)), want)
	}
}

func TestSinkSettings(t *testing.T) {
	t.Setenv("KEY", "secret")
	stream := Must(load(t, `
streams:
  s:
    key: customer.id
    id: event_id
    sinks:
      api: {type: http, url: u, headers: {X-Key: "k ${KEY}"}, format: object, gzip: true, busy: [], reject: [400, 409], rate: 0.5, hold_keys: true}
      db: {type: postgres, url: u, columns: {at: $epoch_ms(ts)}, upsert: true, order: none, batch: 7, max_attempts: 3, delay: 1m}`)).Streams["s"]
	Equal(t, "stream", stream, config.Stream{Key: "customer.id", ID: "event_id", Sinks: map[string]config.Sink{
		"api": {
			Type: config.HTTP, URL: "u",
			HTTP:     webhook.Config{Headers: map[string]string{"X-Key": "k secret"}, Format: webhook.Object, Gzip: true, Busy: []int{}, Reject: []int{400, 409}},
			Delivery: deliver.Config{Order: deliver.ByKey, Batch: weir.Size{Count: 1}, Rate: 0.5, HoldKeys: true},
		},
		"db": {
			Type: config.Postgres, URL: "u", SQL: sqltable.Config{Columns: map[string]string{"at": "$epoch_ms(ts)"}, Upsert: true},
			Delivery: deliver.Config{Order: deliver.AnyOrder, Batch: weir.Size{Count: 7}, Concurrency: 3, MaxAttempts: 3, Delay: time.Minute},
		},
	}})
}

func TestAnEmptyFileIsTheDefaults(t *testing.T) {
	t.Setenv("WEIR_TOKEN", "from the environment")
	for _, text := range []string{"", "# nothing\n", "---\n", "streams:\n"} {
		cfg := Must(load(t, text))
		Equal(t, text, [...]string{cfg.Listen, cfg.Data, cfg.Token}, [...]string{"127.0.0.1:7470", "./weir-data", "from the environment"})
	}
}

func TestErrorsNameTheLineAndKeepSecrets(t *testing.T) {
	t.Setenv("EMPTY", "")
	t.Setenv("WEIR_TOKEN", "")
	const sink = "streams:\n  s:\n    sinks:\n      k: "
	for text, want := range map[string]string{
		"lsten: x":                            `line 2: unknown field "lsten"`,
		"memory: lots":                        `line 2: memory: "lots" is not a size`,
		"memory: 32":                          "line 2: memory: 32 is less than the least, 1.0 MiB",
		"data: ${NO_SUCH}":                    "line 2: data: the environment variable NO_SUCH is not set",
		"data: ${EMPTY}":                      "line 2: data is empty",
		"data: [a]":                           "line 2: expected a single value",
		"token: again":                        "line 2: mapping key \"token\" already defined",
		"streams: {Logs: {}}":                 `the stream name "Logs"`,
		"streams: {s: {buffer: {retain: 5}}}": `line 2: retain: "5" is not a length of time`,
		"streams: {s: {buffer: {overflow: drop}}}":                       `line 2: overflow: unknown overflow policy "drop"`,
		"streams:\n  s:\n    buffer:\n      size: 1":                     `line 5: unknown field "size"`,
		sink + "{type: carrier_pigeon}":                                  `line 5: type: "carrier_pigeon" is not one of file, http`,
		sink + "{path: x}":                                               "line 5: the sink k needs a type",
		sink + "{type: file}":                                            "line 5: the sink k needs a path",
		sink + "{type: file, path: x, table: t}":                         "line 5: a file sink has no table",
		sink + "{type: http}":                                            "line 5: the sink k needs a url",
		sink + "{type: http, url: u, colums: {}}":                        `line 5: unknown field "colums"`,
		sink + "{type: http, url: u, batch: 0}":                          `line 5: batch: "0" is not a whole number`,
		sink + "{type: http, url: u, order: key}":                        "line 5: order: the stream has no key",
		sink + "{type: http, url: u, hold_keys: true}":                   "line 5: hold_keys needs the order key",
		sink + "{type: http, url: u, tls: {ca: /no/such}}":               "line 5: ca: open /no/such",
		"streams: {s: {key: a..b}}":                                      "line 2: key:",
		"---\nlisten: x":                                                 "more than one YAML document",
		sink + "{type: file, path: x}\n      l: {type: sqlite, path: x}": "also the path of a file sink",
	} {
		_, err := load(t, "token: hunter2\n"+text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestListeningBeyondLoopbackNeedsAToken(t *testing.T) {
	for address, safe := range map[string]bool{
		"127.0.0.1:1": true, "localhost:1": true, "[::1]:1": true, ":1": false, "0.0.0.0:1": false, "[::]:1": false, "example.com:1": false,
	} {
		Equal(t, address, config.Config{Listen: address}.CheckListen() == nil, safe)
		Equal(t, address+" with a token", config.Config{Listen: address, Token: "t"}.CheckListen(), nil)
	}
	Contains(t, config.Config{Listen: "7470"}.CheckListen().Error(), "is not host:port")
}

func TestAddressesNeedNoQuotes(t *testing.T) {
	const text = "streams: {s: {sources: {in: {type: tcp, listen: 127.0.0.1:5170}, bus: {type: kafka, topic: t, brokers: [kafka-1:9092, 10.0.0.1:%s9093]}}}}"
	sources := Must(load(t, fmt.Sprintf(text, ""))).Streams["s"].Sources
	Equal(t, "listen", sources["in"].Listen, "127.0.0.1:5170")
	SameList(t, "brokers", sources["bus"].Kafka.Cluster.Brokers, []string{"kafka-1:9092", "10.0.0.1:9093"})
	_, err := load(t, fmt.Sprintf(text, " "))
	Contains(t, fmt.Sprint(err), "expected a single value")
}

func TestStripesRetriesAreKnownByTheirID(t *testing.T) {
	streams := Must(load(t, `
streams:
  plain: {signature: {scheme: stripe, secret: s}}
  own: {signature: {scheme: stripe, secret: s}, id: data.id}`)).Streams
	Equal(t, "ids", []string{streams["plain"].ID, streams["own"].ID}, []string{"id", "data.id"})
}
