package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

// A layout has the slots of each node, by address, as CLUSTER NODES spells them.
type layout map[string]string

// readLayout fails unless there is a node for each slot that a Cluster has
// assigned. From Redis 8 on, a client leaves out a shard whose primary is down.
func readLayout(ctx context.Context, c *conn, mode rueidis.ClientMode, nodes map[string]rueidis.Client) (layout, error) {
	l, covered, assigned := layout{}, 0, 0
	for address, node := range nodes {
		l[address] = ""
		if mode != rueidis.ClientModeCluster {
			continue
		}
		ctx, cancel := c.exchange(ctx)
		table, err := node.Do(ctx, node.B().ClusterNodes().Build()).ToString()
		cancel()
		if err != nil {
			return nil, fmt.Errorf("ask %s for its slots: %w", address, err)
		}
		own, all := readSlots(table)
		l[address], covered, assigned = strings.Join(own, " "), covered+countSlots(own), max(assigned, countSlots(all), 1)
	}
	if covered < assigned {
		return nil, errors.New("a shard of the Cluster is down, so its keys cannot be scanned")
	}
	return l, nil
}

// scanOrder puts first the nodes that are giving a slot away, so that a key on its way is met on one side or the other.
func (l layout) scanOrder() []string {
	var givers, others []string
	for address, slots := range l {
		if strings.Contains(slots, "->-") {
			givers = append(givers, address)
		} else {
			others = append(others, address)
		}
	}
	return append(givers, others...)
}

// readSlots reads the reply to CLUSTER NODES.
func readSlots(table string) (own, all []string) {
	const flags, firstSlot = 2, 8
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > firstSlot {
			all = append(all, fields[firstSlot:]...)
			if strings.Contains(fields[flags], "myself") {
				own = fields[firstSlot:]
			}
		}
	}
	return own, all
}

func countSlots(ranges []string) (n int) {
	for _, slots := range ranges {
		first, last, _ := strings.Cut(slots, "-")
		from, err := strconv.Atoi(first)
		if err != nil {
			continue // It is a slot that is being moved, which its owner lists as well.
		}
		to, _ := strconv.Atoi(cmp.Or(last, first))
		n += to - from + 1
	}
	return n
}
