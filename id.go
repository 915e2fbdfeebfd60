package weir

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"strconv"
)

// An Origin identifies one log for all time. It is random, so a log that is
// wiped and made again cannot be mistaken for the old one.
type Origin [16]byte

var originEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

// NewOrigin returns an origin that has never been used.
func NewOrigin() Origin {
	var o Origin
	rand.Read(o[:])
	return o
}

func (o Origin) String() string { return originEncoding.EncodeToString(o[:]) }

// An ID names one message and is never reused. The zero ID names none.
type ID struct {
	Origin    Origin
	Partition int32
	Offset    uint64
}

// AppendTo appends the ID's text form, origin-partition-offset, to b. The IDs
// of one partition sort as text in the order of their offsets, which keeps
// inserts at the end of a database's index. Sinks store this form, so it is fixed.
func (id ID) AppendTo(b []byte) []byte {
	b = originEncoding.AppendEncode(b, id.Origin[:])
	b = append(b, '-')
	b = strconv.AppendInt(b, int64(id.Partition), 10)
	b = append(b, '-')
	var offset [8]byte
	binary.BigEndian.PutUint64(offset[:], id.Offset)
	return hex.AppendEncode(b, offset[:])
}

func (id ID) String() string { return string(id.AppendTo(make([]byte, 0, 64))) }
