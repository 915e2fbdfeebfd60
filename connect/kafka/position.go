package kafka

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"regexp"
	"slices"
	"strings"
)

// A position is how far a group has come in one partition. Kafka stores next as the
// committed offset, and the rest as its metadata: "weir1:" and then, in base64,
//
//	4 bytes   CRC-32C of next and of all that follows
//	8 bytes   topic
//	8 bytes   seek
//	uvarint   overrides
//	bits      done, as the lengths of the runs from next on, in turn not done and
//	          done, each in Elias's gamma code; then zeros to fill the byte
//
// Any prefix of done is true, so what does not fit is left off and repeated.
type position struct {
	next int64
	done spans // beyond next
	// topic is the start of the topic's id, which changes if it is made again.
	topic uint64
	// seek is the token of the last seek that was applied.
	seek uint64
	// overrides is set only in a seek; see foreignMark.
	overrides uint64
}

const metadataPrefix = "weir1:"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// advance returns p with more done.
func (p position) advance(next int64, done spans) position {
	p.next, p.done = p.done.union(done).skip(max(p.next, next))
	return p
}

func (p position) equal(other position) bool {
	return p.next == other.next && p.topic == other.topic && p.seek == other.seek && slices.Equal(p.done, other.done)
}

// metadata returns no more than limit bytes, and none if not even the start fits.
func (p position) metadata(limit int) string {
	b := binary.BigEndian.AppendUint64(make([]byte, 4, 64), p.topic)
	b = binary.AppendUvarint(binary.BigEndian.AppendUint64(b, p.seek), p.overrides)
	room := base64.RawStdEncoding.DecodedLen(limit - len(metadataPrefix))
	if len(b) > room {
		return ""
	}
	runs, at := bitString{b, 8 * len(b)}, p.next
	for _, s := range p.done {
		if runs.at+gammaBits(s.from-at)+gammaBits(s.to-s.from) > 8*room {
			break
		}
		runs.put(s.from - at)
		runs.put(s.to - s.from)
		at = s.to
	}
	binary.BigEndian.PutUint32(runs.bytes, checksum(p.next, runs.bytes[4:]))
	return metadataPrefix + base64.RawStdEncoding.EncodeToString(runs.bytes)
}

var anyFormat = regexp.MustCompile(`^weir\d+:`)

// checkFormat refuses the metadata of a later Weir, which may say more than its offset does.
func checkFormat(metadata string) error {
	if prefix := anyFormat.FindString(metadata); prefix != "" && prefix != metadataPrefix {
		return fmt.Errorf("its commit is in the format %q, and this version of Weir reads %q", prefix, metadataPrefix)
	}
	return nil
}

// parsePosition reports whether a commit is one of ours. If not, only next is known.
func parsePosition(next int64, metadata string) (p position, ours bool) {
	foreign := position{next: next}
	text, ours := strings.CutPrefix(metadata, metadataPrefix)
	b, err := base64.RawStdEncoding.DecodeString(text)
	if !ours || err != nil || next < 0 || len(b) < 20 || binary.BigEndian.Uint32(b) != checksum(next, b[4:]) {
		return foreign, false
	}
	overrides, n := binary.Uvarint(b[20:])
	if n <= 0 {
		return foreign, false
	}
	p = position{next: next, topic: binary.BigEndian.Uint64(b[4:]), seek: binary.BigEndian.Uint64(b[12:]), overrides: overrides}
	for runs, at := (bitString{bytes: b[20+n:]}), next; ; {
		pending, done := runs.take(), runs.take()
		if pending == 0 || done == 0 || pending > math.MaxInt64-at || done > math.MaxInt64-at-pending {
			return p, true
		}
		p.done = append(p.done, span{at + pending, at + pending + done})
		at += pending + done
	}
}

func checksum(next int64, rest []byte) uint32 {
	return crc32.Update(crc32.Checksum(binary.BigEndian.AppendUint64(nil, uint64(next)), castagnoli), castagnoli, rest)
}

// A bitString holds positive numbers, each as its bits after one zero fewer than that.
type bitString struct {
	bytes []byte
	at    int
}

func gammaBits(n int64) int { return 2*bits.Len64(uint64(n)) - 1 }

func (s *bitString) put(n int64) {
	for i := gammaBits(n) - 1; i >= 0; i, s.at = i-1, s.at+1 {
		if s.at%8 == 0 {
			s.bytes = append(s.bytes, 0)
		}
		s.bytes[s.at/8] |= byte(n>>i&1) << (7 - s.at%8)
	}
}

// take returns 0 if no number is left.
func (s *bitString) take() (n int64) {
	for zeros := 0; zeros < 63 && s.at < 8*len(s.bytes); {
		n = n<<1 | int64(s.bytes[s.at/8]>>(7-s.at%8)&1)
		s.at++
		if n == 0 {
			zeros++
		} else if n>>zeros == 1 {
			return n
		}
	}
	return 0
}
