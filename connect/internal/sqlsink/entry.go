package sqlsink

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
)

// maxPlainID keeps an id, with its stream, within any database's index.
const maxPlainID = 120

// AppendID appends the name of a message's row: stream/EventID, or else the text
// of its ID. An EventID that a database might not keep apart from others is
// replaced by its digest. Tables store this form, so it is fixed.
func AppendID(b []byte, stream string, m *weir.Message) []byte {
	const digested = "sha256:"
	id := m.EventID
	if id == "" {
		return m.ID.AppendTo(b)
	}
	b = append(append(b, stream...), '/')
	// MySQL ignores spaces at the end of text.
	if len(id) <= maxPlainID && storable(id) && !strings.HasSuffix(id, " ") && !strings.HasPrefix(id, digested) {
		return append(b, id...)
	}
	sum := sha256.Sum256([]byte(id))
	return hex.AppendEncode(append(b, digested...), sum[:])
}

// An Entry is a row of the ledger: it says which message the table has for an id.
type Entry struct {
	ID string
	// Message is the text of that message's ID. Digest is of its body, and Time
	// is its own, in microseconds.
	Message      string
	Digest, Time int64
}

func newEntry(stream string, m *weir.Message) Entry {
	text := AppendID(make([]byte, 0, 128), stream, m)
	idLength := len(text)
	both := string(m.ID.AppendTo(text))
	return Entry{ID: both[:idLength], Message: both[idLength:], Digest: int64(xxhash.Sum64(m.Body)), Time: m.Time.UnixMicro()}
}

// EntryColumns are those that [ParseEntries] expects.
const EntryColumns = "id, message, digest, received"

// ParseEntries reads the result of a query for [EntryColumns].
func ParseEntries(rows [][]string) (entries []Entry, err error) {
	entries = make([]Entry, len(rows))
	for i, r := range rows {
		e := &entries[i]
		e.ID, e.Message = r[0], r[1]
		if e.Digest, err = strconv.ParseInt(r[2], 10, 64); err != nil {
			return nil, err
		}
		if e.Time, err = strconv.ParseInt(r[3], 10, 64); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// before reports whether e's message came before other's. Only time orders the
// messages of two logs.
func (e Entry) before(other Entry) bool {
	if logOf(e.Message) == logOf(other.Message) {
		return e.Message < other.Message
	}
	return e.Time < other.Time
}

// logOf returns the text of a message's ID up to its offset.
func logOf(message string) string { return message[:strings.LastIndexByte(message, '-')+1] }
