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
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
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

// An encoding chooses a decoder by the first bytes of a body.
type encoding func(head []byte) decoder

func always(d decoder) encoding { return func([]byte) decoder { return d } }

var encodings = map[string]encoding{
	"": nil, "identity": nil,
	"gzip": always(gzipDecoder), "x-gzip": always(gzipDecoder),
	"deflate": always(zlibDecoder), "zlib": always(zlibDecoder),
	"zstd":   always(decoder{maxWindow + 1<<20, withZstd}),
	"lz4":    always(decoder{2*maxWindow + 1<<20, withLZ4}), // A block, before and after.
	"snappy": snappyFor, "x-snappy-framed": snappyFor,
}

var gzipDecoder, zlibDecoder = decoder{128 << 10, withGzip}, decoder{128 << 10, withZlib}

func encodingNamed(name string) (encoding, error) {
	e, known := encodings[strings.ToLower(strings.TrimSpace(name))]
	if !known {
		return nil, fmt.Errorf("%w %.40q: use gzip or zstd, or else deflate, snappy or lz4", ErrEncoding, name)
	}
	return e, nil
}

func (r *Request) uncompress(e encoding) error {
	if e == nil || r.body.size() == 0 {
		return nil
	}
	d := e(r.head(16))
	release, err := r.reserve(d.memory)
	if err != nil {
		return err
	}
	defer release()
	return d.with(r.body.section(0, r.body.size()), r.replaceBody)
}

// toUTF8 obeys a byte order mark.
func (r *Request) toUTF8() error {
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
	return r.rewrite(func(into *spool) error { return into.fill(with) })
}

func (r *Request) rewrite(write func(into *spool) error) error {
	decoded := spool{intake: r.body.intake, priority: r.body.priority}
	err := cmp.Or(write(&decoded), decoded.finish())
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

func withZlib(body io.Reader, use func(io.Reader) error) error {
	z, err := zlib.NewReader(body)
	if err != nil {
		return &unreadableError{err}
	}
	return use(z)
}

func withLZ4(body io.Reader, use func(io.Reader) error) error { return use(lz4.NewReader(body)) }

// maxWindow is the most that RFC 9659 lets an HTTP sender ask of zstd. Any frame
// of a body may, so it is reserved for all.
const maxWindow = 8 << 20

var zstdDecoders sync.Pool

func withZstd(body io.Reader, use func(io.Reader) error) (err error) {
	z, ok := zstdDecoders.Get().(*zstd.Decoder)
	if !ok {
		z, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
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
