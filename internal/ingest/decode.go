package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weirflow/weir"
)

// A decoder undoes a Content-Encoding.
type decoder struct {
	memory int
	// with calls use with the decoded body.
	with func(body io.Reader, use func(io.Reader) error) error
}

func decoderFor(encoding string) (*decoder, error) {
	switch strings.ToLower(strings.TrimSpace(encoding)) {
	case "", "identity":
		return nil, nil
	case "gzip", "x-gzip":
		return &decoder{128 << 10, withGzip}, nil
	case "zstd":
		return &decoder{maxZstdWindow + 1<<20, withZstd}, nil
	}
	return nil, fmt.Errorf("%w %.40q: use gzip or zstd", ErrEncoding, encoding)
}

// decode replaces the body with its plain UTF-8.
func (r *Request) decode(d *decoder) error {
	if r.body.size() == 0 {
		return nil
	}
	if d != nil {
		release, err := r.reserve(d.memory)
		if err != nil {
			return err
		}
		err = d.with(r.body.section(0, r.body.size()), r.replaceBody)
		if release(); err != nil {
			return err
		}
	}
	// Only a body that begins outside ASCII can begin with a byte order mark, and is worth a copy.
	if head := r.head(1); len(head) == 0 || head[0] < utf8.RuneSelf {
		return nil
	}
	return r.replaceBody(transform.NewReader(r.body.section(0, r.body.size()), unicode.BOMOverride(transform.Nop)))
}

// head returns up to n bytes from the start of the body.
func (r *Request) head(n int) []byte {
	if r.body.file == nil {
		return r.body.buf[:min(n, len(r.body.buf))]
	}
	head := make([]byte, n)
	n, _ = r.body.file.ReadAt(head, 0) // An error will come again when all is read.
	return head[:n]
}

func (r *Request) replaceBody(with io.Reader) error {
	decoded := spool{intake: r.body.intake, priority: r.body.priority}
	err := cmp.Or(decoded.fill(with), decoded.finish())
	r.body.release()
	r.body = decoded
	return err
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func withGzip(body io.Reader, use func(io.Reader) error) error {
	z := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(z)
	if err := z.Reset(body); err != nil {
		return &unreadableError{err}
	}
	return use(z)
}

// maxZstdWindow is the most that RFC 9659 lets an HTTP sender ask for. Any frame
// of a body may, so it is reserved for all.
const maxZstdWindow = 8 << 20

var zstdDecoders sync.Pool

func withZstd(body io.Reader, use func(io.Reader) error) (err error) {
	z, ok := zstdDecoders.Get().(*zstd.Decoder)
	if !ok {
		z, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return err
		}
	}
	defer zstdDecoders.Put(z)
	if err = z.Reset(body); err == nil {
		err = use(z)
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return fmt.Errorf("%w: the zstd window is over the limit of 8 MiB", weir.ErrTooLarge)
	}
	return err
}
