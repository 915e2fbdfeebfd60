package config

import (
	"fmt"
	"net/netip"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/connect/syslog"
)

// A SourceType is a kind of source.
type SourceType string

// The kinds of source.
const (
	FromKafka    SourceType = "kafka"
	FromRabbitMQ SourceType = "rabbitmq"
	FromPostgres SourceType = "postgres_changes"
	FromMySQL    SourceType = "mysql_changes"
	FromSyslog   SourceType = "syslog"
	FromTCP      SourceType = "tcp"
)

// Source is one source's settings. Only those of its type are set.
type Source struct {
	Type  SourceType
	Kafka kafka.SourceConfig
	// Share makes Kafka's group a share group.
	Share    bool
	RabbitMQ rabbitmq.SourceConfig
	Changes  change.FeedConfig
	// Listen is set for a source that senders connect to.
	Listen string
	Syslog syslog.Config
}

type sourceFields struct {
	Type, URL scalar
	TLS       tlsText

	KafkaText           `yaml:",inline"`
	Group, Start, Share scalar

	Queue, Prefetch scalar
	QueueType       scalar `yaml:"queue_type"`
	Bindings        []struct {
		RouteText `yaml:",inline"`
		Headers   map[string]scalar
	}

	Tables list
	Name   scalar

	Listen scalar
	Allow  list
}

var sourceKeys = map[SourceType]keys{
	FromKafka:    {kafkaNeeds, kafkaMay + "group start share"},
	FromRabbitMQ: {"url queue", "tls queue_type bindings prefetch"},
	FromPostgres: {"url tables", "name"},
	FromMySQL:    {"url tables", "name"},
	FromSyslog:   {"listen", "allow"},
	FromTCP:      {"listen", "allow"},
}

func (c *checker) source(stream, name string, source typed[sourceFields], shared bool) (s Source) {
	text := source.fields
	switch s.Type = typeOf(c, "source", name, text.Type, source.present, sourceKeys); s.Type {
	case FromKafka:
		k := &s.Kafka
		k.Cluster, k.Topic = c.topic(text.KafkaText, c.clientTLS(text.TLS))
		k.Group = "weir." + stream + "." + name + ".source"
		set(c, &k.Group, "group", text.Group, asText)
		set(c, &k.Start, "start", text.Start, asStart)
		set(c, &s.Share, "share", text.Share, asBool)
		if s.Share && text.Start.line > 0 {
			c.fail(text.Start, "a share group has no start")
		}
	case FromRabbitMQ:
		r := &s.RabbitMQ
		r.TLS = c.clientTLS(text.TLS)
		set(c, &r.URL, "url", text.URL, asText)
		set(c, &r.Queue, "queue", text.Queue, asText)
		set(c, &r.QueueType, "queue_type", text.QueueType, asQueueType)
		set(c, &r.Prefetch, "prefetch", text.Prefetch, asCount)
		for _, binding := range text.Bindings {
			b := c.route(binding.RouteText)
			b.Headers = c.texts(binding.Headers)
			r.Bindings = append(r.Bindings, b)
		}
	case FromPostgres, FromMySQL:
		s.Changes.Name, s.Changes.Tables = stream+"_"+name, listOf(c, "tables", text.Tables, asText)
		set(c, &s.Changes.URL, "url", text.URL, asText)
		set(c, &s.Changes.Name, "name", text.Name, asText)
		if shared {
			c.fail(text.Type, "a change feed has one reader and one order, so its stream needs a local buffer: give that a kafka sink instead")
		}
	case FromSyslog, FromTCP:
		set(c, &s.Listen, "listen", text.Listen, asText)
		s.Syslog.Allow = listOf(c, "allow", text.Allow, asNetwork)
		if s.Type == FromTCP {
			s.Syslog.Format = syslog.Lines
		}
	}
	return s
}

func asNetwork(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Unmap().Prefix(address.Unmap().BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%q is not an address or a network, such as 10.0.0.0/8", text)
	}
	return network, nil
}
