package redis

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weirflow/weir/cache/tier"
	"github.com/weirflow/weir/internal/await"
)

// An ear passes published changes to the follower, and knows how far it has got.
// It may always jump to a position that Redis has named, if it resets the follower.
type ear struct {
	follower tier.Follower
	self     string

	mu    sync.Mutex
	at    [maxShards]position
	moved await.Signal
}

// targets is a position to reach for some of the shards.
type targets [maxShards]atomic.Pointer[position]

// A notice is a published change: "format shard generation sequence sender 1:72:42".
type notice struct {
	position
	shard  int
	sender string
	keys   []string
}

func parseNotice(text string) (n notice, ok bool) {
	text, known := strings.CutPrefix(text, "1 ")
	fields := strings.SplitN(text, " ", 5)
	if !known || len(fields) != 5 {
		return n, false
	}
	shard, badShard := strconv.ParseUint(fields[0], 10, 8)
	sequence, badSequence := strconv.ParseInt(fields[2], 10, 64)
	if badShard != nil || badSequence != nil || shard >= maxShards {
		return n, false
	}
	n = notice{position: position{fields[1], sequence}, shard: int(shard), sender: fields[3]}
	for rest := fields[4]; rest != ""; {
		digits, after, _ := strings.Cut(rest, ":")
		size, err := strconv.Atoi(digits)
		if err != nil || size < 0 || size > len(after) {
			return n, false
		}
		n.keys, rest = append(n.keys, after[:size]), after[size:]
	}
	return n, true
}

func (e *ear) hear(text string) {
	n, ok := parseNotice(text)
	if !ok {
		return // If it was a change, its number will be missed.
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch at := e.at[n.shard]; {
	case at.generation != n.generation || n.sequence > at.sequence+1:
		e.follower.Reset()
	case n.sequence <= at.sequence:
		return
	case n.sender != e.self:
		e.follower.Changed(n.keys)
	}
	e.move(n.shard, n.position)
}

func (e *ear) move(shard int, to position) {
	e.at[shard] = to
	e.moved.Raise()
}

// jump goes to targets without the notices on the way, which are not going to come.
func (e *ear) jump(targets *targets) { e.reach(targets, false) }

// await waits for the notices up to targets.
func (e *ear) await(ctx context.Context, targets *targets) error {
	for {
		moved := e.reach(targets, true)
		if moved == nil {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return fmt.Errorf("published changes are not arriving: %w", context.Cause(ctx))
		}
	}
}

// reach returns nil once it is at targets, and otherwise something to wait for.
func (e *ear) reach(targets *targets, patient bool) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	var behind, jumped bool
	for shard, at := range e.at {
		switch to := targets[shard].Load(); {
		case to == nil:
		case at.generation == to.generation && at.sequence >= to.sequence:
			targets[shard].Store(nil)
		case at.generation == to.generation && patient:
			behind = true
		default:
			jumped = true
			e.move(shard, *to)
			targets[shard].Store(nil)
		}
	}
	if jumped {
		e.follower.Reset()
	}
	if !behind {
		return nil
	}
	return e.moved.Next()
}
