package kafka

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
)

func TestMessagesSurviveTheTopic(t *testing.T) {
	s := newStage(t, 1)
	at := time.UnixMilli(time.Now().UnixMilli() - 1000)
	own := weir.ID{Origin: weir.NewOrigin(), Partition: 3, Offset: 9}
	sent := []weir.Message{
		{ID: own, EventID: "order 1", Time: at, Key: []byte("k"), Body: []byte("\x00\xff"), Headers: []weir.Header{{Name: "a", Value: "1"}, {Name: "a"}}},
		{Time: at, Key: []byte("deleted"), Headers: []weir.Header{{Name: HeaderTombstone}}},
		{Time: at, Key: []byte{}, Body: []byte{}},
		{Time: at, Body: []byte("changed"), Headers: []weir.Header{{Name: "weir-id", Value: "1 " + own.String() + " 0"}}},
	}
	sent = append(sent, sent[0])
	Write(t, s.sink(), sent, "ok")

	got, _ := fetchExactly(t, s.source(longSession), len(sent))
	topic := Must(s.admin.ListTopics(t.Context(), s.topic))[s.topic]
	for i, want := range sent {
		want.Offset = uint64(i)
		if want.ID != own {
			want.ID = weir.ID{Origin: weir.Origin(topic.ID), Offset: uint64(i)}
		}
		Equal(t, fmt.Sprint("message ", i), got[i], want)
	}
}

func TestATombstoneSurvivesAJournal(t *testing.T) {
	s := newStage(t, 1)
	s.send(s.client(), &kgo.Record{Key: []byte("deleted")}, &kgo.Record{Key: []byte("emptied"), Value: []byte{}})
	source := s.source(longSession)
	msgs, _ := fetchExactly(t, source, 2)
	j := Must(journal.Open(t.TempDir(), journal.Config{}))
	defer j.Close()
	reader := Must(j.Reader("out"))
	Must(j.Append(t.Context(), weir.BatchOf(msgs...)))
	msgs, _ = fetchExactly(t, reader, 2)
	Write(t, s.sink(), msgs, "ok")

	msgs, _ = fetchExactly(t, source, 2)
	Equal(t, "null values", []bool{msgs[0].Body == nil, msgs[1].Body == nil}, []bool{true, false})
	Equal(t, "headers", msgs[0].Headers, []weir.Header{{Name: HeaderTombstone}})
}

func TestBrokersTimeIsUsedWhereTheTopicAsks(t *testing.T) {
	s := newStage(t, 1, "message.timestamp.type=LogAppendTime")
	s.send(s.client(), &kgo.Record{Timestamp: time.Unix(1, 0)})
	msgs, _ := fetchExactly(t, s.source(), 1)
	Equal(t, "is recent", time.Since(msgs[0].Time) < time.Hour, true)
}

func TestBadRecordsAreRejectedAlone(t *testing.T) {
	s := newStage(t, 1, "max.message.bytes=5000", "cleanup.policy=compact")
	msgs := make([]weir.Message, 12)
	for i := range msgs {
		noise := make([]byte, map[int]int{2: 6000, 9: 2 << 20}[i]+1000) // Together the good ones are too large as well.
		rand.Read(noise)
		msgs[i] = weir.Message{Key: fmt.Append(nil, i), Body: noise}
	}
	msgs[5].Key = nil
	msgs[7].Time = time.Now().AddDate(1, 0, 0)
	sink := s.sink()
	Contains(t, Write(t, sink, msgs, "[ok ok rejected ok ok rejected ok rejected ok rejected ok ok]"), s.topic, "too large")
	Write(t, sink, msgs[:1], "ok")

	got, _ := fetchExactly(t, s.source(longSession), 9)
	var keys []string
	for _, m := range got {
		keys = append(keys, string(m.Key))
	}
	Equal(t, "keys", strings.Join(keys, " "), "0 1 3 4 6 8 10 11 0")
}

func TestSinkOutlivesItsTopic(t *testing.T) {
	s := newStage(t, 1)
	sink := s.sink()
	Write(t, sink, Messages(0, "a"), "ok")
	Must(s.admin.DeleteTopic(t.Context(), s.topic))
	Eventually(t, "writes fail", func() bool { return sink.Write(t.Context(), Messages(0, "a")) != nil })
	Contains(t, Write(t, sink, Messages(0, "a", "b"), "outage"), "UNKNOWN_TOPIC")
	Eventually(t, "the topic is made again", func() bool { return s.broker.CreateTopic(s.topic, 1) == nil })
	Write(t, sink, Messages(0, "a"), "ok")

	sink.Close()
	Equal(t, "after Close", sink.Write(t.Context(), Messages(0, "a")), weir.ErrClosed)
}

func TestTLSAndSASL(t *testing.T) {
	s := newStage(t, 1)
	b := s.broker
	secure := map[string]Cluster{"TLS": {Brokers: []string{b.TLSAddress}, TLS: b.TLS}}
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		secure[mechanism] = Cluster{Brokers: []string{b.SASLAddress}, TLS: b.TLS, SASL: SASL{mechanism, "weir", Password}}
	}
	for name, cluster := range secure {
		s.cluster = cluster
		Write(t, s.sink(), Messages(0, name), "ok")
		fetchExactly(t, s.source(func(c *SourceConfig) { c.Group += name }), 1)
	}
}

func TestFailuresToConnectNameTheirCause(t *testing.T) {
	s := newStage(t, 1)
	b := s.broker
	for want, cluster := range map[string]Cluster{
		"SASL_AUTHENTICATION_FAILED": {Brokers: []string{b.SASLAddress}, TLS: b.TLS, SASL: SASL{"PLAIN", "weir", "not-" + Password}},
		"certificate":                {Brokers: []string{b.TLSAddress}, TLS: &tls.Config{}},
		"refused":                    {Brokers: []string{FreeAddress()}},
	} {
		s.cluster = cluster
		sink := s.sink()
		Eventually(t, "a write says "+want, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := sink.Write(ctx, Messages(0, "a"))
			Equal(t, "result", Results(err), "outage")
			return strings.Contains(err.Error(), want)
		})
		text := fetchFailure(t, s.source()).Error()
		Contains(t, text, want)
		Equal(t, "shows the password", strings.Contains(text, Password), false)
	}
}
