package kafka

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

// A session is what a queue has taken from one broker, under one lease.
type session struct {
	broker  int32
	lease   weir.Lease
	revoked chan struct{}
	epoch   int32
	topic   weir.Origin
	// partitions are those that the broker has in the session.
	partitions map[int32]bool

	locks    []*lock
	numbered uint64
	renewal  time.Time // when the locks are next to be renewed
	// The records of parcels are to be handed out, and worn ones to be made letters.
	parcels, worn []*parcel
	letters       []weir.Message

	fault, trouble error // as a source's
}

// A lock is the group's leave to work on one offset, for a time.
type lock struct {
	number    uint64
	partition int32
	offset    int64
	state     lockState
}

type lockState uint8

const (
	unread lockState = iota
	handed
	burying
	accepted
	gap // it held no record
)

// The answers that a broker takes for a lock.
const answerGap, answerAccept, answerRenew = 0, 1, 4

var answers = [...]int8{unread: answerRenew, handed: answerRenew, burying: answerRenew, accepted: answerAccept, gap: answerGap}

// A parcel is one partition's records in one response, and those of its locks that are unread.
type parcel struct {
	cursor cursor
	locks  []*lock
	bytes  int
}

func (s *session) reset() {
	if s.revoked != nil {
		close(s.revoked)
	}
	revoked := make(chan struct{})
	*s = session{
		broker: s.broker, lease: weir.Lease{Partition: s.broker, Revoked: revoked}, revoked: revoked,
		partitions: map[int32]bool{}, fault: s.fault, trouble: s.trouble,
		// The broker may have had no delivery left to give them, so their letters are stored all the same.
		worn: s.worn, letters: s.letters,
	}
}

// take returns messages of the oldest parcel that has any, and puts their locks in a state.
func (s *session) take(from *[]*parcel, as lockState, limit weir.Size, d decoding) []weir.Message {
	h := haul{limit: limit}
	for len(*from) > 0 && len(h.msgs) == 0 && s.fault == nil {
		p := (*from)[0]
		if _, err := p.cursor.take(&h, d); err != nil {
			s.fault = unreadable(p.cursor.partition, p.cursor.next, err)
		}
		for i := range h.msgs {
			for ; p.locks[0].offset < int64(h.msgs[i].Offset); p.locks = p.locks[1:] {
				p.locks[0].state = gap
			}
			p.locks[0].state, h.msgs[i].Offset, p.locks = as, p.locks[0].number, p.locks[1:]
		}
		if p.cursor.empty() {
			for _, l := range p.locks {
				l.state = gap
			}
			(*from)[0], *from = nil, (*from)[1:]
		}
	}
	return h.msgs
}

// nextRequest returns nil if a session has nothing to say or ask for. Otherwise it
// also returns the locks that the request ends.
func (q *Queue) nextRequest(s *session) (*kmsg.ShareFetchRequest, map[*lock]bool) {
	if s.topic != q.topic.id {
		s.reset()
		s.topic = q.topic.id
	}
	renewing := len(s.locks) > 0 && !time.Now().Before(s.renewal)
	settled, said := map[*lock]bool{}, map[int32][]*lock{}
	for _, l := range s.locks {
		if ends := answers[l.state] != answerRenew; ends || renewing {
			said[l.partition] = append(said[l.partition], l)
			if ends {
				settled[l] = true
			}
		}
	}
	wanted, buffered := map[int32]bool{}, 0
	for _, partition := range q.assigned[s.topic] {
		if leader, exists := q.topic.leaders[partition]; exists && leader.broker == s.broker {
			wanted[partition] = true
		}
	}
	for _, p := range s.parcels {
		buffered += p.bytes
	}
	room := q.cfg.Prefetch - len(s.locks) + len(settled)
	fetching := !renewing && room > 0 && buffered < queuePiece && len(wanted) > 0 && s.fault == nil &&
		len(s.letters) == 0 && len(q.expired) == 0 && (q.cfg.Ready == nil || q.cfg.Ready())
	if !fetching && len(said) == 0 {
		return nil, nil
	}

	request := &kmsg.ShareFetchRequest{GroupID: &q.cfg.Group, MemberID: &q.member, ShareSessionEpoch: s.epoch, IsRenewAck: renewing}
	if fetching {
		request.MinBytes, request.MaxBytes, request.MaxRecords, request.BatchSize = 1, queuePiece, int32(room), int32(room)
		request.ShareAcquireMode = 1 // No more than MaxRecords.
		request.MaxWaitMillis = int32(longestPoll.Milliseconds())
		if len(s.locks) > 0 {
			request.MaxWaitMillis /= 10 // The next acceptance waits for this.
		}
	}
	// To name a partition puts it in the session.
	topic, forgotten := kmsg.ShareFetchRequestTopic{TopicID: s.topic}, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: s.topic}
	maps.Copy(s.partitions, wanted)
	for partition := range said {
		s.partitions[partition] = true
	}
	for partition := range s.partitions {
		if wanted[partition] || said[partition] != nil {
			topic.Partitions = append(topic.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: partition, AcknowledgementBatches: answersFor(said[partition])})
		}
		if !wanted[partition] {
			forgotten.Partitions = append(forgotten.Partitions, partition)
		}
	}
	s.partitions, request.Topics = wanted, []kmsg.ShareFetchRequestTopic{topic}
	if forgotten.Partitions != nil {
		request.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{forgotten}
	}
	if renewing || len(s.locks) == len(settled) {
		s.renewal = time.Time{} // The answer says for how long.
	}
	return request, settled
}

