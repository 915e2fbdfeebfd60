package config

import (
	"crypto/tls"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/rabbitmq"
)

const (
	kafkaNeeds = "brokers topic"
	kafkaMay   = "tls sasl "
)

// KafkaText is the fields that say where a topic is. It is exported so that the
// YAML library can fill it in.
type KafkaText struct {
	Brokers list
	Topic   scalar
	SASL    struct{ Mechanism, User, Password scalar }
}

func (c *checker) topic(text KafkaText, secure *tls.Config) (cluster kafka.Cluster, topic string) {
	// One value from the environment may name them all.
	for _, brokers := range listOf(c, "brokers", text.Brokers, asText) {
		cluster.Brokers = append(cluster.Brokers, strings.Fields(strings.ReplaceAll(brokers, ",", " "))...)
	}
	cluster.TLS = secure
	set(c, &cluster.SASL.Mechanism, "mechanism", text.SASL.Mechanism, func(text string) (string, error) { return strings.ToUpper(text), nil })
	set(c, &cluster.SASL.User, "user", text.SASL.User, asText)
	set(c, &cluster.SASL.Password, "password", text.SASL.Password, asText)
	set(c, &topic, "topic", text.Topic, asText)
	return cluster, topic
}

func asStart(text string) (kafka.Start, error) {
	if offset, err := strconv.ParseUint(text, 10, 64); err == nil {
		return kafka.AtOffset(offset), nil
	}
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return kafka.AtTime(t), nil
	}
	start, err := asOneOf(map[string]kafka.Start{"earliest": kafka.Earliest(), "latest": kafka.Latest(), "committed": kafka.Committed()})(text)
	if err != nil {
		err = fmt.Errorf("%w, an offset, or a time such as 2026-01-02T15:04:05Z", err)
	}
	return start, err
}

var (
	asQueueType    = asOneOf(map[string]rabbitmq.QueueType{"classic": rabbitmq.Classic, "quorum": rabbitmq.Quorum})
	asExchangeType = asOneOf(map[string]rabbitmq.ExchangeType{
		"direct": rabbitmq.Direct, "fanout": rabbitmq.Fanout, "topic": rabbitmq.Topic, "headers": rabbitmq.Headers,
	})
)

// RouteText is the fields that lead through an exchange. It is exported so that the
// YAML library can fill it in.
type RouteText struct {
	Exchange     scalar
	ExchangeType scalar `yaml:"exchange_type"`
	RoutingKey   scalar `yaml:"routing_key"`
}

func (c *checker) route(text RouteText) (b rabbitmq.Binding) {
	set(c, &b.Exchange, "exchange", text.Exchange, asText)
	set(c, &b.ExchangeType, "exchange_type", text.ExchangeType, asExchangeType)
	set(c, &b.Key, "routing_key", text.RoutingKey, asText)
	return b
}
