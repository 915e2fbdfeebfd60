package myfeed

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// A parser decodes the events of one connection.
type parser struct {
	*replication.BinlogParser
	trailer int // the length of an event's checksum
	zstd    *zstd.Decoder
	inner   *bufio.Reader
}

func newParser(mariaDB bool) *parser {
	p := &parser{BinlogParser: replication.NewBinlogParser()}
	if mariaDB {
		p.SetFlavor(mysql.MariaDBFlavor)
	}
	p.SetTimestampStringLocation(time.UTC)
	p.SetRenderJSONAsMySQLText(true)
	return p
}

// parse returns an error with none of the event's bytes, which are the user's data.
func parse[E replication.Event](p *parser, e event) (parsed E, err error) {
	defer func() {
		// The library panics on a column of a type that it does not know.
		if recover() != nil || err != nil {
			err = fmt.Errorf("the binlog's %v that ends at %d cannot be decoded", e.EventType, e.LogPos)
		}
	}()
	whole, err := p.Parse(e.raw)
	if err != nil {
		return parsed, err
	}
	return whole.Event.(E), nil
}

func (p *parser) setFormat(e event) error {
	format, err := parse[*replication.FormatDescriptionEvent](p, e)
	p.trailer = 0
	if err == nil && format.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32 {
		p.trailer = replication.BinlogChecksumLength
	}
	return err
}

// unpack yields the events of one of MySQL's compressed transactions. The library
// would hold them all in memory at once.
func (p *parser) unpack(payload event) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		err := p.openPayload(payload.body()[:len(payload.body())-p.trailer])
		for err == nil {
			var e event
			if e, err = p.nextInPayload(); err == nil && !yield(e, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(event{}, fmt.Errorf("the compressed transaction that ends at %d: %w", payload.LogPos, err))
		}
	}
}

func (p *parser) openPayload(body []byte) (err error) {
	compressed := true
	for len(body) > 2 && body[0] != replication.OTW_PAYLOAD_HEADER_END_MARK { // A field is its type, its length and its value.
		if body[0] == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compressed = body[2] == replication.ZSTD
		}
		body = body[min(2+int(body[1]), len(body)-1):]
	}
	if p.zstd == nil { // With no concurrency it starts nothing, and need not be closed.
		if p.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)); err != nil {
			return err
		}
		p.inner = bufio.NewReader(nil)
	}
	if !compressed {
		p.inner.Reset(bytes.NewReader(body[1:]))
		return nil
	}
	p.inner.Reset(p.zstd)
	return p.zstd.Reset(bytes.NewReader(body[1:]))
}

// nextInPayload gives an event room for the checksum that the parser expects.
func (p *parser) nextInPayload() (event, error) {
	const sizeAt = 9
	header, err := p.inner.Peek(replication.EventHeaderSize)
	if err != nil {
		return event{}, err
	}
	size := int(binary.LittleEndian.Uint32(header[sizeAt:]))
	raw := make([]byte, max(size, len(header))+p.trailer)
	if _, err := io.ReadFull(p.inner, raw[:len(raw)-p.trailer]); err != nil {
		return event{}, err
	}
	binary.LittleEndian.PutUint32(raw[sizeAt:], uint32(len(raw)))
	return newEvent(raw)
}
