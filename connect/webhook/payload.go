package webhook

import (
	"bytes"
	"context"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/weirflow/weir/internal/await"
)

// A payload is the body of a request, in pieces. It shares the messages' bytes,
// which never change, but not the caller's slice: net/http may go on reading a
// body after the request has returned.
type payload [][]byte

func (p payload) add(piece []byte) payload {
	if len(piece) == 0 {
		return p
	}
	return append(p, piece)
}

func (p payload) size() (n int64) {
	for _, piece := range p {
		n += int64(len(piece))
	}
	return n
}

func (p payload) open() io.ReadCloser {
	if len(p) == 1 {
		// net/http sends a reader of this type in the same write as the headers.
		return io.NopCloser(bytes.NewReader(p[0]))
	}
	return io.NopCloser(&payloadReader{rest: p})
}

type payloadReader struct {
	piece []byte
	rest  payload
}

func (r *payloadReader) Read(buf []byte) (n int, err error) {
	for {
		copied := copy(buf[n:], r.piece)
		n, r.piece = n+copied, r.piece[copied:]
		switch {
		case len(r.piece) > 0:
			return n, nil
		case len(r.rest) == 0:
			return n, io.EOF
		}
		r.piece, r.rest = r.rest[0], r.rest[1:]
	}
}

var (
	// A compressor takes about a megabyte, and more of them than processors
	// would be no faster.
	compressing = make(await.Turn, runtime.GOMAXPROCS(0))
	compressors = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // Only an unknown level fails.
		return w
	}}
)

func (p payload) gzip(ctx context.Context) (payload, error) {
	if compressing.Take(ctx) != nil {
		return nil, ctx.Err()
	}
	defer compressing.Release()
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)

	var out bytes.Buffer
	w.Reset(&out)
	for _, piece := range p {
		if _, err := w.Write(piece); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return payload{out.Bytes()}, err
}
