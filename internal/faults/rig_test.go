//go:build linux

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

// A rig is everything in a run: servers, relays, senders, and the faults that can befall them.
type rig struct {
	t *testing.T
	// ctx ends at the first failure, or with the test.
	ctx    context.Context
	abort  context.CancelFunc
	binary string
	// dir has the configs and the logs. It is kept if the run fails.
	dir string

	data, outputs           disk
	postgres, mysql         *database
	kafka                   *Broker
	rabbit                  *Rabbit
	kafkaProxy, rabbitProxy *proxy

	relays  []*relay
	senders []*sender
	faults  []fault
	moods   []*mood
	random  *rand.Rand
	history history
}

// A stream is one in a relay's config.
type stream struct {
	name, config string
	sinks        []*sink
	record       *record
	// restores says that it may store an event twice, as a broker or a relay redelivers it.
	restores bool
}

func newRig(t *testing.T, binary string, parts []string) *rig {
	g := &rig{t: t, binary: binary, dir: Must(os.MkdirTemp("", "weir-faults-"))} //nolint:usetesting // It outlives a failure.
	g.random = rand.New(rand.NewPCG(*seed, 0))
	g.ctx, g.abort = context.WithCancel(t.Context())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d failed; the configs, the logs and all the faults are in %s", *seed, g.dir)
		} else {
			os.RemoveAll(g.dir)
		}
	})
	g.data, g.outputs = g.newDisk("data", slices.Contains(parts, "disk")), g.newDisk("outputs", slices.Contains(parts, "disk"))
	for _, part := range parts {
		g.startServer(part)
	}
	g.layOut()
	return g
}

// must ends the run if there is an error. Any goroutine may call it.
func (g *rig) must(err error) {
	if err != nil {
		g.t.Errorf("%v\n%s", err, g.history.around(time.Now(), time.Now()))
		g.abort()
	}
}

func (g *rig) startServer(name string) {
	switch name {
	case "postgres":
		g.postgres = &database{Server: Postgres(g.t), kind: name, columns: "n bigserial, body text"}
		g.postgres.proxy = g.addServer(name, &g.postgres.Daemon, 6, g.postgres.Address, commits)
	case "mysql":
		g.mysql = &database{Server: MariaDB(g.t), kind: name, columns: "n SERIAL, body LONGTEXT"}
		g.mysql.proxy = g.addServer(name, &g.mysql.Daemon, 4, g.mysql.Address, commits)
	case "kafka":
		g.kafka = Kafka(g.t)
		g.kafkaProxy = g.addServer(name, &g.kafka.Daemon, 2, g.kafka.Address, oneInThree)
	case "rabbitmq":
		g.rabbit = RabbitMQ(g.t)
		g.rabbitProxy = g.addServer(name, &g.rabbit.Daemon, 2, g.rabbit.Address, oneInThree)
	case "disk":
	default:
		g.t.Fatalf("-with: there is no %q", name)
	}
}

