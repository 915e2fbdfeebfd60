package redis_test

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

// The primary that fails is the only node in the URL, and its replica has missed invalidations.
func TestAClusterReplicaIsPromoted(t *testing.T) {
	t.Parallel()
	settings := []string{"cluster-node-timeout=1000", "cluster-replica-no-failover=yes", "cluster-replica-validity-factor=0"}
	nodes := RedisCluster(t, settings...)
	primary, replica := nodes[0], nodes.AddReplica(t, nodes[0], settings...)
	s := newService(t, primary.URL)
	a, b, sink := s.start(Config{}), s.start(Config{}), newSink(t, s.url, s.pattern())
	keys, want := make([]int, 100), map[int]int{}
	for key := range keys {
		keys[key], want[key] = key, 2
		s.Put(key, 1)
		_, _ = primary.Try("SET", s.prefix+strconv.Itoa(key), "plain") // It takes those of its own slots.
	}
	Must(b.GetMany(t.Context(), keys))
	Eventually(t, "the replica is in step", func() bool { return replica.Do(t, "DBSIZE") == primary.Do(t, "DBSIZE") })

	replica.Do(t, "CONFIG", "SET", "masterauth", "wrong")
	primary.Do(t, "CLIENT", "KILL", "TYPE", "replica")
	for key := range keys {
		s.Put(key, 2)
	}
	Eventually(t, "the keys are invalidated", func() bool { return a.Invalidate(t.Context(), keys...) == nil })
	for _, key := range keys { // What is on its way when the primary dies may take MaxLag to be missed.
		Eventually(t, "the other instance has heard", func() bool { return b.sync(key) == nil })
	}
	write := func(msg weir.Message) error { return sink.Write(t.Context(), []weir.Message{msg}) }
	Eventually(t, "the sink is connected", func() bool { return write(Change(users, change.Delete, `{"id":1}`, "")) == nil })
	fixed := newSink(t, nodes[1].URL, s.prefix+"fixed") // It has no cache, so only its scan needs every shard.

	primary.Kill()
	for _, node := range nodes[1:] {
		Eventually(t, "the primary counts as failed", func() bool { return strings.Contains(node.Do(t, "CLUSTER", "NODES"), "master,fail,") })
	}
	truncate := Change(users, change.Truncate, "", "")
	Write(t, fixed, []weir.Message{truncate}, "outage")
	Equal(t, "values while the shard is down", Must(b.GetMany(t.Context(), keys)), want)
	Contains(t, replica.Do(t, "KEYS", "weir:*}:*"), "weir:")
	Contains(t, replica.Do(t, "KEYS", s.prefix+"*"), s.prefix)

	replica.Do(t, "CONFIG", "SET", "cluster-replica-no-failover", "no")
	s.url = replica.URL
	for _, c := range []instance{a.connected(), b.connected(), s.start(Config{})} {
		Equal(t, "values", Must(c.GetMany(t.Context(), keys)), want)
	}
	Eventually(t, "the sink has moved", func() bool { return write(truncate) == nil })
	Equal(t, "plain keys", replica.Do(t, "KEYS", s.prefix+"*"), "")
}

func TestAKeyThatMovesToAScannedNodeIsSwept(t *testing.T) {
	t.Parallel()
	nodes := RedisCluster(t)
	for i := range 30 {
		onItsNode(t, nodes, "SET", "u:"+strconv.Itoa(i), "x")
	}
	keysOf := func(node *RedisServer) []string { return strings.Fields(node.Do(t, "KEYS", "u:*")) }
	sink := newSink(t, nodes[0].URL, "u:{id}")
	move := sync.OnceFunc(func() {
		to := nodes[slices.IndexFunc(nodes, func(n *RedisServer) bool { return len(keysOf(n)) == 0 })]
		from := nodes[slices.IndexFunc(nodes, func(n *RedisServer) bool { return len(keysOf(n)) > 0 })]
		key, toID := keysOf(from)[0], to.Do(t, "CLUSTER", "MYID")
		slot := from.Do(t, "CLUSTER", "KEYSLOT", key)
		host, port, _ := net.SplitHostPort(to.Address)
		to.Do(t, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.Do(t, "CLUSTER", "MYID"))
		from.Do(t, "CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
		from.Do(t, "MIGRATE", host, port, key, "0", "60000", "AUTH", Password)
		to.Do(t, "CLUSTER", "SETSLOT", slot, "NODE", toID)
		from.Do(t, "CLUSTER", "SETSLOT", slot, "NODE", toID)
	})
	// The sink looks at its context before each exchange, and so between two nodes.
	ctx := expiringContext{t.Context(), func() bool {
		if sink.Stats().Swept > 0 {
			move()
		}
		return false
	}}
	Eventually(t, "the truncate is done", func() bool { return sink.Write(ctx, []weir.Message{Change(users, change.Truncate, "", "")}) == nil })
	for _, node := range nodes {
		Equal(t, "keys", len(keysOf(node)), 0)
	}
}
