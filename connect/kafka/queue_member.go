package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

// shareDefaults replace Kafka's, which skip what a topic already has and read
// aborted records. They are settings of the group, and not of its members.
var shareDefaults = map[string]string{"share.auto.offset.reset": "earliest", "share.isolation.level": "read_committed"}

const (
	// The epochs that begin and end a membership or a session.
	firstEpoch, lastEpoch = 0, -1
	// farewellTimeout bounds the requests of Close. Without them, Kafka only takes longer.
	farewellTimeout = 2 * time.Second
	// readyEvery is how often an idle session asks [QueueConfig.Ready] again.
	readyEvery = 100 * time.Millisecond
)

// A shareMember is the state of the job that keeps a queue in its group.
type shareMember struct {
	*Queue
	configured  bool
	coordinator *kgo.Broker
	epoch       int32
}

func (q *Queue) belong() {
	m, failures := shareMember{Queue: q}, streak{patience: patience}
	for q.life.Err() == nil {
		wait, err := m.renew(q.life)
		lasting := failures.note(err)
		if err != nil {
			wait, m.coordinator = failures.delay(), nil
		}
		if m.epoch != firstEpoch && isAny(err, kerr.UnknownMemberID, kerr.FencedMemberEpoch, kerr.GroupIDNotFound) {
			m.epoch, err = firstEpoch, nil
		} else if kerr.IsRetriable(err) {
			err = lasting
		}
		q.update(func() { q.trouble = err })
		pause(q.life, wait, nil)
	}
	if m.coordinator != nil {
		ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
		defer cancel()
		m.epoch = lastEpoch
		_, _ = m.heartbeat(ctx)
	}
}

// renew takes the next step of membership, and returns how long until another.
func (m *shareMember) renew(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topic, err := describeTopic(ctx, m.cluster.client, m.cfg.Topic)
	if err != nil {
		return 0, err
	}
	if !m.configured {
		if m.configured, err = m.configure(ctx); !m.configured {
			return 100 * time.Millisecond, err
		}
	}
	if m.coordinator == nil {
		found := kadm.NewClient(m.cluster.client).FindGroupCoordinators(ctx, m.cfg.Group)[m.cfg.Group]
		if found.Err != nil {
			return 0, found.Err
		}
		m.coordinator = m.cluster.client.Broker(int(found.NodeID))
	}
	response, err := m.heartbeat(ctx)
	if err != nil {
		return 0, err
	}
	m.epoch = response.MemberEpoch
	expired, err := m.findExpired(ctx, topic)
	if err != nil {
		return 0, err
	}
	wait := time.Duration(response.HeartbeatIntervalMillis) * time.Millisecond
	m.update(func() {
		m.noteExpired(expired)
		m.topic = topic
		if response.Assignment != nil {
			m.assigned = map[weir.Origin][]int32{}
			for _, assigned := range response.Assignment.TopicPartitions {
				m.assigned[assigned.TopicID] = assigned.Partitions
			}
		}
		if len(m.assigned[topic.id]) == 0 {
			wait = min(wait, 500*time.Millisecond) // A new group's partitions take a moment to be made.
		}
		for _, leader := range topic.leaders {
			if leader.broker >= 0 && !slices.ContainsFunc(m.sessions, func(s *session) bool { return s.broker == leader.broker }) {
				s := &session{broker: leader.broker}
				s.reset()
				m.sessions = append(m.sessions, s)
				m.jobs.Go(func() { m.converse(s) })
			}
		}
	})
	return wait, nil
}

func (m *shareMember) heartbeat(ctx context.Context) (*kmsg.ShareGroupHeartbeatResponse, error) {
	request := kmsg.ShareGroupHeartbeatRequest{GroupID: m.cfg.Group, MemberID: m.member, MemberEpoch: m.epoch}
	if m.epoch != lastEpoch {
		// Naming the topic asks for the assignment, so a lost answer costs nothing.
		request.SubscribedTopicNames = []string{m.cfg.Topic}
	}
	response, err := request.RequestWith(ctx, m.coordinator)
	if err != nil {
		return nil, err
	}
	return response, answered(response.ErrorCode, response.ErrorMessage)
}

