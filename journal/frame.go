package journal

import (
	"hash/crc32"

	"github.com/weirflow/weir"
)

// A segment file is a sealed segmentHeader and then frames. An append is one
// or more frames, so that a reader never holds much more than it asked for:
//
//	0  header checksum u32    covers bytes 4 to 31, the segment and the position
//	4  payload checksum u32
//	8  payload length u32
//	12 message count u16
//	14 flags u16
//	16 offset of the first message u64
//	24 time of the append, Unix nanoseconds i64
//	32 payload: a producer entry if flagged, then the records
const (
	segmentHeaderSize = envelopeSize + 32
	frameHeaderSize   = 32
	// frameTarget is the payload size at which a frame is closed. With the message that
	// passes it, most frames still fit Go's largest size class.
	frameTarget = 31 << 10

	flagLast     = 1 << 0 // the frame completes its append
	flagProducer = 1 << 1
)

type segmentHeader struct {
	Origin weir.Origin
	Base   uint64
	// Before is the time of the last append to the segment before this one.
	Before int64
}

// A position is a boundary between frames.
type position struct {
	Byte   int64
	Offset uint64
}

func startOf(base uint64) position { return position{segmentHeaderSize, base} }

type frame struct {
	checksum uint32
	length   int
	count    int
	flags    uint16
	offset   uint64
	time     int64
}

// recordsAt returns where in the payload the records begin.
func (f frame) recordsAt() int {
	if f.flags&flagProducer != 0 {
		return producerEntrySize
	}
	return 0
}

// A salt ties checksums to one segment of one journal. With the position mixed
// in, stale blocks and frames quoted inside a message do not pass for frames.
type salt uint32

func saltFor(origin weir.Origin, base uint64) salt {
	return salt(checksum(order.AppendUint64(origin[:], base)))
}

func (s salt) sum(header []byte, at int64) uint32 {
	return crc32.Update(uint32(s), castagnoli, header[4:frameHeaderSize]) ^ uint32(at)
}

// finishFrame fills in the header at the front of buf, whose rest, and then more, is the payload.
func finishFrame(buf, more []byte, f frame, s salt, at int64) {
	payload := buf[frameHeaderSize:]
	order.PutUint32(buf[4:], crc32.Update(checksum(payload), castagnoli, more))
	order.PutUint32(buf[8:], uint32(len(payload)+len(more)))
	order.PutUint16(buf[12:], uint16(f.count))
	order.PutUint16(buf[14:], f.flags)
	order.PutUint64(buf[16:], f.offset)
	order.PutUint64(buf[24:], uint64(f.time))
	order.PutUint32(buf, s.sum(buf, at))
}

func parseFrame(header []byte, s salt, at int64) (f frame, ok bool) {
	f = frame{
		checksum: order.Uint32(header[4:]),
		length:   int(order.Uint32(header[8:])),
		count:    int(order.Uint16(header[12:])),
		flags:    order.Uint16(header[14:]),
		offset:   order.Uint64(header[16:]),
		time:     int64(order.Uint64(header[24:])),
	}
	return f, f.count > 0 && f.length >= f.recordsAt()+f.count && order.Uint32(header) == s.sum(header, at)
}

// framedSize is the most that an append with so many bytes of records takes on disk.
func framedSize(records int64) int64 {
	payload := producerEntrySize + records
	return payload + (payload/frameTarget+1)*frameHeaderSize
}
