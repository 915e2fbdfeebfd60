// Package api is the relay's HTTP contract, as its server and its clients share it.
package api

import (
	"fmt"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"
)

// DefaultAddress is where a relay listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7470"

var namePattern = regexp.MustCompile(`^[a-z0-9_-][a-z0-9_.-]{0,63}$`)

// CheckName checks the name of a stream or a sink; kind says which.
func CheckName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the %s name %.80q is not 1 to 64 of a-z 0-9 _ - . with no leading dot", kind, name)
	}
	return nil
}

// Error is the body of every answer that is not a success.
type Error struct {
	Error string `json:"error"`
}

// Result answers a POST. Each of its events is in one of the three counts.
type Result struct {
	Accepted int         `json:"accepted"`
	Dropped  int         `json:"dropped"`
	Rejected int         `json:"rejected"`
	Errors   []LineError `json:"errors"`
}

// A LineError names a rejected event.
type LineError struct {
	Line  int    `json:"line"`
	Error string `json:"error"`
}

// A Payload has an event in one of its fields: as JSON if it is that, or else as
// text if it is UTF-8.
type Payload struct {
	Event  jsontext.Value `json:"event,omitzero"`
	Text   string         `json:"text,omitempty"`
	Base64 []byte         `json:"base64,omitempty"`
}

// A DeadLetter is a line of the dead letter listing.
type DeadLetter struct {
	ID         string `json:"id"`
	ReceivedAt string `json:"received_at"`
	Sink       string `json:"sink,omitempty"` // empty if it was rejected at intake
	Error      string `json:"error"`
	Attempts   int    `json:"attempts,omitzero"`

	Payload
	// File holds an event that was too large to list.
	File string `json:"file,omitempty"`
}

// A Stored event is a line of the event listing, when offsets are asked for.
type Stored struct {
	Offset     uint64 `json:"offset"`
	ID         string `json:"id"`
	ReceivedAt string `json:"received_at"`
	Payload
}

// Done answers an operator's command.
type Done struct {
	// Events is how many it applied to.
	Events  uint64 `json:"events"`
	Message string `json:"message"`
}
