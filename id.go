package weir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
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

// Unplaced is the Partition of an ID that is no position in a log. Such IDs say
// nothing of order, and there is no bound on how many origins they have.
const Unplaced = -1

// NamedID returns the [Unplaced] ID of a message that is known by a name, such as
// a broker's message id. The same names always give the same ID. Messages that
// share them, as those of one request do, are told apart by setting Offset.
func NamedID(names ...string) ID {
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = append(binary.AppendUvarint(text, uint64(len(name))), name...)
	}
	sum := sha256.Sum256(text)
	return ID{Origin: Origin(sum[:len(Origin{})]), Partition: Unplaced}
}

// ParseID reverses [ID.String].
func ParseID(text string) (id ID, err error) {
	originText, place, _ := strings.Cut(text, "-")
	cut := max(strings.LastIndexByte(place, '-'), 0)
	// A part that does not parse leaves an ID whose text is another.
	origin, _ := originEncoding.DecodeString(originText)
	partition, _ := strconv.ParseInt(place[:cut], 10, 32)
	copy(id.Origin[:], origin)
	id.Partition = int32(partition)
	id.Offset, _ = strconv.ParseUint(strings.TrimPrefix(place[cut:], "-"), 16, 64)
	if id.String() != text {
		return ID{}, fmt.Errorf("%.80q is not a message ID", text)
	}
	return id, nil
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
