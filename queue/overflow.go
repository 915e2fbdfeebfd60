package queue

import (
	"fmt"
	"slices"
	"strings"
)

// Overflow is what a bounded buffer does with an item that does not fit.
type Overflow uint8

const (
	// Block makes the producer wait for room. Nothing is lost.
	Block Overflow = iota
	// DropNewest discards the item that does not fit.
	DropNewest
	// DropOldest discards the oldest items to make room.
	DropOldest
	// Sample keeps one in every few of the items that do not fit, discarding the
	// oldest to make room, so that what remains spans the whole overload.
	Sample
)

var overflowNames = []string{Block: "block", DropNewest: "drop_newest", DropOldest: "drop_oldest", Sample: "sample"}

func (o Overflow) String() string {
	if int(o) >= len(overflowNames) {
		return fmt.Sprintf("Overflow(%d)", uint8(o))
	}
	return overflowNames[o]
}

// UnmarshalText reads a policy by the name that String gives it.
func (o *Overflow) UnmarshalText(text []byte) error {
	i := slices.Index(overflowNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown overflow policy %q: use one of %s", text, strings.Join(overflowNames, ", "))
	}
	*o = Overflow(i)
	return nil
}
