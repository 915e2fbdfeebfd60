package kafka

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A membership is the source's place in its group. The client only joins and
// rebalances: it fetches nothing, so no handler can hold it up.
type membership struct {
	client *kgo.Client
	id     string // that was given the partitions
	// owned numbers each partition by the turn at which it was given.
	owned map[int32]uint64
	// refusal is why the group cannot be joined.
	refusal error
}

// credentials are what the group checks a commit against.
type credentials struct {
	member     string
	generation int32
}

// credentials reports whether the client is still the member that owns the partitions.
func (m *membership) credentials() (c credentials, ok bool) {
	if m.client != nil {
		c.member, c.generation = m.client.GroupMetadata()
	}
	return c, c.member != "" && c.member == m.id
}

// A tenure is the time until which the group cannot have given up on this member.
type tenure struct{ until atomic.Pointer[time.Time] }

func (t *tenure) lasts() bool {
	until, now := t.until.Load(), time.Now()
	// The monotonic clock stops while the machine sleeps, and the other can be set back.
	return until != nil && now.Before(*until) && now.UnixNano() < until.UnixNano()
}

// expire must be called without mu.
func (s *Source) expire() {
	if !s.tenure.lasts() {
		s.update(s.revokeIfExpired)
	}
}

func (s *Source) revokeIfExpired() {
	if !s.tenure.lasts() {
		s.revokeAll()
	}
}

// drainTime is how long work in flight has to finish when the group wants a partition back.
func (s *Source) drainTime() time.Duration { return s.cfg.SessionTimeout / 4 }

// rebalanceTimeout is how long the group waits for a member that is alive to rejoin.
func (s *Source) rebalanceTimeout() time.Duration { return max(time.Minute, 4*s.cfg.SessionTimeout) }

// join makes the source a member until leave is called. It must be called without mu.
func (s *Source) join() (leave func(), err error) {
	connected, disconnect := context.WithCancel(context.Background())
	s.mu.Lock() // The callbacks wait until they can find the client.
	defer s.mu.Unlock()
	client, err := s.cfg.Cluster.client(
		kgo.WithContext(connected), kgo.ConsumerGroup(s.cfg.Group), kgo.DisableAutoCommit(), kgo.Balancers(kgo.CooperativeStickyBalancer()),
		kgo.SessionTimeout(s.cfg.SessionTimeout), kgo.HeartbeatInterval(s.heartbeatInterval()), kgo.RebalanceTimeout(s.rebalanceTimeout()),
		kgo.OnPartitionsAssigned(s.assigned), kgo.OnPartitionsRevoked(s.handOver), kgo.OnPartitionsLost(s.expelled))
	if err != nil {
		disconnect()
		return nil, err
	}
	client.PauseFetchTopics(s.cfg.Topic)
	client.AddConsumeTopics(s.cfg.Topic)
	s.member = membership{client: client, owned: map[int32]uint64{}}

	var beating sync.WaitGroup
	beating.Go(func() { s.keepTenure(connected, client) })
	return func() {
		ctx, cancel := context.WithTimeout(connected, s.drainTime())
		defer cancel()
		_ = client.LeaveGroupContext(ctx) // Failing that, the session runs out.
		disconnect()
		client.Close()
		beating.Wait()
	}, nil
}

func (s *Source) heartbeatInterval() time.Duration { return min(s.cfg.SessionTimeout/8, time.Second) }

func (s *Source) assigned(_ context.Context, client *kgo.Client, added map[string][]int32) {
	s.update(func() {
		if id, _ := client.GroupMetadata(); id != s.member.id {
			s.revokeAll() // Others may have had them in between.
			s.tenure.until.Store(nil)
			s.member.id = id
		}
		for _, partition := range added[s.cfg.Topic] {
			s.turns++
			s.member.owned[partition] = s.turns
		}
		s.member.refusal = nil
	})
	s.review.Send()
}

