package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/pierrec/lz4/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A decoder undoes a Content-Encoding.
type decoder struct {
	memory int
	// with calls use with the decoded body.
	with func(body *io.SectionReader, use func(io.Reader) error) error
}

// An encoding chooses decoders by the first bytes of a body, or refuses one that they show
// to be over a limit. Small is tried first, unless it is zero.
type encoding func(head []byte) (small, large decoder, _ error)

// errSwells is for a body that comes to more than its decoder was ready for.
var errSwells = errors.New("the body is larger than it seemed")

func always(d decoder) encoding {
	return func([]byte) (small, large decoder, _ error) { return d, d, nil }
}

var encodings = map[string]encoding{
	"": nil, "identity": nil,
	"gzip": always(gzipDecoder), "x-gzip": always(gzipDecoder),
	"deflate": always(zlibDecoder), "zlib": always(zlibDecoder),
	"zstd":   zstdFor,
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
	sent := r.body.size()
	if e == nil || sent == 0 {
		return nil
	}
	small, large, err := e(r.head(32))
	if err != nil {
		return err
	}
	// Most bodies that are sent larger than this would be decoded in vain.
	if small.with != nil && sent <= smallBody/4 {
		if err := r.decodeSmall(small); !errors.Is(err, errSwells) {
			return err
		}
	}
	return r.decodeLarge(large)
}

func (r *Request) decodeSmall(d decoder) error {
	if err := r.reserve(d.memory, smallBody); err != nil {
		return err
	}
	defer r.unreserve()
	return r.decode(d, func(plain io.Reader) error { return r.replaceBody(plain, smallBody) })
}

func (r *Request) decodeLarge(d decoder) error {
	if err := r.reserve(d.memory, MaxBody); err != nil {
		return err
	}
	defer r.unreserve()
	// What has swollen beyond belief is measured before it is written, which costs far more.
	const belief = 32
	err := r.decode(d, func(plain io.Reader) error {
		err := r.replaceBody(plain, min(belief*r.body.size(), MaxBody))
		if errors.Is(err, errSwells) {
			if n, _ := io.CopyN(io.Discard, plain, MaxBody); n+belief*r.body.size() >= MaxBody {
				return errBodyTooLarge
			}
		}
		return err
	})
	if errors.Is(err, errSwells) {
		return r.decode(d, func(plain io.Reader) error { return r.replaceBody(plain, MaxBody) })
	}
	return err
}

func (r *Request) decode(d decoder, use func(io.Reader) error) error {
	r.body.intake.makeRoomFor(d)
	return d.with(r.body.section(0, r.body.size()), use)
}

// makeRoomFor frees the last full-sized window that was beyond the budget, unless d can use it.
// The collector would come only after both were resident. Each kind has a size of its own.
func (in *Intake) makeRoomFor(d decoder) {
	if d.memory < maxWindow || d.memory <= in.working.large.total {
		return
	}
	if size := int64(d.memory); in.oversize.Swap(size) != size {
		runtime.GC()
		runtime.GC() // lz4 has a sync.Pool, which outlasts one.
	}
}

// toUTF8 obeys a byte order mark.
func (r *Request) toUTF8() error {
	// Only a body that begins outside ASCII can begin with a byte order mark, and is worth a copy.
	if head := r.head(1); len(head) == 0 || head[0] < utf8.RuneSelf {
		return nil
	}
	return r.replaceBody(transform.NewReader(r.body.section(0, r.body.size()), unicode.BOMOverride(transform.Nop)), MaxBody)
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

func (r *Request) replaceBody(with io.Reader, most int64) error {
	return r.rewrite(func(into *spool) error { return into.fill(with, most) })
}

// rewrite leaves the body as it was if it fails.
func (r *Request) rewrite(write func(into *spool) error) error {
	decoded := spool{intake: r.body.intake, priority: r.body.priority}
	if err := cmp.Or(write(&decoded), decoded.finish()); err != nil {
		decoded.release()
		return err
	}
	r.body.release()
	r.body = decoded
	return nil
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func withGzip(body *io.SectionReader, use func(io.Reader) error) error {
	z := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(z)
	if err := z.Reset(body); err != nil {
		return &unreadableError{err}
	}
	return use(z)
}

func withZlib(body *io.SectionReader, use func(io.Reader) error) error {
	z, err := zlib.NewReader(body)
	if err != nil {
		return &unreadableError{err}
	}
	return use(z)
}

func withLZ4(body *io.SectionReader, use func(io.Reader) error) error {
	z := lz4.NewReader(body)
	defer z.Reset(nil) // Its blocks go back to their pool, which they otherwise do only at the end of a body.
	return use(z)
}
