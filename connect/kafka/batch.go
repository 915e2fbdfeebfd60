package kafka

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Records stay as the broker sent them until they are asked for. franz-go's own
// consumer decompresses each response whole, which no setting can bound.

// The bits of a batch's attributes.
const (
	codecMask     = 0b111
	logAppendTime = 1 << 3
	transactional = 1 << 4
	control       = 1 << 5
)

// The places in a batch at which each of its first fields ends.
const (
	offsetEnd = 8
	lengthEnd = 12
	magicEnd  = 17
	crcEnd    = 21
)

// A chunk is the batches of one partition in one response.
type chunk struct {
	batches []kmsg.RecordBatch
	next    int64 // past the last batch, though it be one that was left out
	bytes   int
}

type abortion = kmsg.FetchResponseTopicPartitionAbortedTransaction

// split returns the whole batches in data, but for markers and aborted transactions.
// With an error, it returns those before the one at fault.
func split(data []byte, aborted []abortion) (c chunk, err error) {
	slices.SortFunc(aborted, func(a, b abortion) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	for c.bytes = len(data); len(data) >= magicEnd; {
		size := lengthEnd + int64(binary.BigEndian.Uint32(data[offsetEnd:]))
		if size > int64(len(data)) {
			break // The broker cuts its answer at the limit.
		}
		var b kmsg.RecordBatch
		if magic := data[magicEnd-1]; magic != 2 {
			return c, fmt.Errorf("its format is %d, and only that of Kafka 0.11 and later is read", magic)
		} else if b.ReadFrom(data[:size]) != nil || uint32(b.CRC) != crc32.Checksum(data[crcEnd:size], castagnoli) {
			return c, errDamaged
		}
		data, c.next = data[size:], b.FirstOffset+int64(b.LastOffsetDelta)+1

		for ; len(aborted) > 0 && aborted[0].FirstOffset < c.next; aborted = aborted[1:] {
			aborting[aborted[0].ProducerID] = true
		}
		if b.Attributes&control != 0 {
			delete(aborting, b.ProducerID)
		} else if b.NumRecords > 0 && (b.Attributes&transactional == 0 || !aborting[b.ProducerID]) {
			c.batches, c.bytes = append(c.batches, b), c.bytes+int(unsafe.Sizeof(b))
		}
	}
	return c, nil
}

// parseRecord fills r from what follows a record's length, and reports whether that
// was well formed.
func parseRecord(r *kgo.Record, batch *kmsg.RecordBatch, b []byte) bool {
	f := fields{b: b, at: 1} // The first byte is unused.
	millis := batch.FirstTimestamp + f.number()
	if batch.Attributes&logAppendTime != 0 {
		millis = batch.MaxTimestamp
	}
	r.Timestamp = time.UnixMilli(millis)
	if millis == -1 {
		r.Timestamp = time.Time{} // The producer gave none.
	}
	r.Offset = batch.FirstOffset + int64(int32(f.number()))
	r.Key, r.Value, r.Headers = f.bytes(), f.bytes(), r.Headers[:0]
	for n := f.number(); n > 0 && f.at <= len(b); n-- {
		// Neighbours mostly have the same headers, whose names then need no copy.
		r.Headers = slices.Grow(r.Headers, 1)[:len(r.Headers)+1]
		h := &r.Headers[len(r.Headers)-1]
		if name := f.bytes(); h.Key != string(name) {
			h.Key = string(name)
		}
		h.Value = f.bytes()
	}
	return f.at == len(b)
}

// fields reads a record. After a field that is cut short, at is past the end.
type fields struct {
	b  []byte
	at int
}

func (f *fields) number() int64 {
	var u uint64
	for shift := 0; f.at < len(f.b) && shift < 64; shift += 7 {
		c := f.b[f.at]
		u, f.at = u|uint64(c&0x7f)<<shift, f.at+1
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1)
		}
	}
	f.at = len(f.b) + 1
	return 0
}

func (f *fields) bytes() []byte {
	n := f.number()
	if n < 0 {
		return nil
	}
	if n > int64(len(f.b)-f.at) {
		f.at = len(f.b) + 1
		return nil
	}
	f.at += int(n)
	return f.b[f.at-int(n) : f.at : f.at]
}
