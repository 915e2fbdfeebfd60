package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// formatVersion covers every file in a journal's directory.
const formatVersion = 1

var (
	order      = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// errInvalid marks bytes that fail their checks. Whether they are a torn
	// write or damage depends on whether they were ever synced.
	errInvalid = errors.New("invalid data")
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// Each file begins with a sealed struct. The envelope is the same in every
// version, so a newer format is told apart from damage:
//
//	"weir" | version u16 | length u16 | struct | CRC-32C of all before, u32
const (
	magic        = "weir"
	envelopeHead = 8
	envelopeSize = envelopeHead + 4
	maxSealed    = 4 << 10
)

// seal encodes value, a struct of fixed-size fields, reusing buf.
func seal[T any](buf []byte, value *T) []byte {
	buf = order.AppendUint16(append(buf[:0], magic...), formatVersion)
	buf = order.AppendUint16(buf, uint16(binary.Size(value)))
	buf, err := binary.Append(buf, order, value)
	if err != nil {
		panic(err) // T is not of fixed size.
	}
	return order.AppendUint32(buf, checksum(buf))
}

// unseal reads what seal made from a position in a file.
func unseal[T any](file io.ReaderAt, at int64) (value T, err error) {
	buf := make([]byte, maxSealed)
	n, err := file.ReadAt(buf, at)
	if err != nil && !errors.Is(err, io.EOF) {
		return value, err
	}
	end := envelopeHead + int(order.Uint16(buf[6:]))
	if !bytes.HasPrefix(buf, []byte(magic)) || end+4 > n || order.Uint32(buf[end:]) != checksum(buf[:end]) {
		return value, errInvalid
	}
	if version := order.Uint16(buf[4:]); version != formatVersion {
		return value, fmt.Errorf("the format is version %d and this release reads version %d: use a newer Weir", version, formatVersion)
	}
	_, err = binary.Decode(buf[envelopeHead:end], order, &value)
	return value, err
}
