package config

import (
	"crypto/tls"
	"math"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/wire"
)

// A SinkType is a kind of destination.
type SinkType string

// The kinds of destination.
const (
	SQLite   SinkType = "sqlite"
	Postgres SinkType = "postgres"
	MySQL    SinkType = "mysql"
	HTTP     SinkType = "http"
	File     SinkType = "file"
	Stdout   SinkType = "stdout"
	Kafka    SinkType = "kafka"
	RabbitMQ SinkType = "rabbitmq"
	Redis    SinkType = "redis_invalidate"
	Weir     SinkType = "weir"
)

// Sink is one sink's settings. Only those of its type are set.
type Sink struct {
	Type     SinkType
	Delivery deliver.Config
	// Path is absolute, and is empty for the default database.
	Path, URL string

	// Connections is the most to a database, or zero for its default.
	Connections int

	SQL      sqltable.Config
	HTTP     webhook.Config
	Kafka    kafka.SinkConfig
	RabbitMQ rabbitmq.SinkConfig
	Redis    redis.SinkConfig
	Relay    wire.ClientConfig
	// Stream is that of the other relay, if it has another name there.
	Stream string
}

type sinkFields struct {
	Type, Path, URL scalar
	TLS             tlsText

	Order, Batch, Concurrency, Rate scalar
	Timeout, Delay                  scalar
	MaxAttempts                     scalar `yaml:"max_attempts"`
	HoldKeys                        scalar `yaml:"hold_keys"`
	AtMostOnce                      scalar `yaml:"at_most_once"`

	Table, Upsert, Drained scalar
	IDWindow               scalar `yaml:"id_window"`
	Columns                map[string]scalar

	Format, Gzip scalar
	Scope        scalar `yaml:"idempotency_scope"`
	Headers      map[string]scalar
	Busy, Reject []scalar
	TooLarge     []scalar `yaml:"too_large"`

	KafkaText `yaml:",inline"`
	MaxRecord scalar `yaml:"max_record_size"`

	RouteText `yaml:",inline"`
	Queue     scalar
	QueueType scalar `yaml:"queue_type"`

	Keys          map[string]list
	Token, Stream scalar
}

const (
	everyKeys    = "batch rate delay max_attempts at_most_once "
	remoteKeys   = everyKeys + "timeout "
	parallelKeys = remoteKeys + "order concurrency hold_keys "
	sqlKeys      = "table columns upsert id_window drained "
)

var sinkKeys = map[SinkType]keys{
	SQLite:   {"", remoteKeys + sqlKeys + "path"},
	Postgres: {"url", parallelKeys + sqlKeys},
	MySQL:    {"url", parallelKeys + sqlKeys},
	HTTP:     {"url", parallelKeys + "format gzip headers busy reject too_large tls idempotency_scope"},
	File:     {"path", everyKeys},
	Stdout:   {"", everyKeys},
	Kafka:    {kafkaNeeds, remoteKeys + kafkaMay + "max_record_size"},
	RabbitMQ: {"url", remoteKeys + "tls queue queue_type exchange exchange_type routing_key"},
	Redis:    {"url keys", remoteKeys + "tls"},
	Weir:     {"url", remoteKeys + "tls token stream"},
}

// Trying a local file again costs nobody anything, and a write to one that is given up on
// may yet land, and be repeated.
var (
	eagerly = limit.Backoff{Max: time.Second}
	toFile  = deliver.Config{Backoff: eagerly, Timeout: math.MaxInt64 / 2}
)

// deliveries has the defaults that depend on a sink's type.
var deliveries = map[SinkType]deliver.Config{
	File:   toFile,
	Stdout: toFile,
	SQLite: {Backoff: eagerly},
	MySQL:  {Concurrency: sqltable.DefaultConnections},
	// Rows are cheap by COPY, and a transaction is not, so a few large ones do best.
	Postgres: {Concurrency: 3, Batch: weir.Size{Count: 5000}},
}

// DefaultSink returns the sink of a stream that is given none.
func DefaultSink() Sink { return Sink{Type: SQLite, Delivery: deliveries[SQLite]} }

