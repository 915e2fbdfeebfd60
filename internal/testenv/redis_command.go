package testenv

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Do is [RedisServer.Try] for a command that must succeed.
func (s *RedisServer) Do(t testing.TB, command ...string) string {
	t.Helper()
	reply, err := s.Try(command...)
	if err != nil {
		t.Fatalf("%q: %v", command, err)
	}
	return reply
}

// Try runs a command on a connection of its own. The elements of an array come
// back one a line, and nil as "(nil)".
func (s *RedisServer) Try(command ...string) (reply string, err error) {
	conn, err := net.Dial("tcp", s.Address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return "", err
	}
	if s.TLS != nil {
		conn = tls.Client(conn, s.TLS)
	}
	replies := bufio.NewReader(conn)
	for _, words := range [][]string{{"AUTH", Password}, command} {
		request := fmt.Appendf(nil, "*%d\r\n", len(words))
		for _, word := range words {
			request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
		}
		if _, err := conn.Write(request); err != nil {
			return "", err
		}
		if reply, err = readRedisReply(replies); err != nil {
			return "", err
		}
	}
	return reply, nil
}

func readRedisReply(r *bufio.Reader) (string, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return "", err
	}
	kind, text := line[0], strings.TrimSuffix(line[1:], "\r\n")
	n, _ := strconv.Atoi(text)
	switch {
	case kind == '-':
		return "", errors.New(text)
	case kind == '+', kind == ':':
		return text, nil
	case n < 0:
		return "(nil)", nil
	case kind == '$':
		bulk := make([]byte, n+len("\r\n"))
		_, err := io.ReadFull(r, bulk)
		return string(bulk[:n]), err
	}
	elements := make([]string, n)
	for i := range elements {
		if elements[i], err = readRedisReply(r); err != nil {
			return "", err
		}
	}
	return strings.Join(elements, "\n"), nil
}

// await repeats a command until its reply satisfies holds.
func (s *RedisServer) await(holds func(reply string) bool, command ...string) error {
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		reply, err := s.Try(command...)
		switch {
		case err == nil && holds(reply):
			return nil
		case time.Now().After(deadline):
			return errors.Join(fmt.Errorf("gave up waiting for Redis at %s, whose reply to %q is %q", s.Address, command, reply), err)
		}
	}
}

func redisSays(text string) func(reply string) bool {
	return func(reply string) bool { return strings.Contains(reply, text) }
}