// layOut gives the relays their streams, and the streams their senders.
func (g *rig) layOut() {
	first, second := g.newRelay("relay", g.data.dir), g.newRelay("second", filepath.Join(g.t.TempDir(), "data"))
	g.addRelayFaults(first, !*soak)
	g.addRelayFaults(second, true)
	g.addSlowClients(first)
	g.addSQLiteLock()
	http, wire := g.addLink("HTTP intake", first.http, oneInThree), g.addLink("wire intake", first.wire, oneInThree)
	onward := g.addLink("the link between the relays", second.wire, oneInThree)
	postgres, mysql := g.table(g.postgres), g.table(g.mysql)

	// The buffers are small, so that they fill, and their segments come and go.
	const buffer = "buffer: {max_size: 2MiB, retain: 5s}"
	const keyed = "key: key, " + buffer
	s := g.addStream(first, "keyed", keyed, g.sqlite, postgres, mysql, g.api, g.picky, g.holding, g.file, g.topic, g.queue, forward(onward.address, "onward"))
	g.addSender(s, overHTTP(http.address, s.name)).badLines = true
	g.addSender(s, g.overWire(wire.address, s.name))

	forwarded := g.addStream(second, "onward", keyed, g.sqlite, g.file)
	forwarded.record, forwarded.restores = s.record, true

	s = g.addStream(first, "plain", buffer, postgres, g.api, g.file)
	g.addSender(s, overHTTP(http.address, s.name)).badLines = true
	g.addSender(s, g.overWire(wire.address, s.name))
	for _, k := range s.sinks {
		k.promise.ByKey = false
	}

	s = g.addStream(first, "ids", "id: id, "+keyed, g.sqlite, postgres, mysql, g.api, g.file)
	g.addSender(s, overHTTP(http.address, s.name)).repeats = true

	if g.kafka != nil {
		s = g.addStream(first, "shared", "key: key, buffer: {partitions: 3, max_size: 8MiB, retain: 1s, "+g.kafkaKeys("shared")+"}", g.sqlite, postgres, g.api)
		g.addSender(s, overHTTP(http.address, s.name))
		second.streams = append(second.streams, s)
		g.addSender(s, overHTTP(second.http, s.name))
		s.redelivers(true)
		for _, k := range s.sinks {
			k.unreplayed = true // Little is retained.
		}

		topic := g.kafka.Topic(g.t, 3)
		s = g.addStream(first, "from_kafka", keyed+", sources: {in: {"+g.kafkaKeys(topic)+"}}", g.sqlite, g.file)
		g.addSender(s, g.throughKafka(topic))
		s.redelivers(false)
	}
	if g.rabbit != nil {
		s = g.addStream(first, "from_rabbitmq", keyed+", sources: {in: {"+g.rabbitKeys("in")+"}}", g.sqlite, mysql)
		g.addSender(s, g.throughRabbit("in"))
		s.redelivers(true)
	}
}

// redelivers marks a stream that a broker feeds, which keeps the order only of each key.
func (s *stream) redelivers(late bool) {
	s.restores = true
	for _, k := range s.sinks {
		k.promise.ByKey, k.promise.LateRepeats = true, late
	}
}

func (g *rig) addStream(r *relay, name, config string, makers ...sinkMaker) *stream {
	s := &stream{name: name, config: config, record: &record{}}
	for _, maker := range makers {
		if k := maker(name); k != nil {
			s.sinks = append(s.sinks, k)
		}
	}
	r.streams = append(r.streams, s)
	return s
}

func (g *rig) addSender(to *stream, send intake) *sender {
	n := len(g.senders) + 1
	s := &sender{name: fmt.Sprint(to.name, n), send: send, record: to.record, random: rand.New(rand.NewPCG(*seed, uint64(n)))}
	g.senders = append(g.senders, s)
	g.add(surge, s.name, 1, func(context.Context) { s.surge.Store(1 + rand.Int32N(6)) })
	return s
}

// A disk is a directory that may be a filesystem of its own.
type disk struct{ dir string }

const diskSize = "size=1g"

func mount(dir string, flags uintptr, size string) error {
	return syscall.Mount("none", dir, "tmpfs", flags, size)
}

func (g *rig) newDisk(name string, mounted bool) disk {
	d := disk{g.t.TempDir()}
	if !mounted {
		return d
	}
	if err := mount(d.dir, 0, diskSize); err != nil {
		g.t.Fatal("-with disk needs the right to mount a filesystem: ", err)
	}
	g.t.Cleanup(func() { _ = syscall.Unmount(d.dir, syscall.MNT_DETACH) })
	g.add(fillDisk, name, 8, func(ctx context.Context) {
		d.shrink()
		<-ctx.Done()
		g.must(mount(d.dir, syscall.MS_REMOUNT, diskSize))
	})
	return d
}

// shrink leaves the filesystem a few blocks at most, so that some write is cut short.
func (d disk) shrink() {
	for {
		var space syscall.Statfs_t
		_ = syscall.Statfs(d.dir, &space)
		blocks := max(space.Blocks-space.Bfree+rand.Uint64N(4), 1)
		if mount(d.dir, syscall.MS_REMOUNT, fmt.Sprint("nr_blocks=", blocks)) == nil {
			return
		} // More was written meanwhile.
	}
}
