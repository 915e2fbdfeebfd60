package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/internal/signature"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

// Stream is one stream's settings. With no sinks it gets the default one.
type Stream struct {
	// Key and ID are JSON paths, or empty.
	Key, ID  string
	Priority limit.Priority
	// Signature has no scheme unless the stream takes signed webhooks.
	Signature   signature.Verifier
	KeepHeaders []string
	// Shared, if it is set, takes the place of Buffer.
	Buffer  journal.Config
	Shared  *kafka.BufferConfig
	Sources map[string]Source
	Sinks   map[string]Sink
}

type streamText struct {
	Key, ID, Priority scalar
	KeepHeaders       list `yaml:"keep_headers"`
	Signature         *struct {
		Scheme scalar
		Secret list
	}
	Buffer  typed[bufferFields]
	Sources map[string]typed[sourceFields]
	Sinks   map[string]typed[sinkFields]
}

type bufferFields struct {
	Type, Overflow, Retain scalar
	MaxSize                scalar `yaml:"max_size"`

	KafkaText  `yaml:",inline"`
	TLS        tlsText
	Partitions scalar
}

var bufferKeys = map[string]keys{
	"journal": {"", "max_size overflow retain"},
	"kafka":   {kafkaNeeds, kafkaMay + "partitions max_size retain"},
}

// keyedPartitions divides evenly among one, two, three, four or six relays.
const keyedPartitions = 12

var asPriority = asOneOf(map[string]limit.Priority{"high": limit.High, "normal": limit.Normal, "low": limit.Low})

func (c *checker) stream(name string, text streamText) Stream {
	s := Stream{Sinks: map[string]Sink{}}
	set(c, &s.Key, "key", text.Key, asPath)
	set(c, &s.ID, "id", text.ID, asPath)
	set(c, &s.Priority, "priority", text.Priority, asPriority)
	c.webhook(&s, name, text)
	c.buffer(&s, name, text.Buffer)
	if len(text.Sources) > 0 {
		s.Sources = map[string]Source{}
	}
	for _, sourceName := range slices.Sorted(maps.Keys(text.Sources)) {
		c.name("source", sourceName)
		s.Sources[sourceName] = c.source(name, sourceName, text.Sources[sourceName], s.Shared != nil)
	}
	for _, sinkName := range slices.Sorted(maps.Keys(text.Sinks)) {
		c.name("sink", sinkName)
		s.Sinks[sinkName] = c.sink(sinkName, text.Sinks[sinkName], s)
	}
	return s
}

var asScheme = asOneOf(map[string]signature.Scheme{"github": signature.GitHub, "stripe": signature.Stripe, "standard": signature.Standard})

func (c *checker) webhook(s *Stream, stream string, text streamText) {
	s.KeepHeaders = listOf(c, "keep_headers", text.KeepHeaders, func(name string) (string, error) {
		if slices.Contains([]string{"authorization", "proxy-authorization", "cookie"}, strings.ToLower(name)) {
			return "", fmt.Errorf("%s holds a secret, which would be stored with each event", name)
		}
		return name, nil
	})
	signed := text.Signature
	if signed == nil {
		return
	}
	if signed.Scheme.line == 0 || len(signed.Secret) == 0 {
		c.fail(signed.Scheme, "the signature of %s needs a scheme and a secret", stream)
	}
	set(c, &s.Signature.Scheme, "scheme", signed.Scheme, asScheme)
	if s.Signature.Scheme == signature.Stripe && s.ID == "" {
		s.ID = "id" // Nothing else tells its retries.
	}
	s.Signature.Keys = listOf(c, "secret", signed.Secret, func(text string) ([]byte, error) {
		secret, err := asToken(text)
		if err != nil {
			return nil, err
		}
		return s.Signature.Scheme.Key(secret)
	})
}

func (c *checker) buffer(s *Stream, stream string, buffer typed[bufferFields]) {
	text := buffer.fields
	if text.Type.line == 0 {
		text.Type = scalar{"journal", -1}
	}
	if typeOf(c, "buffer", "of "+stream, text.Type, buffer.present, bufferKeys) != "kafka" {
		set(c, &s.Buffer.MaxBytes, "max_size", text.MaxSize, asSize(journal.MinBytes))
		set(c, &s.Buffer.Retain, "retain", text.Retain, asDuration)
		set(c, &s.Buffer.Overflow, "overflow", text.Overflow, asNamed[queue.Overflow])
		return
	}
	k := &kafka.BufferConfig{}
	s.Shared = k
	if s.Key != "" {
		k.Partitions = keyedPartitions
	}
	k.Cluster, k.Topic = c.topic(text.KafkaText, c.clientTLS(text.TLS))
	set(c, &k.Partitions, "partitions", text.Partitions, asCount)
	set(c, &k.MaxBytes, "max_size", text.MaxSize, asSize(1<<20))
	set(c, &k.Retain, "retain", text.Retain, asDuration)
	if at := k.Topic + " " + slices.Min(append(slices.Clone(k.Cluster.Brokers), "~")); c.topics[at] != "" && k.Topic != "" {
		c.fail(text.Topic, "topic: %s is also the buffer of the stream %s", k.Topic, c.topics[at])
	} else {
		c.topics[at] = stream
	}
}
