package redis

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/cache/pattern"
)

//go:embed protocol.lua
var protocolSource string

var protocol = rueidis.NewLuaScript(protocolSource)

const (
	ownPrefix = "weir:{"
	// A shard is one slot. There is one on a single server, and this many on a Cluster.
	maxShards = 16
	// maxStepKeys keeps one script from holding up the server.
	maxStepKeys = 256
)

// A space is one cache's keys in Redis. Its name is its pattern without the names
// of the columns: the head of shard 0 of user:{id} is weir:{user:*/0}.
type space struct {
	conn    *conn
	channel string
	heads   [maxShards]string
	// sender marks the messages that this process has no need to hear.
	sender string
	// servers has the replication ID under which each shard was last seen.
	servers [maxShards]atomic.Pointer[string]
}

var nameEscaper = strings.NewReplacer("%", "%25", "*", "%2A", "{", "%7B", "}", "%7D")

func newSpace(conn *conn, p *pattern.Pattern, sender string) *space {
	literals := p.Literals()
	for i, literal := range literals {
		literals[i] = nameEscaper.Replace(literal)
	}
	name := strings.Join(literals, "*")
	// Channels, unlike keys, are the same in every database.
	s := &space{conn: conn, sender: sender, channel: fmt.Sprintf("weir:%d:%s", conn.options.SelectDB, name)}
	for i := range maxShards {
		s.heads[i] = fmt.Sprintf("%s%s/%d}", ownPrefix, name, i)
		s.servers[i].Store(new(""))
	}
	return s
}

// A step is a branch of protocol.lua, and what to give it.
type step struct {
	name  string
	token string
	args  []string
	// keyArgs, if not nil, appends the arguments that go with key i.
	keyArgs func(args []string, i int) []string
	// reply, if not nil, takes each script's result. Calls may overlap.
	reply func(p part, result []rueidis.RedisMessage) error
}

// A part is the indexes of the keys for one script.
type part struct {
	shard int
	keys  []int
}

func shardsOf(client rueidis.Client) int {
	if client.Mode() == rueidis.ClientModeCluster {
		return maxShards
	}
	return 1
}

// onKeys runs a step for keys, on the shards that they fall in.
func (s *space) onKeys(ctx context.Context, keys []string, st step) error {
	if len(keys) == 0 {
		return nil
	}
	return s.run(ctx, keys, st, func(shards int) (parts []part) {
		byShard := make([][]int, shards)
		for i, key := range keys {
			shard := xxhash.Sum64String(key) % uint64(shards)
			byShard[shard] = append(byShard[shard], i)
		}
		for shard, indexes := range byShard {
			for chunk := range slices.Chunk(indexes, maxStepKeys) {
				parts = append(parts, part{shard, chunk})
			}
		}
		return parts
	})
}

// onShards runs a step on every shard.
func (s *space) onShards(ctx context.Context, st step) error {
	return s.run(ctx, nil, st, func(shards int) (parts []part) {
		for shard := range shards {
			parts = append(parts, part{shard: shard})
		}
		return parts
	})
}

func (s *space) run(ctx context.Context, keys []string, st step, divide func(shards int) []part) error {
	client, err := s.conn.client(ctx)
	if err != nil {
		return err
	}
	parts := divide(shardsOf(client))
	if len(parts) == 1 {
		return s.runPart(ctx, client, keys, st, parts[0])
	}
	// A node that is down does not keep the others from their share of a round.
	for round := range slices.Chunk(parts, maxShards) {
		var group errgroup.Group
		for _, p := range round {
			group.Go(func() error { return s.runPart(ctx, client, keys, st, p) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (s *space) runPart(ctx context.Context, client rueidis.Client, keys []string, st step, p part) error {
	head := s.heads[p.shard]
	names := append(make([]string, 0, 1+len(p.keys)), head)
	args := append([]string{st.name, s.channel, strconv.Itoa(p.shard), s.sender, *s.servers[p.shard].Load(), st.token}, st.args...)
	for _, i := range p.keys {
		names = append(names, head+":"+keys[i])
		if st.keyArgs != nil {
			args = st.keyArgs(args, i)
		}
	}
	ctx, cancel := s.conn.exchange(ctx)
	defer cancel()
	result, err := protocol.Exec(ctx, client, names, args).ToArray()
	if err == nil && st.reply != nil {
		err = st.reply(p, result)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", st.name, err)
	}
	return nil
}

// A position is how far a shard's changes have got.
type position struct {
	generation string
	sequence   int64
}

// parsePosition reads the reply of the steps that have no result for each key.
func parsePosition(result []rueidis.RedisMessage) (at position, server string, err error) {
	err = scan(result, &at.generation, &at.sequence, &server)
	return at, server, err
}

// scan stores the elements of a reply in strings and int64s.
func scan(result []rueidis.RedisMessage, targets ...any) (err error) {
	if len(result) != len(targets) {
		return fmt.Errorf("the reply has %d elements, not %d", len(result), len(targets))
	}
	for i := 0; i < len(targets) && err == nil; i++ {
		switch target := targets[i].(type) {
		case *string:
			*target, err = result[i].ToString()
		case *int64:
			*target, err = result[i].AsInt64()
		}
	}
	return err
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
