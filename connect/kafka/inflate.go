package kafka

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

// An inflater decompresses one batch at a time, a piece at a time.
type inflater struct {
	// most bounds what has to be held whole: a record, a snappy block or a zstd window.
	most int

	batch  *kmsg.RecordBatch
	stream io.Reader
	at     int64 // in the stream
	// spare is the buffer of the last cursor that had finished with one.
	spare []byte

	input  bytes.Reader
	gzip   gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
	snappy snappyReader
}

// wholeBytes returns an inflater's most, for a reader that may hold so much. Eight MiB
// is the window of zstd's highest ordinary level.
func wholeBytes(maxBytes int) int { return max(maxBytes, 8<<20) }

func tooSwollen(most int) error {
	return fmt.Errorf("it is %w to decompress in %d bytes: raise MaxBytes, or a relay's memory", weir.ErrTooLarge, most)
}

// appendTo appends to b up to n bytes of a batch's records, from a place in them.
// Fewer than n is the end. Turning to another batch and back starts this one again.
func (f *inflater) appendTo(b []byte, batch *kmsg.RecordBatch, from int64, n int) (_ []byte, err error) {
	if f.batch != batch || f.at != from {
		f.batch = nil
		if f.stream, err = f.open(batch); err == nil {
			_, err = io.CopyN(io.Discard, f.stream, from)
		}
		if err != nil {
			return nil, f.blame(err)
		}
	}
	had := len(b)
	for goal := had + n; len(b) < goal && err == nil; {
		if len(b) == cap(b) {
			b = append(make([]byte, 0, min(goal, max(2*len(b), 4*len(batch.Records)))), b...)
		}
		var read int
		read, err = f.stream.Read(b[len(b):min(cap(b), goal)])
		b = b[:len(b)+read]
	}
	f.batch, f.at = batch, from+int64(len(b)-had)
	if err != io.EOF { //nolint:errorlint // Readers return it bare.
		return b, f.blame(err)
	}
	if f.at > 1<<20 {
		*f = inflater{most: f.most} // The decompressor may have grown as large.
	}
	f.batch, f.stream, f.snappy.blocks = nil, nil, nil
	f.input.Reset(nil)
	return b, nil
}

func (f *inflater) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case isAny(err, weir.ErrTooLarge, zstd.ErrWindowSizeExceeded, zstd.ErrDecoderSizeExceeded):
		return tooSwollen(f.most)
	}
	return fmt.Errorf("%w: %w", errDamaged, err)
}

func (f *inflater) open(batch *kmsg.RecordBatch) (_ io.Reader, err error) {
	f.input.Reset(batch.Records)
	switch codec := kgo.CompressionCodecType(batch.Attributes & codecMask); codec {
	case kgo.CodecGzip:
		return &f.gzip, f.gzip.Reset(&f.input)
	case kgo.CodecSnappy:
		f.snappy.reset(batch.Records, f.most)
		return &f.snappy, nil
	case kgo.CodecLz4:
		if f.lz4 == nil {
			f.lz4 = lz4.NewReader(nil)
		}
		f.lz4.Reset(&f.input)
		return f.lz4, nil
	case kgo.CodecZstd:
		if f.zstd == nil {
			// Without concurrency it has no goroutine, and needs no Close.
			if f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(uint64(f.most))); err != nil {
				return nil, err
			}
		}
		return f.zstd, f.zstd.Reset(&f.input)
	default:
		return nil, fmt.Errorf("unknown compression %d", codec)
	}
}

// A snappyReader reads one bare block, as most clients send, or Java's header and
// then blocks with their lengths. Libraries decode only the whole of either.
type snappyReader struct {
	blocks []byte
	framed bool
	most   int

	block, unread []byte
}

const javaMagic, javaHeaderBytes = "\x82SNAPPY\x00", 16

func (r *snappyReader) reset(data []byte, most int) {
	*r = snappyReader{blocks: data, most: most, block: r.block}
	if r.framed = len(data) >= javaHeaderBytes && bytes.HasPrefix(data, []byte(javaMagic)); r.framed {
		r.blocks = data[javaHeaderBytes:]
	}
}

func (r *snappyReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		block, size, err := r.next()
		if err != nil {
			return 0, err
		}
		if size <= len(p) {
			decoded, err := s2.Decode(p, block)
			return len(decoded), err
		}
		if r.block, err = s2.Decode(r.block, block); err != nil {
			return 0, err
		}
		r.unread = r.block
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// next returns a block, and the size that it will decode to.
func (r *snappyReader) next() (block []byte, size int, err error) {
	switch block = r.blocks; {
	case len(block) == 0:
		return nil, 0, io.EOF
	case !r.framed:
		r.blocks = nil
	case len(block) < 4 || int64(binary.BigEndian.Uint32(block)) > int64(len(block)-4):
		return nil, 0, errors.New("a snappy block is cut short")
	default:
		end := 4 + binary.BigEndian.Uint32(block)
		block, r.blocks = block[4:end], block[end:]
	}
	if size, err = s2.DecodedLen(block); size > r.most {
		err = weir.ErrTooLarge
	}
	return block, size, err
}
