package redis

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// leases is the claims of this instance's loads. Heartbeats renew them, so that
// a slow load keeps its keys and a dead one does not.
type leases struct {
	mu   sync.Mutex
	held claims
	// abandoned is those that a failure may have left, with others waiting for them.
	abandoned claims
}

// claims has keys by token.
type claims map[string][]string

func (c *claims) add(token string, keys []string) {
	if *c == nil {
		*c = claims{}
	}
	(*c)[token] = keys
}

// extend returns a step that has the claims lapse after lease.
func (c claims) extend(lease time.Duration) (keys []string, _ step) {
	var tokens []string
	for token, held := range c {
		for _, key := range held {
			keys, tokens = append(keys, key), append(tokens, token)
		}
	}
	return keys, step{
		name: "renew", args: []string{millis(lease)},
		keyArgs: func(args []string, i int) []string { return append(args, tokens[i]) },
	}
}

func (l *leases) hold(token string, keys []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held.add(token, keys)
}

func (l *leases) end(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, token)
}

func (l *leases) abandon(token string, keys []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.abandoned.add(token, keys)
}

func (l *leases) renew(ctx context.Context, s *space, lease time.Duration) error {
	l.mu.Lock()
	held, keep := l.held.extend(lease)
	abandoned, release := l.abandoned.extend(0)
	released := slices.Collect(maps.Keys(l.abandoned))
	l.mu.Unlock()
	if err := cmp.Or(s.onKeys(ctx, held, keep), s.onKeys(ctx, abandoned, release)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, token := range released {
		delete(l.abandoned, token)
	}
	return nil
}
