package wire

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/weirflow/weir"
)

// A record is one message: a byte that names its optional parts, those parts in
// this order, and the body. A string is a uvarint length and that many bytes.
const (
	partID      = 1 << iota // origin, 16 bytes; partition as a u32, uvarint; offset, uvarint
	partTime                // Unix seconds as a u64, uvarint; nanoseconds, uvarint
	partEventID             // string
	partKey                 // string
	partHeaders             // uvarint count, then two strings for each
	allParts    = 1<<iota - 1
)

// maxHeaders keeps a small record from decoding into a large message.
const maxHeaders = 1024

// recordBound is no less than the size of m's record.
func recordBound(m *weir.Message) int { return m.Bytes() + 64 + 8*len(m.Headers) }

// checkLimits returns an error for a message that the protocol cannot carry.
func checkLimits(m *weir.Message) error {
	switch {
	case len(m.Headers) > maxHeaders:
		return fmt.Errorf("%w: a message has %d headers and the limit is %d", weir.ErrTooLarge, len(m.Headers), maxHeaders)
	case recordBound(m) > maxWhole:
		return fmt.Errorf("%w: a message has %d bytes and the limit is %d MiB", weir.ErrTooLarge, m.Bytes(), maxWhole>>20)
	}
	return nil
}

// appendHead appends m's record up to the first byte of its body.
func appendHead(b []byte, m *weir.Message) []byte {
	parts := len(b)
	b = append(b, 0)
	if m.ID != (weir.ID{}) {
		b[parts] |= partID
		b = appendPair(append(b, m.ID.Origin[:]...), uint64(uint32(m.ID.Partition)), m.ID.Offset)
	}
	if !m.Time.IsZero() {
		b[parts] |= partTime
		b = appendPair(b, uint64(m.Time.Unix()), uint64(m.Time.Nanosecond()))
	}
	if m.EventID != "" {
		b[parts] |= partEventID
		b = append(appendLength(b, len(m.EventID)), m.EventID...)
	}
	if m.Key != nil {
		b[parts] |= partKey
		b = append(appendLength(b, len(m.Key)), m.Key...)
	}
	if len(m.Headers) > 0 {
		b[parts] |= partHeaders
		b = appendLength(b, len(m.Headers))
	}
	for _, h := range m.Headers {
		b = append(appendLength(b, len(h.Name)), h.Name...)
		b = append(appendLength(b, len(h.Value)), h.Value...)
	}
	return appendLength(b, len(m.Body))
}

func appendRecord(b []byte, m *weir.Message) []byte { return append(appendHead(b, m), m.Body...) }

func appendLength(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendPair(b []byte, first, second uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, first), second)
}

var errBadRecord = violation("a record is malformed")

// records returns the messages of a batch. Their keys and bodies share its memory.
func records(batch []byte) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		for in := (fields{rest: batch}); len(in.rest) > 0; {
			var m weir.Message
			if in.record(&m); in.bad {
				yield(weir.Message{}, errBadRecord)
				return
			}
			if !yield(m, nil) {
				return
			}
		}
	}
}

// fields takes values from the front of a buffer. Once one is bad, so are the rest.
type fields struct {
	rest []byte
	bad  bool
}

func (in *fields) record(m *weir.Message) {
	parts := in.upTo(allParts)
	if parts&partID != 0 {
		copy(m.ID.Origin[:], in.bytes(uint64(len(m.ID.Origin))))
		m.ID.Partition, m.ID.Offset = int32(in.upTo(math.MaxUint32)), in.number()
	}
	if parts&partTime != 0 {
		m.Time = time.Unix(int64(in.number()), int64(in.upTo(999_999_999)))
	}
	if parts&partEventID != 0 {
		m.EventID = string(in.bytes(in.number()))
	}
	if parts&partKey != 0 {
		m.Key = in.bytes(in.number())
	}
	if parts&partHeaders != 0 {
		m.Headers = make([]weir.Header, in.upTo(maxHeaders))
	}
	for i := range m.Headers {
		m.Headers[i] = weir.Header{Name: string(in.bytes(in.number())), Value: string(in.bytes(in.number()))}
	}
	m.Body = in.bytes(in.number())
}

func (in *fields) number() uint64 { return in.upTo(math.MaxUint64) }

func (in *fields) upTo(most uint64) uint64 {
	n, size := binary.Uvarint(in.rest)
	if size <= 0 || n > most {
		*in = fields{bad: true}
		return 0
	}
	in.rest = in.rest[size:]
	return n
}

func (in *fields) bytes(n uint64) (b []byte) {
	if n > uint64(len(in.rest)) {
		*in = fields{bad: true}
		return nil
	}
	b, in.rest = in.rest[:n:n], in.rest[n:]
	return b
}
