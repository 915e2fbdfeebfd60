package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/weirflow/weir/bench/internal/rig"
)

// A request is a pipeline of XADDs. Redis syncs once for each turn of its event
// loop, over all connections, before it answers.
var redisProtocol = protocol{
	encode: func(_ int, events [][]byte) (request []byte) {
		for _, event := range events {
			request = appendCommand(request, "XADD", "s", "*", "e", string(event))
		}
		return request
	},
	awaitAck: func(c *conn, n int) error {
		for range n {
			if _, err := readString(c); err != nil {
				return err
			}
		}
		return nil
	},
}

func redisAcked(perRequest int, d time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		addr, port, err := rig.FreeAddress()
		if err != nil {
			return 0, err
		}
		// No snapshot or rewrite runs beside the load.
		redis, err := rig.StartServer(ctx, dir, rig.Listening(addr), "redis-server", "--bind", "127.0.0.1", "--port", port,
			"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0")
		if err != nil {
			return 0, err
		}
		defer redis.Kill()
		l := &load{protocol: redisProtocol, perRequest: perRequest}
		if err := l.runFor(ctx, addr, d); err != nil {
			return 0, err
		}
		rate := l.rate()
		return rate, auditRedis(ctx, addr, newAudit(l))
	}
}

func auditRedis(ctx context.Context, addr string, a *audit) error {
	c, err := dial(ctx, addr)
	if err != nil {
		return err
	}
	for from := "-"; ; {
		if _, err := c.Write(appendCommand(nil, "XRANGE", "s", from, "+", "COUNT", "10000")); err != nil {
			return err
		}
		header, err := readHeader(c, '*')
		if err != nil {
			return err
		}
		entries, err := strconv.Atoi(string(header))
		if err != nil {
			return err
		}
		if entries == 0 {
			return a.verdict()
		}
		for range entries {
			id, event, err := readEntry(c)
			if err != nil {
				return err
			}
			from = "(" + id
			a.see(event)
		}
	}
}

// readEntry reads [id, [field, event]].
func readEntry(c *conn) (id string, event []byte, err error) {
	if _, err := readHeader(c, '*'); err != nil {
		return "", nil, err
	}
	text, err := readString(c)
	if err != nil {
		return "", nil, err
	}
	id = string(text)
	if _, err := readHeader(c, '*'); err != nil {
		return "", nil, err
	}
	if _, err := readString(c); err != nil {
		return "", nil, err
	}
	event, err = readString(c)
	return id, event, err
}

func appendCommand(b []byte, words ...string) []byte {
	b = fmt.Appendf(b, "*%d\r\n", len(words))
	for _, word := range words {
		b = fmt.Appendf(b, "$%d\r\n%s\r\n", len(word), word)
	}
	return b
}

func readHeader(c *conn, kind byte) ([]byte, error) {
	line, err := c.line()
	if err != nil {
		return nil, err
	}
	if len(line) == 0 || line[0] != kind {
		return nil, fmt.Errorf("redis answered %q", line)
	}
	return line[1:], nil
}

func readString(c *conn) ([]byte, error) {
	length, err := readHeader(c, '$')
	if err != nil {
		return nil, err
	}
	return c.payload(length, len("\r\n"))
}
