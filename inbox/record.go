package inbox

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
)

const maxPlainID = 128

// A record is a row of weir_inbox, which is a stored format. Its text is ASCII
// without commas or spaces, so no encoding or collation can confuse two ids.
type record struct {
	// id is "e:" and the escaped EventID, "h:" and the digest of a long one, or
	// else the text of the message's ID. See also [notes].
	id      string
	message string // The text of the ID of the message that was handled.
	digest  int64  // Of its body.
	// repeats counts the later sightings. It is -1 while the record is unconfirmed, and
	// -2 if it has been found so.
	repeats int64
}

func newRecord(m *weir.Message) record {
	r := record{message: m.ID.String(), digest: int64(xxhash.Sum64(m.Body)), repeats: -1}
	switch escaped := url.QueryEscape(m.EventID); {
	case escaped == "":
		r.id = r.message
	case len(escaped) <= maxPlainID:
		r.id = "e:" + escaped
	default:
		sum := sha256.Sum256([]byte(m.EventID))
		r.id = "h:" + hex.EncodeToString(sum[:])
	}
	return r
}
