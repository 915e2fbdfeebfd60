package weir

import (
	"slices"
	"time"
)

// A Message is one event. Nobody changes its bytes once it has been handed on,
// so any holder may keep them.
type Message struct {
	// ID is the same on every redelivery. A buffer keeps the ID that a message
	// arrives with, and gives one to a message that has none.
	ID ID
	// Offset is the message's place in the partition that it was fetched from.
	// Offsets ascend, and may have gaps.
	Offset uint64
	// Time is when the event was first accepted. A buffer fills in a zero Time.
	Time time.Time

	// EventID is the sender's own name for the event, if it has one. Of messages
	// that share it, only the first should have an effect.
	EventID string
	// Key groups the messages whose order matters.
	Key     []byte
	Headers []Header
	Body    []byte
}

// A Header is a named value that travels with a message.
type Header struct {
	Name, Value string
}

// Bytes returns what the message counts for in a byte limit.
func (m *Message) Bytes() int {
	n := len(m.EventID) + len(m.Key) + len(m.Body)
	for _, h := range m.Headers {
		n += len(h.Name) + len(h.Value)
	}
	return n
}

// Header returns the value of the last header of that name, or "".
func (m *Message) Header(name string) string {
	for _, h := range slices.Backward(m.Headers) {
		if h.Name == name {
			return h.Value
		}
	}
	return ""
}

// A Size measures or limits a group of messages.
type Size struct {
	Count, Bytes int
}

// SizeOf measures msgs.
func SizeOf(msgs []Message) Size {
	size := Size{Count: len(msgs)}
	for i := range msgs {
		size.Bytes += msgs[i].Bytes()
	}
	return size
}

// Add returns the size of two groups together.
func (s Size) Add(other Size) Size { return Size{s.Count + other.Count, s.Bytes + other.Bytes} }

// Sub returns the size of a group without part of it.
func (s Size) Sub(part Size) Size { return Size{s.Count - part.Count, s.Bytes - part.Bytes} }

// Within reports whether s exceeds limit in neither count nor bytes.
func (s Size) Within(limit Size) bool { return s.Count <= limit.Count && s.Bytes <= limit.Bytes }
