package redis

import (
	"context"
	"sync"
	"time"
)

// leases is the claims of this instance's loads. Heartbeats renew them, so that
// a slow load keeps its keys and a dead one does not.
type leases struct {
	mu   sync.Mutex
	keys map[string][]string // by token
}

func (l *leases) hold(token string, keys []string) {
	if len(keys) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys == nil {
		l.keys = map[string][]string{}
	}
	l.keys[token] = keys
}

func (l *leases) release(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.keys, token)
}

func (l *leases) renew(ctx context.Context, s *space, lease time.Duration) error {
	var keys, tokens []string
	l.mu.Lock()
	for token, held := range l.keys {
		for _, key := range held {
			keys, tokens = append(keys, key), append(tokens, token)
		}
	}
	l.mu.Unlock()
	return s.onKeys(ctx, keys, step{
		name: "renew", args: []string{millis(lease)},
		keyArgs: func(args []string, i int) []string { return append(args, tokens[i]) },
	})
}
