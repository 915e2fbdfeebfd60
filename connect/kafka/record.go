package kafka

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/stamp"
)

// HeaderTombstone marks a message whose record has a null value. Unlike a nil body, it
// lasts through a journal, so the message still deletes its key from a compacted topic.
const HeaderTombstone = "weir-tombstone"

// recordOf returns m as a record, which shares its key and body.
func recordOf(topic string, m *weir.Message) kgo.Record {
	r := kgo.Record{Topic: topic, Key: m.Key, Value: m.Body, Timestamp: m.Time}
	stamped := stamp.Needed(m)
	if stamped || len(m.Headers) > 0 {
		r.Headers = make([]kgo.RecordHeader, 0, len(m.Headers)+1)
	}
	for _, h := range m.Headers {
		if h.Name != HeaderTombstone {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Name, Value: []byte(h.Value)})
		} else if len(m.Body) == 0 {
			r.Value = nil
		}
	}
	if stamped {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: stamp.Header, Value: stamp.Append(make([]byte, 0, 72+len(m.EventID)), m)})
	}
	return r
}

// messageOf reverses recordOf, for a record of the topic whose id is origin.
func messageOf(origin weir.Origin, r *kgo.Record) weir.Message {
	offset := uint64(r.Offset)
	m := weir.Message{
		ID:     weir.ID{Origin: origin, Partition: r.Partition, Offset: offset},
		Offset: offset, Time: r.Timestamp, Key: r.Key, Body: r.Value,
	}
	if r.Value == nil { // It goes first, since a dead letter is known by its last headers.
		m.Headers = []weir.Header{{Name: HeaderTombstone}}
	}
	for _, h := range r.Headers {
		if value := string(h.Value); h.Key != stamp.Header || !stamp.Restore(&m, value) {
			m.Headers = append(m.Headers, weir.Header{Name: h.Key, Value: value})
		}
	}
	return m
}

// classify says what the failure of a record means to a [weir.Sink]'s caller. Kafka
// fails a partition's records together, so a rejection may be a neighbour's fault.
func classify(err error) error {
	switch {
	case isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return weir.Reject(fmt.Errorf("%w: %w", weir.ErrTooLarge, err))
	case isAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp):
		return weir.Reject(err)
	}
	return err
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
