package relay

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestHeadsAreLimitedOnEveryRequestOfAConnection(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	yaml, trust := certify(t, dir)
	plain, secure := start(t, t.TempDir(), ""), start(t, dir, yaml)
	request := func(headers string) string {
		body := strings.Repeat(a+"\n", 2000) // Its lines and bytes are not the head's.
		return fmt.Sprintf("POST /v1/streams/s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n%s", len(body), headers, body)
	}
	for _, excess := range []string{strings.Repeat("A: b\r\n", maxHeadLines), "A: " + strings.Repeat("b", maxHeadBytes) + "\r\n"} {
		for _, c := range []net.Conn{Must(net.Dial("tcp", plain.Address)), Must(tls.Dial("tcp", secure.Address, trust))} {
			defer c.Close()
			for range 3 {
				Must(io.WriteString(c, request(strings.Repeat("A: "+strings.Repeat("b", 80)+"\r\n", 90))))
				var answer string
				for piece := make([]byte, 1000); !strings.HasSuffix(answer, "}\n"); {
					answer += string(piece[:Must(c.Read(piece))])
				}
				Contains(t, answer, `"accepted":2000`)
			}
			Must(io.WriteString(c, request(excess)))
			answer, _ := io.ReadAll(c)
			Contains(t, string(answer), "HTTP/1.1 431 ", `{"error":"the headers are over the limit of 100 lines or 8 KiB"}`)
		}
	}
	Contains(t, secure.Do(400, "GET", "/healthz", "").Body, "HTTP request to an HTTPS server")
}

const postHead = "POST /v1/streams/s HTTP/1.1\r\nHost: localhost\r\n"

func TestNoWayRoundTheLimitOnHeaders(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "")
	body := strings.Repeat("{}\n", 500)
	sized := fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", postHead, len(body), body)
	chunked := fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body)
	var names []string
	for i := range 700 {
		names = append(names, fmt.Sprint("n", i))
	}
	lines := strings.Join(names[:300], ":\r\n") + ":\r\n"
	for name, c := range map[string]struct {
		sent  string
		codes []int
	}{
		"good requests together":        {sized + postHead + chunked + sized, []int{200, 200, 200}},
		"one that expects a 100":        {postHead + "Expect: 100-continue\r\n" + chunked + sized, []int{100, 200, 200}},
		"a chunk for each line":         {postHead + "Transfer-Encoding: chunked\r\n\r\n" + strings.Repeat("3\r\n{}\n\r\n", 3000) + "0\r\n\r\n" + sized, []int{200, 200}},
		"behind a request":              {sized + postHead + lines + "\r\n", []int{200, 431}},
		"behind a request, unfinished":  {sized + postHead + lines, []int{200, 431}},
		"behind chunks, unfinished":     {postHead + chunked + postHead + lines, []int{200, 431}},
		"a trailer":                     {postHead + strings.TrimSuffix(chunked, "\r\n") + "A: b\r\n\r\n" + sized, []int{200, 200}},
		"many trailers":                 {postHead + strings.TrimSuffix(chunked, "\r\n") + lines + "\r\n", []int{400}},
		"trailers that are only listed": {postHead + "Trailer: " + strings.Join(names[:200], ",") + "\r\n" + chunked, []int{431}},
		"a longer list, unfinished":     {postHead + "Trailer: " + strings.Join(names, ","), []int{431}},
	} {
		conn := Must(net.Dial("tcp", f.Address))
		defer conn.Close()
		Equal(t, "error", conn.SetDeadline(time.Now().Add(20*time.Second)), nil)
		Must(io.WriteString(conn, c.sent))
		answers := bufio.NewReader(conn)
		for _, code := range c.codes {
			answer, err := http.ReadResponse(answers, nil)
			Equal(t, name, err, nil)
			Equal(t, name, answer.StatusCode, code)
			answer.Body.Close()
		}
	}
}