// answersFor puts the locks of one partition in runs of like ones.
func answersFor(locks []*lock) (runs []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch) {
	slices.SortFunc(locks, func(a, b *lock) int { return cmp.Compare(a.offset, b.offset) })
	for _, l := range locks {
		if last := len(runs) - 1; last >= 0 && runs[last].LastOffset+1 == l.offset && runs[last].AcknowledgeTypes[0] == answers[l.state] {
			runs[last].LastOffset++
			continue
		}
		runs = append(runs, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: l.offset, LastOffset: l.offset, AcknowledgeTypes: []int8{answers[l.state]}})
	}
	return runs
}

// receive acts on a response. A fatal error means that some lock was not ours any more.
func (q *Queue) receive(s *session, response *kmsg.ShareFetchResponse, settled map[*lock]bool) (passing, fatal error) {
	s.epoch = s.epoch%math.MaxInt32 + 1
	if s.renewal.IsZero() {
		s.renewal = time.Now().Add(time.Duration(response.AcquisitionLockTimeoutMillis) * time.Millisecond / 3)
	}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if err := answered(answer.AcknowledgeErrorCode, answer.AcknowledgeErrorMessage); err != nil {
				return nil, err
			}
			passing = cmp.Or(passing, answered(answer.ErrorCode, answer.ErrorMessage))
			if len(answer.AcquiredRecords) > 0 {
				q.unwrap(s, answer)
			}
		}
	}
	s.locks = slices.DeleteFunc(s.locks, func(l *lock) bool {
		if settled[l] && l.state == accepted {
			q.stats.Accepted++
		}
		return settled[l]
	})
	return passing, nil
}

// unwrap makes parcels. Their batches may have records that are other members'.
func (q *Queue) unwrap(s *session, answer kmsg.ShareFetchResponseTopicPartition) {
	c, err := split(answer.Records, nil) // The broker gives nobody the aborted ones.
	if err != nil {
		s.fault = unreadable(answer.Partition, c.next, err)
		return
	}
	slices.SortFunc(answer.AcquiredRecords, func(a, b kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	for _, to := range []*[]*parcel{&s.parcels, &s.worn} {
		p := &parcel{cursor: cursor{origin: s.topic, partition: answer.Partition, chunk: c}, bytes: c.bytes}
		var end int64
		for _, taken := range answer.AcquiredRecords {
			if worn := int(taken.DeliveryCount) > q.tries(); worn != (to == &s.worn) {
				continue
			}
			if end < taken.FirstOffset {
				p.cursor.skip = append(p.cursor.skip, span{end, taken.FirstOffset})
			}
			for end = taken.FirstOffset; end <= taken.LastOffset; end++ {
				p.locks = append(p.locks, &lock{number: s.numbered, partition: answer.Partition, offset: end})
				s.numbered++
				if taken.DeliveryCount > 1 {
					q.stats.Redelivered++
				}
			}
		}
		p.cursor.skip = append(p.cursor.skip, span{end, math.MaxInt64})
		if len(p.locks) > 0 {
			s.locks, *to = append(s.locks, p.locks...), append(*to, p)
		}
	}
}
