//go:build unix

package testenv

import (
	"fmt"
	"net"
	"os"
	"testing"
	"time"
)

func TestRedisComesBackOnItsPort(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *RedisServer{"plain": Redis, "tls": RedisTLS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t, "maxmemory-policy=allkeys-lru")
			server.Do(t, "SET", "a", "two\r\nlines")
			Equal(t, "values", server.Do(t, "MGET", "a", "b"), "two\r\nlines\n(nil)")
			server.Kill()
			Equal(t, "Start", server.Start(), nil)
			Equal(t, "keys", server.Do(t, "DBSIZE"), "0")
			Contains(t, server.Do(t, "CONFIG", "GET", "maxmemory-policy"), "allkeys-lru")
		})
	}
}

func TestAFrozenRedisAnswersOnceThawed(t *testing.T) {
	server := Redis(t)
	Equal(t, "Freeze", server.Freeze(), nil)
	Eventually(t, "it is silent", func() bool {
		conn := Must(net.Dial("tcp", server.Address))
		defer conn.Close()
		Equal(t, "SetDeadline", conn.SetDeadline(time.Now().Add(100*time.Millisecond)), nil)
		fmt.Fprint(conn, "PING\r\n")
		_, err := conn.Read(make([]byte, 1))
		return os.IsTimeout(err)
	})
	Equal(t, "Thaw", server.Thaw(), nil)
	Equal(t, "reply", server.Do(t, "PING"), "PONG")
}

func TestSentinelsPromoteTheReplica(t *testing.T) {
	t.Parallel()
	group := RedisSentinel(t)
	primary, replica := group.Roles(t)
	primary.Do(t, "SET", "a", "1")
	Equal(t, "replication", replica.await(redisSays("1"), "GET", "a"), nil)
	group.Failover(t)
	Equal(t, "INCR", replica.Do(t, "INCR", "a"), "2")
}

func TestAClusterSharesOutItsKeys(t *testing.T) {
	t.Parallel()
	for i, server := range RedisCluster(t) {
		for owner, key := range []string{"b", "c", "a"} {
			if _, err := server.Try("SET", key, "1"); (err == nil) != (owner == i) {
				t.Errorf("server %d, key %s: %v", i, key, err)
			}
		}
	}
}