func (c *checker) sink(name string, sink typed[sinkFields], stream Stream) (s Sink) {
	text := sink.fields
	if s.Type = typeOf(c, "sink", name, text.Type, sink.present, sinkKeys); s.Type == "" {
		return s
	}
	set(c, &s.URL, "url", text.URL, asText)
	set(c, &s.Path, "path", text.Path, filepath.Abs)
	if owner, taken := c.paths[s.Path]; taken && s.Path != "" && owner != s.Type {
		c.fail(text.Path, "path: %s is also the path of a %s sink", s.Path, owner)
	}
	c.paths[s.Path] = s.Type

	s.Delivery = deliveries[s.Type]
	// The others take one write at a time, and stream order keeps key order too.
	// A truncate or a reset belongs to every key of its table, and must not be overtaken.
	if tables, _ := stream.followed(); sinkKeys[s.Type].has("order") && stream.Key != "" && len(tables) == 0 {
		s.Delivery.Order = deliver.ByKey
	}
	c.delivery(&s.Delivery, text, stream)

	switch secure := c.clientTLS(text.TLS); s.Type {
	case SQLite, Postgres, MySQL:
		if text.Concurrency.line != 0 {
			s.Connections = s.Delivery.Concurrency
		}
		set(c, &s.SQL.Table, "table", text.Table, asText)
		set(c, &s.SQL.Upsert, "upsert", text.Upsert, asBool)
		set(c, &s.SQL.Drained, "drained", text.Drained, asBool)
		set(c, &s.SQL.Window, "id_window", text.IDWindow, asDuration)
		s.SQL.Columns = c.texts(text.Columns)
	case HTTP:
		s.HTTP.TLS = secure
		c.http(&s.HTTP, text)
		if s.HTTP.Format == webhook.Object {
			s.Delivery.Batch.Count = 1
		}
	case Kafka:
		var size int64
		set(c, &size, "max_record_size", text.MaxRecord, asSize(1<<10))
		s.Kafka.Cluster, s.Kafka.Topic = c.topic(text.KafkaText, secure)
		s.Kafka.MaxRecordBytes = int(min(size, 1<<30))
	case RabbitMQ:
		route := c.route(text.RouteText)
		s.RabbitMQ = rabbitmq.SinkConfig{URL: s.URL, TLS: secure, Exchange: route.Exchange, ExchangeType: route.ExchangeType, RoutingKey: route.Key}
		set(c, &s.RabbitMQ.Queue, "queue", text.Queue, asText)
		set(c, &s.RabbitMQ.QueueType, "queue_type", text.QueueType, asQueueType)
	case Redis:
		s.Redis = redis.SinkConfig{URL: s.URL, TLS: secure, Keys: map[string][]string{}}
		for table, patterns := range text.Keys {
			s.Redis.Keys[table] = listOf(c, table, patterns, asText)
		}
		c.invalidation(s, text, stream)
	case Weir:
		s.Relay.TLS = secure
		c.relay(&s, text)
	}
	return s
}

func (c *checker) delivery(d *deliver.Config, text sinkFields, stream Stream) {
	set(c, &d.Order, "order", text.Order, asOneOf(map[string]deliver.Order{"stream": deliver.InOrder, "key": deliver.ByKey, "none": deliver.AnyOrder}))
	set(c, &d.Batch.Count, "batch", text.Batch, asCount)
	set(c, &d.Concurrency, "concurrency", text.Concurrency, asCount)
	set(c, &d.Rate, "rate", text.Rate, asRate)
	set(c, &d.Timeout, "timeout", text.Timeout, asTimeout)
	set(c, &d.Delay, "delay", text.Delay, asDuration)
	set(c, &d.MaxAttempts, "max_attempts", text.MaxAttempts, asCount)
	set(c, &d.HoldKeys, "hold_keys", text.HoldKeys, asBool)
	set(c, &d.AtMostOnce, "at_most_once", text.AtMostOnce, asBool)
	switch {
	case d.Order == deliver.ByKey && stream.Key == "" && len(stream.Sources) == 0: // A source's messages bring their keys.
		c.fail(text.Order, "order: the stream has no key")
	case d.HoldKeys && (d.Order != deliver.ByKey || d.AtMostOnce):
		c.fail(text.HoldKeys, "hold_keys needs the order key, and no at_most_once")
	case d.HoldKeys && stream.Shared != nil:
		c.fail(text.HoldKeys, "hold_keys keeps events on one relay's disk, so it cannot go with a kafka buffer")
	}
}

func (c *checker) http(h *webhook.Config, text sinkFields) {
	set(c, &h.Format, "format", text.Format, asNamed[webhook.Format])
	set(c, &h.Gzip, "gzip", text.Gzip, asBool)
	set(c, &h.Scope, "idempotency_scope", text.Scope, asText)
	h.Headers = c.texts(text.Headers)
	h.Busy, h.Reject = listOf(c, "busy", text.Busy, asCount), listOf(c, "reject", text.Reject, asCount)
	h.TooLarge = listOf(c, "too_large", text.TooLarge, asCount)
}

func (c *checker) relay(s *Sink, text sinkFields) {
	set(c, &s.Relay.Token, "token", text.Token, asToken)
	set(c, &s.Stream, "stream", text.Stream, func(name string) (string, error) { return name, api.CheckName("stream", name) })
	if s.URL == "" {
		return
	}
	u, err := url.Parse(s.URL)
	if err != nil || u.Scheme != "weir" && u.Scheme != "weirs" || u.Port() == "" || u.Scheme+"://"+u.Host != strings.TrimSuffix(s.URL, "/") {
		c.fail(text.URL, "url: it is not weir://host:port, or with TLS weirs://host:port, of the other relay's wire listener")
		return
	}
	s.Relay.Address = u.Host
	if u.Scheme == "weirs" && s.Relay.TLS == nil {
		s.Relay.TLS = &tls.Config{}
	}
}
