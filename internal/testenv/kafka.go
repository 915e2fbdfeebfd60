package testenv

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A Broker is a one-node Apache Kafka cluster. It keeps its data and its addresses
// through Kill and Start. It creates no topic unasked.
type Broker struct {
	Daemon
	// Address is plain text, and TLSAddress is TLS. SASLAddress is TLS with PLAIN,
	// SCRAM-SHA-256 or SCRAM-SHA-512, for the user weir with [Password].
	Address, TLSAddress, SASLAddress string
	// TLS trusts the broker's certificate.
	TLS *tls.Config
}

// The arguments are the three addresses, the controller's and the password.
const kafkaProperties = `
process.roles=broker,controller
node.id=1
log.dirs=data
listeners=PLAINTEXT://%[1]s,SSL://%[2]s,SASL_SSL://%[3]s,CONTROLLER://%[4]s
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
controller.quorum.voters=1@%[4]s
ssl.keystore.type=PEM
ssl.keystore.location=keystore.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_weir="%[5]s";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
auto.create.topics.enable=false

offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
share.coordinator.state.topic.num.partitions=1

group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=100
group.share.min.heartbeat.interval.ms=500
group.share.heartbeat.interval.ms=500
group.share.min.record.lock.duration.ms=1000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
# A broker that was killed cannot register again until its session has run out.
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=300

num.network.threads=2
num.io.threads=4
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=1048576
`

// Kafka runs a broker until the test ends. Settings are as for [StartKafka].
func Kafka(t testing.TB, settings ...string) *Broker {
	t.Helper()
	NeedKafka(t)
	return untilTestEnds(t, func() (*Broker, error) { return StartKafka(settings...) })
}

// NeedKafka is [Need] for the programs that [StartKafka] runs.
func NeedKafka(t testing.TB) {
	t.Helper()
	Need(t, "java")
	Need(t, "mvn")
}

// StartKafka starts a broker, which the caller closes. Each setting is name=value,
// or an option for the JVM if it begins with a dash.
func StartKafka(settings ...string) (*Broker, error) {
	jars, err := kafkaJars()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "weir-kafka-")
	if err != nil {
		return nil, err
	}
	b := &Broker{Daemon: Daemon{dir: dir, crash: os.Kill}, Address: FreeAddress(), TLSAddress: FreeAddress(), SASLAddress: FreeAddress()}
	if err := b.install(jars, settings); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Broker) install(jars string, settings []string) error {
	command, err := commandsIn(b.dir)
	if err != nil {
		return err
	}
	properties := fmt.Appendf(nil, kafkaProperties, b.Address, b.TLSAddress, b.SASLAddress, FreeAddress(), Password)
	// The quick compiler alone starts soonest and leaves the tests most of the CPU.
	jvm := []string{"-cp", "jars/*", "-Xms256m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.io.tmpdir=.", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}
	for _, setting := range settings {
		if strings.HasPrefix(setting, "-") {
			jvm = append(jvm, setting)
		} else {
			properties = fmt.Appendln(properties, setting)
		}
	}
	java := func(args ...string) *exec.Cmd { return command("java", slices.Concat(jvm, args)...) }

	certificate := NewCertificate()
	b.TLS = certificate.Trust()
	if err := errors.Join(
		os.CopyFS(filepath.Join(b.dir, "jars"), os.DirFS(jars)), // The server's user cannot read ours.
		os.WriteFile(filepath.Join(b.dir, "keystore.pem"), certificate.PEM(), 0o644),
		os.WriteFile(filepath.Join(b.dir, "server.properties"), properties, 0o644),
	); err != nil {
		return err
	}
	user := "=[name=weir,password=" + Password + "]"
	format := java("kafka.tools.StorageTool", "format", "--config", "server.properties", "--cluster-id", "weir-test-cluster-0000",
		"--add-scram", "SCRAM-SHA-256"+user, "--add-scram", "SCRAM-SHA-512"+user)
	if output, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("formatting Kafka's storage: %w\n%s", err, output)
	}
	b.command = func() *exec.Cmd { return java("kafka.Kafka", "server.properties") }
	b.ready = b.answers
	return b.Start()
}

func (b *Broker) answers() error {
	conn, err := net.Dial("tcp", b.Address)
	if err != nil {
		return err
	}
	conn.Close()
	admin := b.Admin()
	defer admin.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, err = admin.ListGroups(ctx)
	return err
}

// Admin returns a client, which the caller closes.
func (b *Broker) Admin() *kadm.Client {
	return Must(kadm.NewOptClient(kgo.SeedBrokers(b.Address), kgo.MetadataMinAge(10*time.Millisecond)))
}

// Topic is [Broker.CreateTopic] under a new name, which it returns.
func (b *Broker) Topic(t testing.TB, partitions int, settings ...string) string {
	t.Helper()
	name := "t-" + rand.Text()[:10]
	Equal(t, "creating a topic", b.CreateTopic(name, partitions, settings...), nil)
	return name
}

// CreateTopic returns once every partition can be used. Each setting is name=value.
func (b *Broker) CreateTopic(name string, partitions int, settings ...string) error {
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	admin := b.Admin()
	defer admin.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	defer cancel()
	if _, err := admin.CreateTopic(ctx, int32(partitions), 1, configs, name); err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if ends, err := admin.ListEndOffsets(ctx, name); err == nil && ends.Error() == nil && len(ends[name]) == partitions {
			return nil
		}
	}
	return fmt.Errorf("topic %s has no leaders: %w", name, ctx.Err())
}