func (s *Source) expelled(context.Context, *kgo.Client, map[string][]int32) {
	s.update(func() {
		clear(s.member.owned)
		s.revokeAll()
	})
}

// handOver gives up partitions. What has been handed out gets a little time to be
// committed, and then the writes that were cancelled get some to return.
func (s *Source) handOver(ctx context.Context, _ *kgo.Client, taken map[string][]int32) {
	var leaving []*feed
	var writing func(partition int32) bool
	s.update(func() {
		for _, partition := range taken[s.cfg.Topic] {
			delete(s.member.owned, partition)
			if s.feeds[partition] != nil {
				s.feeds[partition].leaving = true
				leaving = append(leaving, s.feeds[partition])
			}
		}
		writing = s.writing
	})
	awaitEach := func(most time.Duration, over func(*feed) bool) {
		ctx, cancel := context.WithTimeout(ctx, most)
		defer cancel()
		for _, f := range leaving {
			for !over(f) && pause(ctx, 10*time.Millisecond, nil) { //nolint:revive // The condition does the work.
			}
		}
	}
	awaitEach(s.drainTime(), func(f *feed) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return !f.lease.Held() || f.saved && f.progress.next >= f.handed
	})
	s.update(func() {
		for _, f := range leaving {
			s.revoke(f.lease.Partition)
		}
	})
	awaitEach(s.cfg.SessionTimeout, func(f *feed) bool { return writing == nil || !writing(f.lease.Partition) })
}

// keepTenure sends heartbeats beside the client's own, whose answers it keeps to
// itself. One that is answered shows that the session began anew after it was sent.
func (s *Source) keepTenure(ctx context.Context, client *kgo.Client) {
	lapse := time.AfterFunc(time.Hour, s.expire)
	defer lapse.Stop()
	var settled time.Time // when the group was last seen not to be rebalancing
	for wait := time.Duration(0); pause(ctx, wait, nil); {
		s.noteRefusal(client)
		s.mu.Lock()
		as, ok := s.member.credentials()
		changed := s.changed.Next()
		s.mu.Unlock()
		wait = 0
		if !ok {
			pause(ctx, s.heartbeatInterval(), changed)
			continue
		}
		sent := time.Now()
		switch err := s.heartbeat(ctx, client, as); {
		case err == nil:
			settled = sent
		case !errors.Is(err, kerr.RebalanceInProgress) || sent.Sub(settled) > s.rebalanceTimeout()-s.cfg.SessionTimeout:
			wait = s.heartbeatInterval() / 4
			continue
		}
		// The last quarter of the session is for cancelled writes to end in.
		until := sent.Add(s.cfg.SessionTimeout * 3 / 4)
		s.update(func() {
			if !s.tenure.lasts() {
				s.revokeAll()
				s.review.Send()
			}
			if s.member.id == as.member {
				s.tenure.until.Store(&until)
				wait = s.heartbeatInterval()
			}
		})
		lapse.Reset(time.Until(until))
	}
}

func (s *Source) heartbeat(ctx context.Context, client *kgo.Client, as credentials) error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.SessionTimeout/2)
	defer cancel()
	request := kmsg.HeartbeatRequest{Group: s.cfg.Group, MemberID: as.member, Generation: as.generation}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}

// noteRefusal takes the errors that the client has queued. It must be called without mu.
func (s *Source) noteRefusal(client *kgo.Client) {
	client.PollFetches(nil).EachError(func(_ string, _ int32, err error) { //nolint:staticcheck // Without a context it does not wait.
		_, session := errors.AsType[*kgo.ErrGroupSession](err)
		if answer, ok := errors.AsType[*kerr.Error](err); session && ok && !answer.Retriable && !isFenced(err) {
			s.update(func() { s.member.refusal = err })
		}
	})
}

// isFenced reports whether the group has moved on from the credentials of a request.
func isFenced(err error) bool {
	return isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress)
}
