package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A design is how a topic of a buffer is made.
type design struct {
	name       string
	partitions int
	settings   map[string]string
}

const retentionTime, retentionBytes, forever = "retention.ms", "retention.bytes", "-1"

func (c BufferConfig) design() design {
	return design{c.Topic, c.Partitions, map[string]string{
		// The senders' clocks differ, and time orders versions of a row between requests.
		"message.timestamp.type": "LogAppendTime",
		"max.message.bytes":      strconv.Itoa(2 << 20),
		retentionTime:            forever, retentionBytes: forever,
	}}
}

func millis(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

// A found topic is one that is fit to write to.
type found struct {
	partitions, maxBatchBytes int
	expires                   bool // Kafka deletes its records by age
}

// ensure makes a topic if it is missing, and sees to it that one which exists loses no
// records, unless a retention was chosen for it.
func (b *Buffer) ensure(ctx context.Context, d design) (f found, err error) {
	defer func() { err = b.describeAs("topic "+d.name, err) }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	admin := kadm.NewClient(b.cluster.client)
	topic, err := describeTopic(ctx, b.cluster.client, d.name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		if err := create(ctx, admin, d); err != nil {
			return f, fmt.Errorf("it does not exist, and making it failed: %w", err)
		}
		for kerr.IsRetriable(err) && pause(ctx, reviewGap, nil) {
			topic, err = describeTopic(ctx, b.cluster.client, d.name)
		}
	}
	if err != nil {
		return f, err
	}

	described, err := admin.DescribeTopicConfigs(ctx, d.name)
	if err != nil {
		return f, err
	}
	settings, err := described.On(d.name, nil)
	if err = cmp.Or(err, settings.Err); err != nil {
		return f, fmt.Errorf("reading its settings: %w", err)
	}
	f.partitions = len(topic.leaders)
	var inherited []kadm.AlterConfig
	for _, setting := range settings.Configs {
		switch value := setting.MaybeValue(); {
		case setting.Key == "max.message.bytes":
			f.maxBatchBytes, _ = strconv.Atoi(value)
		case setting.Key == "cleanup.policy" && strings.Contains(value, "compact"):
			return f, errors.New("it is compacted, which drops all but the last record of each key: set its cleanup.policy to delete")
		case d.settings[setting.Key] != forever || value == forever:
		case setting.Source != kmsg.ConfigSourceDynamicTopicConfig:
			inherited = append(inherited, kadm.AlterConfig{Name: setting.Key, Value: new(forever)})
		case setting.Key == retentionTime:
			f.expires = true
		}
	}
	if len(inherited) > 0 {
		altered, err := admin.AlterTopicConfigs(ctx, inherited, d.name)
		if err == nil && len(altered) > 0 {
			err = altered[0].Err
		}
		if err != nil {
			return f, fmt.Errorf("the brokers' retention would remove unread records, so set the topic's own %s, to -1 or to a limit that you accept: %w", inherited[0].Name, err)
		}
	}
	f.maxBatchBytes = cmp.Or(f.maxBatchBytes, defaultBatchBytes)
	return f, nil
}

// ensureSingle is ensure for a topic that is kept in one order.
func (b *Buffer) ensureSingle(ctx context.Context, name string, settings map[string]string) error {
	f, err := b.ensure(ctx, design{name, 1, settings})
	if err == nil && f.partitions != 1 {
		err = b.describeAs("topic "+name, fmt.Errorf("it has %d partitions, and must have one", f.partitions))
	}
	return err
}

// create asks for three replicas where there are brokers for them. Kafka's own default is one.
func create(ctx context.Context, admin *kadm.Client, d design) error {
	brokers, err := admin.ListBrokers(ctx)
	if err != nil {
		return err
	}
	replicas := min(len(brokers), 3)
	settings := map[string]*string{"cleanup.policy": new("delete"), "min.insync.replicas": new(strconv.Itoa(max(replicas-1, 1)))}
	for name, value := range d.settings {
		settings[name] = &value
	}
	if _, err = admin.CreateTopic(ctx, int32(d.partitions), int16(replicas), settings, d.name); errors.Is(err, kerr.TopicAlreadyExists) {
		return nil // Another process was first.
	}
	return err
}