// configure gives the group shareDefaults and mostDeliveries, where it has no setting of
// its own, and reports whether it had them all.
func (m *shareMember) configure(ctx context.Context) (bool, error) {
	describe := kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: m.cfg.Group}},
	}
	described, err := describe.RequestWith(ctx, m.cluster.client)
	if err != nil {
		return false, err
	}
	missing := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: m.cfg.Group}
	for _, resource := range described.Resources {
		if err := answered(resource.ErrorCode, resource.ErrorMessage); err != nil {
			return false, fmt.Errorf("reading the settings of a share group, which takes Kafka 4.2: %w", err)
		}
		for _, setting := range resource.Configs {
			value, ours := shareDefaults[setting.Name]
			if setting.Name == deliveryLimit && setting.Value != nil {
				limit, _ := strconv.Atoi(*setting.Value)
				m.update(func() { m.deliveries = cmp.Or(limit, defaultDeliveries) })
				value, ours = strconv.Itoa(mostDeliveries), limit < mostDeliveries
			}
			if ours && setting.Source != kmsg.ConfigSourceGroupConfig {
				missing.Configs = append(missing.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: setting.Name, Value: &value})
			}
		}
	}
	if len(missing.Configs) == 0 {
		return true, nil
	}
	alter := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{missing}}
	altered, err := alter.RequestWith(ctx, m.cluster.client)
	if err != nil {
		return false, err
	}
	for _, resource := range altered.Resources {
		if err := answered(resource.ErrorCode, resource.ErrorMessage); err != nil {
			return false, fmt.Errorf("setting the group's share.auto.offset.reset, share.isolation.level and share.delivery.count.limit, which an operator may do instead: %w", err)
		}
	}
	return false, nil
}

// answered returns the error in a response, with the broker's own words if it has any.
func answered(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}

var errTooOld = errors.New("the broker cannot renew a share group's locks, which takes Kafka 4.2")

// converse is the job that takes records from one broker and answers for them.
func (q *Queue) converse(s *session) {
	failures := streak{patience: patience}
	for q.life.Err() == nil {
		err := cmp.Or(q.exchange(s), q.bury(s))
		q.mu.Lock()
		if s.trouble = failures.note(err); s.trouble != nil {
			q.changed.Raise()
		}
		q.mu.Unlock()
		if err != nil {
			pause(q.life, failures.delay(), nil)
		}
	}
	q.hangUp(s)
}

// exchange sends a session's next request, or waits a little if it has none. It must be
// called without mu.
func (q *Queue) exchange(s *session) error {
	q.mu.Lock()
	request, settled := q.nextRequest(s)
	changed, idle := q.changed.Next(), readyEvery
	if len(s.locks) > 0 {
		idle = min(idle, time.Until(s.renewal))
	}
	q.mu.Unlock()
	if request == nil {
		pause(q.life, idle, changed)
		return nil
	}

	// A request that is cut short takes the connection with it, and so the session.
	response, err := request.RequestWith(q.life, q.cluster.client.Broker(int(s.broker)))
	if err == nil {
		err = answered(response.ErrorCode, response.ErrorMessage)
	}
	if err == nil && response.Version < 2 {
		err = errTooOld
	}
	var passing error
	if err == nil {
		q.update(func() { passing, err = q.receive(s, response, settled) })
	}
	if err != nil {
		q.hangUp(s)
	}
	return cmp.Or(err, passing)
}

// hangUp ends a session, which gives its records back to the group. It must be
// called without mu.
func (q *Queue) hangUp(s *session) {
	q.update(s.reset)
	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	request := kmsg.ShareAcknowledgeRequest{GroupID: &q.cfg.Group, MemberID: &q.member, ShareSessionEpoch: lastEpoch}
	_, _ = request.RequestWith(ctx, q.cluster.client.Broker(int(s.broker)))
}
