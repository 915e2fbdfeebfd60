package relay

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// The limits on a request's first line and headers. net/http has none on their number, and
// keeps some 150 bytes for a line of five, for as long as the client holds back the rest.
const (
	maxHeadBytes = 8 << 10
	maxHeadLines = 100
	// maxTrailerBytes is for the headers that may end a chunked body, which nothing here reads.
	maxTrailerBytes = 512
	// readAhead is the size of net/http's buffer. A larger read is straight into a body.
	readAhead = 4 << 10
	// linesAhead is the most lines that go into that buffer at once. Nobody can tell yet
	// whether they are of a body, or of the head of a request behind it.
	linesAhead = 32
)

var errHeadTooLarge = errors.New("the headers are over the limit of 100 lines or 8 KiB")

// A head is what has been read of a request before net/http has all of its headers.
type head struct {
	bytes, lines int
	parsed       bool
}

func (h head) tooLarge() bool { return h.bytes > maxHeadBytes || h.lines > maxHeadLines }

// checkHead is exact, where [conn.Read] only stops a head that is yet to end.
func checkHead(req *http.Request) error {
	h := head{bytes: len(req.RequestURI), lines: 1 + len(req.Trailer)}
	for name, values := range req.Header {
		for _, value := range values {
			h.bytes, h.lines = h.bytes+len(name)+len(value), h.lines+1
		}
	}
	if h.tooLarge() {
		return errHeadTooLarge
	}
	return nil
}

// Read keeps from net/http a head that is too large. That has to be done above TLS, so the
// server cannot see that there is any, and the handshake is made here too.
func (c *conn) Read(p []byte) (n int, err error) {
	if c.handshake != nil {
		err := c.handshake()
		c.handshake = nil
		if err != nil {
			return 0, io.EOF
		}
		c.resume() // It is a stranger no more.
		c.awaitFor(headerSilence)
	}
	// If net/http is back for more, all that it has had so far is head.
	if !c.head.parsed && c.head.tooLarge() {
		c.refuseHead()
		return 0, io.EOF
	}
	// Within a body, it leaves much in its buffer only as it gathers trailers. A read
	// of one byte is how it watches for the client to leave.
	if c.head.parsed && len(p) > 1 && readAhead-len(p) > maxTrailerBytes {
		return 0, errHeadTooLarge
	}
	if len(c.ahead) > 0 {
		n = len(firstLines(c.ahead[:min(len(c.ahead), len(p))]))
		if c.ahead = c.ahead[copy(p, c.ahead[:n]):]; len(c.ahead) == 0 {
			c.ahead = nil
		}
	} else if n, err = c.Conn.Read(p); len(p) <= readAhead {
		if first := len(firstLines(p[:n])); first < n {
			n, err, c.ahead = first, nil, bytes.Clone(p[first:n]) // An error will come again.
		}
	}
	if !c.head.parsed {
		c.head.bytes, c.head.lines = c.head.bytes+n, c.head.lines+linesIn(p[:n])
	}
	return n, err
}

// linesIn counts four commas as a line, since net/http keeps each name in a list of trailers.
func linesIn(text []byte) int {
	return bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte(","))/4
}

func firstLines(text []byte) []byte {
	for linesIn(text) > linesAhead {
		text = text[:len(text)/2]
	}
	return text
}

func (c *conn) refuseHead() {
	const answer = "HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{\"error\":%q}\n"
	fmt.Fprintf(c, answer, errHeadTooLarge)
	// To close with bytes unread would reset the connection, and might lose the answer.
	if c.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(patience)) == nil {
		_, _ = io.CopyN(io.Discard, c.Conn, 1<<20)
	}
}

// shakeHands does what net/http does for a connection that it knows to be TLS.
func (l *listener) shakeHands(secure *tls.Conn) error {
	err := secure.Handshake()
	if err == nil {
		return nil
	}
	if bad, ok := errors.AsType[tls.RecordHeaderError](err); ok && bad.Conn != nil && bad.RecordHeader[0] >= 'A' && bad.RecordHeader[0] <= 'Z' {
		fmt.Fprint(bad.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n")
	}
	l.log.Printf("TLS handshake error from %s: %v", secure.RemoteAddr(), err)
	return err
}
