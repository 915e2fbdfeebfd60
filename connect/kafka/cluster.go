// Package kafka makes Apache Kafka a source and a sink.
//
// A [Source] is one member of a consumer group, and a [Queue] one of a share group.
// With deliver they run as many handlers at once as there are keys, whatever the
// number of partitions. A [Sink] writes to a topic, and a [Pipe] moves records from
// one topic to another in transactions.
//
// Constructors touch no network. Everything connects when first used, and
// reconnects for as long as it takes. Only a [Buffer] creates topics.
package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weirflow/weir/limit"
)

// A Cluster says how to reach Kafka. Only Brokers is required.
type Cluster struct {
	// Brokers are the host:port of any of the cluster's brokers.
	Brokers []string
	// TLS, if not nil, encrypts every connection.
	TLS  *tls.Config
	SASL SASL
}

// SASL is a user's credentials. The zero value is none.
type SASL struct {
	// Mechanism is PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
	Mechanism      string
	User, Password string
}

// retryDelay spaces out the requests to a broker that is failing.
var retryDelay = limit.Backoff{Max: time.Second}

// options checks the cluster, and returns what every client of it needs, then more.
func (c Cluster) options(more ...kgo.Opt) ([]kgo.Opt, error) {
	if len(c.Brokers) == 0 {
		return nil, errors.New("brokers is required")
	}
	for i, broker := range c.Brokers {
		if !hostAndPort.MatchString(broker) {
			// It is not quoted, since it may be a URL with a password.
			return nil, fmt.Errorf("broker %d is not of the form host:port", i+1)
		}
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.ClientID("weir"), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(250 * time.Millisecond), kgo.MetadataMaxAge(15 * time.Second),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return retryDelay.Delay(failures, nil) }),
	}
	if c.TLS != nil {
		options = append(options, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL != (SASL{}) {
		mechanism, err := c.SASL.mechanism()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	}
	options = append(options, more...)
	return options, kgo.ValidateOpts(options...)
}

// client returns a client that has yet to connect.
func (c Cluster) client(more ...kgo.Opt) (*kgo.Client, error) {
	options, err := c.options(more...)
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(options...)
}

func (s SASL) mechanism() (sasl.Mechanism, error) {
	if s.User == "" || s.Password == "" {
		return nil, errors.New("sasl needs a user and a password")
	}
	switch s.Mechanism {
	case "PLAIN":
		return plain.Auth{User: s.User, Pass: s.Password}.AsMechanism(), nil
	case "SCRAM-SHA-256":
		return scram.Auth{User: s.User, Pass: s.Password}.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return scram.Auth{User: s.User, Pass: s.Password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("sasl mechanism %q is not PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", s.Mechanism)
}

var (
	hostAndPort = regexp.MustCompile(`^([\w.-]+|\[[\w:.%]+\]):\d+$`)
	topicName   = regexp.MustCompile(`^[\w.-]+$`)
)

func checkTopic(topic string) error {
	if !topicName.MatchString(topic) || len(topic) > 249 || topic == "." || topic == ".." {
		return fmt.Errorf("topic %.300q is not 1 to 249 of a-z A-Z 0-9 . _ -", topic)
	}
	return nil
}
