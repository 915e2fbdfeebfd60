package deliver

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/offsets"
)

// A record of the parking store is a message with one more header, whose name
// has the format's version and whose value is:
//
//	kind u8 | partition u32 | the message's offset in its source u64 | lane id
const recordHeader = "weir-parked-1"

const (
	messageRecord = 'm' // the next message of a lane
	againRecord   = 'a' // the same, of an offset that has another keeper
	notesRecord   = 'n' // the body is the notes, in place of any earlier
	markRecord    = 's' // the body is the lane's shelf
	resetRecord   = 'r' // nothing before this counts
)

func isMessage(kind byte) bool { return kind == messageRecord || kind == againRecord }

// notes are what the next run must know besides the lanes. The maps are by partition.
type notes struct {
	// Duplicates counts those that the store was the keeper of.
	Duplicates uint64 `json:"duplicates"`
	// Parked has the offsets that it is the keeper of, until a commit has passed them.
	Parked     map[int32]offsets.Set `json:"parked"`
	Overtakers map[int32]overtakers  `json:"overtakers"`
}

func packNotes(n notes) weir.Message {
	body, _ := json.Marshal(n) // It has only numbers.
	return packRecord(notesRecord, shelfID{}, weir.Message{Body: body})
}

func unpackNotes(body []byte) (notes, error) {
	n := notes{Parked: map[int32]offsets.Set{}, Overtakers: map[int32]overtakers{}}
	if body != nil && (json.Unmarshal(body, &n) != nil || n.Parked == nil || n.Overtakers == nil) {
		return n, errBadRecord
	}
	return n, nil
}

var errBadRecord = errors.New("the records are not as this release writes them")

func packRecord(kind byte, id shelfID, m weir.Message) weir.Message {
	value := binary.LittleEndian.AppendUint32([]byte{kind}, uint32(id.partition))
	value = append(binary.LittleEndian.AppendUint64(value, m.Offset), id.lane...)
	m.Headers = append(slices.Clip(m.Headers), weir.Header{Name: recordHeader, Value: string(value)})
	return m
}

func packMark(id shelfID, s shelf) weir.Message {
	body, _ := binary.Append(nil, binary.LittleEndian, s) // A shelf is of fixed size.
	return packRecord(markRecord, id, weir.Message{Body: body})
}

func unpackRecord(record weir.Message) (kind byte, id shelfID, m weir.Message, err error) {
	const fixed = 13
	own := len(record.Headers) - 1
	if own < 0 || record.Headers[own].Name != recordHeader || len(record.Headers[own].Value) < fixed {
		return 0, id, m, errBadRecord
	}
	value := record.Headers[own].Value
	ofLane := len(value) > fixed && (isMessage(value[0]) || value[0] == markRecord)
	if !ofLane && value[0] != resetRecord && value[0] != notesRecord {
		return 0, id, m, errBadRecord
	}
	m = record
	m.Headers, m.Offset = m.Headers[:own:own], binary.LittleEndian.Uint64([]byte(value[5:fixed]))
	return value[0], shelfID{int32(binary.LittleEndian.Uint32([]byte(value[1:5]))), value[fixed:]}, m, nil
}
