package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/weirflow/weir/bench/internal/rig"
)

const natsConfig = `
listen: %q
jetstream: {store_dir: ".", sync_interval: always}
`

// A request is a plain publish, or an atomic batch whose last message commits it
// and asks for the only acknowledgement.
var natsProtocol = protocol{
	greet: natsGreet,
	encode: func(sender int, events [][]byte) (request []byte) {
		if len(events) == 1 {
			return natsPublish("s", sender, string(events[0]))
		}
		for i, event := range events {
			reply, header := "", fmt.Sprintf("NATS/1.0\r\nNats-Batch-Id: %d\r\nNats-Batch-Sequence: %d\r\n", sender, i+1)
			if i == len(events)-1 {
				reply, header = fmt.Sprintf("inbox.%d ", sender), header+"Nats-Batch-Commit: 1\r\n"
			}
			header += "\r\n"
			request = fmt.Appendf(request, "HPUB s %s%d %d\r\n%s%s\r\n", reply, len(header), len(header)+len(event), header, event)
		}
		return request
	},
	awaitAck: func(c *conn, _ int) error { return natsAwaitReply(c) },
}

func natsAcked(perRequest int, d time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		addr, _, err := rig.FreeAddress()
		if err != nil {
			return 0, err
		}
		if err := os.WriteFile(filepath.Join(dir, "nats.conf"), fmt.Appendf(nil, natsConfig, addr), 0o600); err != nil {
			return 0, err
		}
		nats, err := rig.StartServer(ctx, dir, rig.Listening(addr), rig.Tool("nats-server"), "--config", "nats.conf")
		if err != nil {
			return 0, err
		}
		defer nats.Kill()
		admin, err := dial(ctx, addr)
		if err != nil {
			return 0, err
		}
		if err := natsGreet(admin, natsAdmin); err != nil {
			return 0, err
		}
		if err := natsCall(admin, "STREAM.CREATE.s", `{"name":"s","storage":"file","allow_atomic":true}`); err != nil {
			return 0, err
		}
		l := &load{protocol: natsProtocol, perRequest: perRequest}
		if err := l.runFor(ctx, addr, d); err != nil {
			return 0, err
		}
		rate := l.rate()
		return rate, auditNATS(admin, newAudit(l))
	}
}

// natsAdmin numbers the inbox of the connection that is not a sender.
const natsAdmin = senders

func auditNATS(c *conn, a *audit) error {
	const consumer = `{"stream_name":"s","config":{"name":"audit","ack_policy":"none","mem_storage":true}}`
	if err := natsCall(c, "CONSUMER.CREATE.s.audit", consumer); err != nil {
		return err
	}
	const page = 5000
	pull := natsPublish("$JS.API.CONSUMER.MSG.NEXT.s.audit", natsAdmin, fmt.Sprintf(`{"batch":%d,"no_wait":true}`, page))
	for {
		if _, err := c.Write(pull); err != nil {
			return err
		}
		for range page {
			message, err := natsReceive(c)
			if err != nil {
				return err
			}
			if bytes.HasPrefix(message, []byte("NATS/1.0 40")) { // The status for no more messages.
				return a.verdict()
			}
			a.see(message[max(0, len(message)-eventSize):]) // Headers come first.
		}
	}
}

func natsGreet(c *conn, inbox int) error {
	_, err := fmt.Fprintf(c, "CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\nSUB inbox.%d 1\r\n", inbox)
	return err
}

func natsPublish(subject string, inbox int, payload string) []byte {
	return fmt.Appendf(nil, "PUB %s inbox.%d %d\r\n%s\r\n", subject, inbox, len(payload), payload)
}

func natsCall(c *conn, api, request string) error {
	if _, err := c.Write(natsPublish("$JS.API."+api, natsAdmin, request)); err != nil {
		return err
	}
	return natsAwaitReply(c)
}

func natsAwaitReply(c *conn) error {
	reply, err := natsReceive(c)
	if err == nil && (!bytes.HasPrefix(reply, []byte("{")) || bytes.Contains(reply, []byte(`"error"`))) {
		return fmt.Errorf("nats answered %q", reply)
	}
	return err
}

// natsReceive returns the next message, headers and all.
func natsReceive(c *conn) ([]byte, error) {
	for {
		line, err := c.line()
		if err != nil {
			return nil, err
		}
		switch verb, _, _ := bytes.Cut(line, []byte(" ")); string(verb) {
		case "MSG", "HMSG":
			return c.payload(line[bytes.LastIndexByte(line, ' ')+1:], len("\r\n"))
		case "PING":
			if _, err := io.WriteString(c, "PONG\r\n"); err != nil {
				return nil, err
			}
		case "-ERR":
			return nil, errors.New(string(line))
		}
	}
}
