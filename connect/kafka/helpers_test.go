package kafka

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

var shared struct {
	once   sync.Once
	broker *Broker
	err    error
}

func TestMain(m *testing.M) {
	if topic := os.Getenv(memberVariable); topic != "" {
		runMember(os.Args[1], topic)
	}
	_ = flag.Set("test.parallel", "8") // They mostly wait. The command line, parsed later, overrides this.
	m.Run()
	if shared.broker != nil {
		shared.broker.Close()
	}
}

// sharedBroker returns the broker that no test may stop.
func sharedBroker(t testing.TB) *Broker {
	t.Helper()
	NeedKafka(t)
	shared.once.Do(func() {
		shared.broker, shared.err = StartKafka("authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true")
	})
	Equal(t, "starting Kafka", shared.err, nil)
	return shared.broker
}

// A stage is a topic of a test's own.
type stage struct {
	t       testing.TB
	broker  *Broker
	cluster Cluster
	topic   string
	admin   *kadm.Client
}

// newStage also makes the test parallel: most of its time is spent waiting for the group.
func newStage(t *testing.T, partitions int, settings ...string) *stage {
	t.Helper()
	t.Parallel()
	return stageOn(t, sharedBroker(t), partitions, settings...)
}

func stageOn(t testing.TB, b *Broker, partitions int, settings ...string) *stage {
	t.Helper()
	s := &stage{t, b, Cluster{Brokers: []string{b.Address}}, b.Topic(t, partitions, settings...), b.Admin()}
	t.Cleanup(s.admin.Close)
	return s
}

func (s *stage) group() string { return s.topic + "-group" }

func (s *stage) config() SourceConfig {
	return SourceConfig{Cluster: s.cluster, Topic: s.topic, Group: s.group()}
}

func (s *stage) source(changes ...func(*SourceConfig)) *Source {
	cfg := s.config()
	for _, change := range changes {
		change(&cfg)
	}
	source := Must(NewSource(cfg))
	s.t.Cleanup(func() { source.Close() })
	return source
}

func (s *stage) sink() *Sink {
	sink := Must(NewSink(SinkConfig{Cluster: s.cluster, Topic: s.topic}))
	s.t.Cleanup(func() { sink.Close() })
	return sink
}

// client returns a plain producer, which puts each record in the partition that it names.
func (s *stage) client(options ...kgo.Opt) *kgo.Client {
	client := Must(s.cluster.client(append(options, kgo.DefaultProduceTopic(s.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))...))
	s.t.Cleanup(client.Close)
	return client
}

func (s *stage) send(client *kgo.Client, records ...*kgo.Record) {
	s.t.Helper()
	Equal(s.t, "producing", client.ProduceSync(s.t.Context(), records...).FirstErr(), nil)
}

// fill adds the numbers from one up to another to each of some partitions.
func (s *stage) fill(from, to int, partitions ...int32) {
	s.t.Helper()
	var records []*kgo.Record
	for _, partition := range partitions {
		records = append(records, numbered(partition, from, to)...)
	}
	s.send(s.client(), records...)
}

func numbered(partition int32, from, to int) (records []*kgo.Record) {
	for n := from; n < to; n++ {
		records = append(records, &kgo.Record{Partition: partition, Key: fmt.Append(nil, partition, "/", n%50), Value: fmt.Append(nil, n)})
	}
	return records
}

func (s *stage) commitOf(partition int32) kadm.OffsetResponse {
	commit, _ := Must(s.admin.FetchOffsets(s.t.Context(), s.group())).Lookup(s.topic, partition)
	return commit
}

func numberOf(m weir.Message) int { return Must(strconv.Atoi(string(m.Body))) }

func numbersOf(msgs []weir.Message) (numbers []int) {
	for _, m := range msgs {
		numbers = append(numbers, numberOf(m))
	}
	return numbers
}

func count(from, to int) (numbers []int) {
	for n := from; n < to; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// fetchExactly returns the next n messages, and the lease of the last.
func fetchExactly(t testing.TB, source weir.Source, n int) (msgs []weir.Message, lease weir.Lease) {
	t.Helper()
	var err error
	for ctx := patiently(t); len(msgs) < n; {
		if ctx.Err() != nil {
			t.Fatalf("got %d of %d messages: %v", len(msgs), n, err)
		}
		var run weir.Run
		if run, err = source.Fetch(ctx, weir.Size{Count: n - len(msgs), Bytes: 1 << 20}); err != nil {
			t.Log(err)
			pause(ctx, 200*time.Millisecond, nil)
		}
		msgs, lease = append(msgs, run.Messages...), run.Lease
	}
	return msgs, lease
}

// fetchFailure returns the error of a source that must hand out nothing.
func fetchFailure(t testing.TB, source weir.Source) error {
	t.Helper()
	run, err := source.Fetch(patiently(t), weir.Size{Count: 10, Bytes: 1 << 20})
	if err == nil {
		t.Fatalf("fetched offset %d", run.Messages[0].Offset)
	}
	return err
}

// startDelivery runs a delivery until stop is called, or the test ends.
func startDelivery(t testing.TB, source weir.Source, sink weir.Sink, cfg deliver.Config) (stop func()) {
	return Background(t, Must(deliver.Open(source, sink, cfg)).Run)
}

// A tally is a handler that counts how often it is given each offset of each partition.
type tally struct {
	mu    sync.Mutex
	times map[[2]uint64]int
	last  map[string]uint64 // past the highest offset of each key
	all   int
	// disorder is set if an offset came for the first time after a later one of its key.
	disorder error
}

func newTally() *tally { return &tally{times: map[[2]uint64]int{}, last: map[string]uint64{}} }

func (c *tally) handle(_ context.Context, m weir.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, key := [2]uint64{uint64(m.ID.Partition), m.Offset}, string(m.Key)
	if c.times[place]++; c.times[place] == 1 && m.Offset < c.last[key] {
		c.disorder = fmt.Errorf("key %s: offset %d came after %d", key, m.Offset, c.last[key]-1)
	}
	c.all, c.last[key] = c.all+1, max(c.last[key], m.Offset+1)
	return nil
}

func (c *tally) counts() (distinct, all int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.times), c.all
}

// await waits for so many different messages, and returns how many repeats came with them.
func (c *tally) await(t testing.TB, n int) (repeats int) {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " messages have come"), func() bool {
		distinct, _ := c.counts()
		return distinct >= n
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	Equal(t, "messages", len(c.times), n)
	Equal(t, "order", c.disorder, nil)
	return c.all - n
}

func held(source *Source) (n int) {
	for _, p := range source.Stats().Partitions {
		if p.Held {
			n++
		}
	}
	return n
}

func awaitLag(t testing.TB, source *Source, lag uint64) {
	t.Helper()
	Eventually(t, fmt.Sprint("the lag is ", lag), func() bool {
		stats := source.Stats()
		return len(stats.Partitions) > 0 && stats.Lag == lag
	})
}

// longSession keeps a test that counts repeats from losing its leases to a loaded machine.
func longSession(cfg *SourceConfig) { cfg.SessionTimeout = time.Minute }
