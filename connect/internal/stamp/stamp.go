// Package stamp carries a message's identity through a broker in one header, so
// that a message which was published twice is still one message to its reader.
//
// The value is "1 ID CHECK" or "1 ID CHECK EVENT-ID": the format's version, the
// text of the ID, and the body's xxHash64 in hex. Programs that turn one message
// into others often copy its headers, and the check keeps their output from
// passing for repeats of their input.
package stamp

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
)

// Header is the name that the stamp travels under.
const Header = "weir-id"

const version = "1"

// Needed reports whether m has an identity to carry.
func Needed(m *weir.Message) bool { return m.ID != weir.ID{} || m.EventID != "" }

// Append appends m's stamp to b.
func Append(b []byte, m *weir.Message) []byte {
	b = m.ID.AppendTo(append(b, version+" "...))
	b = strconv.AppendUint(append(b, ' '), xxhash.Sum64(m.Body), 16)
	if m.EventID != "" {
		b = append(append(b, ' '), m.EventID...)
	}
	return b
}

// Restore gives m the identity in a stamp, and reports whether it did: the stamp
// must be one that was made for m's body. A stamp with no ID leaves m its own.
func Restore(m *weir.Message, stamp string) bool {
	rest, known := strings.CutPrefix(stamp, version+" ")
	idText, rest, _ := strings.Cut(rest, " ")
	checkText, eventID, _ := strings.Cut(rest, " ")
	id, idErr := weir.ParseID(idText)
	check, checkErr := strconv.ParseUint(checkText, 16, 64)
	if !known || idErr != nil || checkErr != nil || check != xxhash.Sum64(m.Body) {
		return false
	}
	m.EventID = eventID
	if id != (weir.ID{}) {
		m.ID = id
	}
	return true
}
