package httplimit

import (
	"bufio"
	"context"
	"io"
	"io/fs"
	"net"
	"net/http"

	"github.com/weirflow/weir/limit"
)

// buffered is how much of a response net/http takes without waiting for the client.
const buffered = 2 << 10

// An exchange is a handler's response writer, watched for how the request ends.
type exchange struct {
	http.ResponseWriter
	ctx     context.Context
	slot    slot
	body    requestBody
	status  int // Zero until the handler has chosen one.
	written int
}

// answered ends the server's part of the work. Only answers that load could cause
// count against it: a client can bring about a 500 or a 429 at will, and must not
// be able to lower the limit for everyone.
func (e *exchange) answered() {
	switch {
	case e.ctx.Err() != nil:
		e.slot.release(context.Canceled)
	case e.status == http.StatusServiceUnavailable, e.status == http.StatusGatewayTimeout:
		e.slot.release(limit.ErrOverloaded)
	case e.status >= http.StatusBadRequest:
		e.slot.discard()
	default:
		e.slot.release(nil)
	}
}

func (e *exchange) WriteHeader(status int) {
	if e.status < http.StatusOK && e.written == 0 {
		e.status = status
	}
	e.Header().Del(UnprocessedHeader) // A proxy has it from its backend, and may have had effects of its own.
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(p []byte) (int, error) {
	if e.written += len(p); e.written <= buffered {
		return e.ResponseWriter.Write(p)
	}
	return onClient(&e.slot, func() (int, error) { return e.ResponseWriter.Write(p) })
}

// ReadFrom keeps sendfile within a handler's reach. With any source but a file, the
// time that it takes may be the server's own.
func (e *exchange) ReadFrom(r io.Reader) (int64, error) {
	source := r
	if limited, ok := r.(*io.LimitedReader); ok {
		source = limited.R
	}
	if _, file := source.(fs.File); !file {
		return io.Copy(struct{ io.Writer }{e}, r)
	}
	return onClient(&e.slot, func() (int64, error) { return io.Copy(e.ResponseWriter, r) })
}

func (e *exchange) Flush() { _ = e.FlushError() } // The next Write reports it.

func (e *exchange) FlushError() error {
	e.answered()
	return http.NewResponseController(e.ResponseWriter).Flush()
}

func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(e.ResponseWriter).Hijack()
	if err == nil {
		e.answered()
	}
	return conn, buffers, err
}

// CloseNotify is deprecated, but frameworks that stream assert that a writer has it.
func (e *exchange) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(e.ctx, func() { gone <- true })
	return gone
}

// Unwrap is for [http.ResponseController].
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

type requestBody struct {
	io.ReadCloser
	slot *slot
}

func (b *requestBody) Read(p []byte) (int, error) {
	return onClient(b.slot, func() (int, error) { return b.ReadCloser.Read(p) })
}
