package main

import (
	"bytes"
	"fmt"
)

// httpProtocol posts to path, and takes 200 for an acknowledgement.
func httpProtocol(addr, path, contentType string, encodeBody func(events [][]byte) []byte) protocol {
	return protocol{
		encode: func(_ int, events [][]byte) []byte {
			body := encodeBody(events)
			return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
				path, addr, contentType, len(body), body)
		},
		awaitAck: awaitOK,
	}
}

func awaitOK(c *conn, _ int) error {
	line, err := c.line()
	if err != nil {
		return err
	}
	var refusal string
	if !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		refusal = string(line)
	}
	length := make([]byte, 0, 8)
	for len(line) > 0 {
		if line, err = c.line(); err != nil {
			return err
		}
		if digits, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length = append(length, digits...)
		}
	}
	body, err := c.payload(length, 0)
	if refusal != "" {
		return fmt.Errorf("%s: %s", refusal, body)
	}
	return err
}
