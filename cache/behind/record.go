package behind

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/journal"
)

// A record is a journal message whose key is the encoded key, and whose body is:
//
//	format | set      | the encoded value
//	format | delete
//	format | carried  | offset u64 | the body of the set or delete at that offset
//	format | rejected | offset u64
const format = 1

const (
	kindSet = iota + 1
	kindDelete
	kindCarried
	kindRejected
)

const (
	headerSize    = 2
	referenceSize = headerSize + 8
	// overhead is the memory of a write besides its bytes, if it is its key's only one.
	overhead = 320
)

var errMalformed = errors.New("the record is malformed")

type record[K comparable] struct {
	key        K
	name, body []byte // The key encoded, and the message's body.
}

func (r record[K]) kind() byte { return r.body[1] }

// cost counts the key twice, as it is held both encoded and not.
func (r record[K]) cost() int { return 2*len(r.name) + len(r.body) + overhead }

// about returns a record of r's key that refers to the write at offset.
func (r record[K]) about(kind byte, offset uint64, rest []byte) record[K] {
	r.body = append(binary.LittleEndian.AppendUint64([]byte{format, kind}, offset), rest...)
	return r
}

// reference reverses about.
func (r record[K]) reference() (offset uint64, rest []byte) {
	return binary.LittleEndian.Uint64(r.body[headerSize:]), r.body[referenceSize:]
}

func checkBody(body []byte) error {
	switch {
	case len(body) < headerSize:
	case body[0] != format:
		return fmt.Errorf("the record has format %d, and this version of Weir reads only %d", body[0], format)
	case body[1] == kindSet, body[1] == kindDelete, body[1] == kindRejected && len(body) == referenceSize:
		return nil
	case body[1] == kindCarried && len(body) >= referenceSize+headerSize && body[referenceSize+1] <= kindDelete:
		return checkBody(body[referenceSize:])
	}
	return errMalformed
}

// A coder turns writes into records, and back.
type coder[K comparable, V any] struct {
	keys   cache.Codec[K]
	values cache.Codec[V]
}

func (c coder[K, V]) encode(w cache.Write[K, V]) (record[K], error) {
	name, err := c.keys.Encode(w.Key)
	if err != nil {
		return record[K]{}, fmt.Errorf("encode a key: %w", err)
	}
	// The copy is kept, as the caller's key may be part of a larger string.
	key, err := c.keys.Decode(name)
	if err != nil || key != w.Key {
		return record[K]{}, fmt.Errorf("a key of type %T does not survive being encoded: set Config.KeyCodec", w.Key)
	}
	if w.Delete {
		return record[K]{key, name, []byte{format, kindDelete}}, nil
	}
	value, err := c.values.Encode(w.Value)
	if err != nil {
		return record[K]{}, fmt.Errorf("encode a value: %w", err)
	}
	// It must still fit with the headers of a rejection.
	if size, most := len(name)+len(value), journal.MaxMessageBytes-2*maxCause; size > most {
		return record[K]{}, fmt.Errorf("%w: a key and its value have %d bytes, and the limit is %d", weir.ErrTooLarge, size, most)
	}
	return record[K]{key, name, slices.Concat([]byte{format, kindSet}, value)}, nil
}

func (c coder[K, V]) decode(r record[K]) (w cache.Write[K, V], err error) {
	w.Key, w.Delete = r.key, r.kind() == kindDelete
	if w.Delete {
		return w, nil
	}
	// A codec may return the bytes that it is given, and its caller may change them.
	if w.Value, err = c.values.Decode(slices.Clone(r.body[headerSize:])); err != nil {
		return w, fmt.Errorf("decode a value: %w", err)
	}
	return w, nil
}

// parse copies what it keeps, since messages share the buffer that they were read into.
func (c coder[K, V]) parse(m weir.Message) (r record[K], err error) {
	if err := checkBody(m.Body); err != nil {
		return r, err
	}
	r.name, r.body = slices.Clone(m.Key), slices.Clone(m.Body)
	if r.key, err = c.keys.Decode(r.name); err != nil {
		return r, fmt.Errorf("decode a key: %w", err)
	}
	return r, nil
}

// plainKeys spares strings JSON, which cannot hold every one, and is quick with
// the usual integers.
type plainKeys[K comparable] struct{ json cache.JSON[K] }

func (c plainKeys[K]) Encode(key K) ([]byte, error) {
	switch key := any(&key).(type) {
	case *string:
		return []byte(*key), nil
	case *int:
		return strconv.AppendInt(nil, int64(*key), 10), nil
	case *int64:
		return strconv.AppendInt(nil, *key, 10), nil
	}
	return c.json.Encode(key)
}

func (c plainKeys[K]) Decode(name []byte) (key K, err error) {
	switch into := any(&key).(type) {
	case *string:
		*into = string(name)
	case *int:
		*into, err = strconv.Atoi(string(name))
	case *int64:
		*into, err = strconv.ParseInt(string(name), 10, 64)
	default:
		return c.json.Decode(name)
	}
	return key, err
}
