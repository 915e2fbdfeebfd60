package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

// A layout is what the cluster says of a topic.
type layout struct {
	name    string
	id      weir.Origin
	leaders map[int32]leader // of every partition
}

// A leader's broker is negative while there is none.
type leader struct{ broker, epoch int32 }

func describeTopic(ctx context.Context, client *kgo.Client, name string) (layout, error) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return layout{}, err
	}
	if len(response.Topics) != 1 {
		return layout{}, kerr.UnknownTopicOrPartition
	}
	topic := response.Topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
		return layout{}, err
	}
	l := layout{name: name, id: topic.TopicID, leaders: map[int32]leader{}}
	if l.id == (weir.Origin{}) {
		return layout{}, errors.New("the topic has no id, which takes Kafka 2.8 or later")
	}
	for _, p := range topic.Partitions {
		l.leaders[p.Partition] = leader{p.Leader, p.LeaderEpoch}
	}
	return l, nil
}

// mark is what a position knows the topic by.
func (l layout) mark() uint64 { return binary.BigEndian.Uint64(l.id[:]) }

// An inspector asks the cluster about topics.
type inspector struct {
	client *kgo.Client
	link   link
	// uncommitted puts a partition's end after its open transactions.
	uncommitted bool
}

// locate returns a place's offset in each partition. With an error, it returns those
// that it could find.
func (in *inspector) locate(ctx context.Context, topic layout, place Start) (map[int32]int64, error) {
	var (
		admin   = kadm.NewClient(in.client)
		offsets = map[int32]int64{}
		listed  kadm.ListedOffsets
		err     error
	)
	switch {
	case place.kind == startNowhere:
		return nil, fmt.Errorf("%w: the group has no offsets, so it is new or they have expired; seek to say where it should go on", ErrPositionLost)
	case place.kind == startOffset:
		for partition := range topic.leaders {
			offsets[partition] = place.at
		}
		return offsets, nil
	case place.kind == startEarliest:
		listed, err = admin.ListStartOffsets(ctx, topic.name)
	case place.kind == startTime:
		listed, err = admin.ListOffsetsAfterMilli(ctx, place.at, topic.name)
	case in.uncommitted:
		listed, err = admin.ListEndOffsets(ctx, topic.name)
	default:
		listed, err = admin.ListCommittedOffsets(ctx, topic.name)
	}
	for partition := range topic.leaders {
		if found, ok := listed.Lookup(topic.name, partition); ok && found.Err == nil && found.Offset >= 0 {
			offsets[partition] = found.Offset
		} else {
			err = cmp.Or(err, fmt.Errorf("partition %d: %w", partition, cmp.Or[error](found.Err, kerr.LeaderNotAvailable)))
		}
	}
	return offsets, err
}

// locateRetained is locate, kept within the offsets that each partition has, and their ends.
func (in *inspector) locateRetained(ctx context.Context, topic layout, place Start) (places, ends map[int32]int64, _ error) {
	places, placeErr := in.locate(ctx, topic, place)
	starts, startErr := in.locate(ctx, topic, Earliest())
	ends, endErr := in.locate(ctx, topic, Latest())
	for partition, at := range places {
		places[partition] = min(max(at, starts[partition]), ends[partition])
	}
	return places, ends, cmp.Or(placeErr, startErr, endErr)
}

// retained returns the offsets that a partition has.
func (in *inspector) retained(ctx context.Context, name string, partition int32) (layout, span, error) {
	topic, err := describeTopic(ctx, in.client, name)
	if err != nil {
		return topic, span{}, err
	}
	if _, exists := topic.leaders[partition]; !exists {
		return topic, span{}, fmt.Errorf("there is no partition %d, only 0 to %d", partition, len(topic.leaders)-1)
	}
	starts, startsErr := in.locate(ctx, topic, Earliest())
	ends, endsErr := in.locate(ctx, topic, Latest())
	from, hasStart := starts[partition]
	to, hasEnd := ends[partition]
	if !hasStart || !hasEnd {
		return topic, span{}, cmp.Or(startsErr, endsErr)
	}
	return topic, span{from, to}, nil
}

// deleteBefore removes the records of each partition up to an offset.
func (in *inspector) deleteBefore(ctx context.Context, topic string, offsets map[int32]int64) error {
	var before kadm.Offsets
	for partition, offset := range offsets {
		before.AddOffset(topic, partition, offset, -1)
	}
	deleted, err := kadm.NewClient(in.client).DeleteRecords(ctx, before)
	if err = cmp.Or(err, deleted.Error()); err != nil {
		return fmt.Errorf("deleting records: %w", err)
	}
	return nil
}
