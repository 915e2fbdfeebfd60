package main

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

var clusterEvents = flag.Int("events", 100_000, "how many events go through the three relays")

func TestKafka(t *testing.T) {
	t.Parallel()
	broker := Kafka(t)
	t.Run("together", func(t *testing.T) {
		for name, scenario := range map[string]func(*testing.T, *Broker){
			"source and sink": kafkaSourceAndSink, "shared requests": sharedRequests, "shared dead letters": sharedDeadLetters,
			"owed reset":      owedReset,
			"expired backlog": expiredBacklog, "switching": switchingToKafka, "share group": shareGroupBehindAFullBuffer,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				scenario(t, broker)
			})
		}
	})
	t.Run("three relays", func(t *testing.T) { threeRelays(t, broker) })
}

func sharing(b *Broker, topic string) string {
	return fmt.Sprintf(`{type: kafka, brokers: "%s", topic: %s}`, b.Address, topic)
}

func caughtUp(s api.SinkStatus) bool { return s.Lag != nil && *s.Lag == 0 }

// insist posts until some relay takes the request, as a sender behind a load balancer does.
func insist(t *testing.T, relays []*process, body, key string) (result api.Result) {
	for i := len(key); t.Context().Err() == nil; i++ {
		if answer, _ := relays[i%len(relays)].Try(http.MethodPost, "/v1/streams/s", body, "Idempotency-Key", key); answer.Code == http.StatusOK {
			return Decode[api.Result](answer.Body)[0]
		}
		time.Sleep(20 * time.Millisecond)
	}
	return result
}

func threeRelays(t *testing.T, broker *Broker) {
	const senders, perRequest, keysEach = 5, 500, 200
	db := Postgres(t)
	db.Exec(t, "CREATE TABLE steps (seq bigserial, account int NOT NULL, n int NOT NULL)")
	config := fmt.Sprintf(`streams: {s: {key: account, buffer: %s, sinks: {db: {type: postgres, url: "%s", table: steps}}}}`, sharing(broker, "steps"), db.URL)
	relays := []*process{newProcess(t, config).start(), newProcess(t, config).start(), newProcess(t, config).start()}

	send := func(sender, from, to int) {
		for first := from; first < to; first += perRequest {
			var body strings.Builder
			for n := first; n < first+perRequest; n++ {
				fmt.Fprintf(&body, `{"account":%d,"n":%d}`, sender*keysEach+n%keysEach, n)
			}
			request := first / perRequest
			turn := slices.Concat(relays[request%3:], relays[:request%3])
			insist(t, turn, body.String(), fmt.Sprint(sender, " ", first))
			if request%10 == 0 {
				insist(t, turn[1:], body.String(), fmt.Sprint(sender, " ", first)) // As if the answer had been lost.
			}
		}
	}
	awaitRows := func(least int) {
		for rows := 0; rows < least; {
			before := rows
			Eventually(t, fmt.Sprint("there are more rows than ", rows), func() bool {
				rows = Must(strconv.Atoi(db.Rows(t, "SELECT count(*) FROM steps")[0]))
				return rows > before
			})
		}
	}
	replace := func(victims ...*process) {
		for _, p := range victims {
			p.kill()
			Equal(t, "wiping the relay's disk", os.RemoveAll(p.data), nil)
			p.start()
		}
	}
	// Each fault comes while its share of the events is being both sent and delivered.
	faults := []func(){
		func() { replace(relays[0]) },
		func() { broker.Kill(); Equal(t, "error", broker.Start(), nil) },
		func() { replace(relays[1], relays[2]) },
		func() { replace(relays[0]); broker.Kill(); Equal(t, "error", broker.Start(), nil) },
	}
	if *clusterEvents < 1_000_000 {
		faults = faults[:2]
	}
	share := *clusterEvents / len(faults)
	for i, fault := range faults {
		var load sync.WaitGroup
		for sender := range senders {
			load.Go(func() { send(sender, i*share/senders, (i+1)*share/senders) })
		}
		awaitRows(i*share + share/20)
		fault()
		load.Wait()
		awaitRows((i + 1) * share)
	}

	for _, p := range relays {
		p.AwaitSink("s", "db", func(s api.SinkStatus) bool {
			return caughtUp(s) && slices.ContainsFunc(s.Partitions, func(p api.Partition) bool { return p.Here })
		})
	}
	Equal(t, "rows, and distinct ones", db.Rows(t, "SELECT count(*), count(DISTINCT (account, n)) FROM steps"), []string{fmt.Sprint(*clusterEvents, "|", *clusterEvents)})
	Equal(t, "rows out of order", db.Rows(t, `SELECT count(*) FROM
		(SELECT n - lag(n) OVER (PARTITION BY account ORDER BY seq) AS step FROM steps) steps WHERE step < 0`), []string{"0"})
}

func kafkaSourceAndSink(t *testing.T, broker *Broker) {
	in, out := broker.Topic(t, 1), broker.Topic(t, 1)
	client := Must(kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DefaultProduceTopic(in), kgo.ConsumeTopics(out)))
	defer client.Close()
	values := []string{`{"n": 1}`, "{\r\n  \"n\": 2\r\n}", "plain text", "\xff\x00\n binary", `{"n": 1}`}
	for _, value := range values {
		record := &kgo.Record{Key: []byte("k"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("7")}}}
		Equal(t, "producing", client.ProduceSync(t.Context(), record).FirstErr(), nil)
	}
	config := func(group string) string {
		return fmt.Sprintf(`
streams:
  s:
    sources:
      bus: {type: kafka, brokers: ["%[1]s"], topic: %[2]s, group: %[4]s}
    sinks:
      default: {type: sqlite}
      out: {type: kafka, brokers: ["%[1]s"], topic: %[3]s}`, broker.Address, in, out, group)
	}
	p := newProcess(t, config(in+"-first")).start()
	values[1] = `{"n":2}`
	var copied []string
	for len(copied) < len(values) {
		for _, r := range client.PollFetches(t.Context()).Records() {
			copied = append(copied, string(r.Value))
			Equal(t, "key and header", string(r.Key)+r.Headers[0].Key+string(r.Headers[0].Value), "ktrace7")
		}
	}
	SameList(t, "records", copied, values)
	SameList(t, "rows", p.delivered("s"), values)
	SameList(t, "tail", strings.Split(p.weir(nil, "tail", "s").stdout, "\n"), []string{`{"n": 1}`, `{"n":2}`, `{"text":"plain text"}`, `{"base64":"/wAKIGJpbmFyeQ=="}`, `{"n": 1}`, ""})
	Eventually(t, "the lag is gone", func() bool {
		return strings.Contains(p.weir(nil, "status").stdout, "is ok, with 5 received and a lag of 0")
	})

	// A new group delivers everything again.
	p.kill()
	WriteFile(t, p.dir, "weir.yaml", config(in+"-second"))
	p.start()
	Eventually(t, "the records have come again", func() bool { return p.Status().Streams["s"].Accepted == 10 })
	SameList(t, "rows", p.delivered("s"), values)
}

// Kafka drops a record that is given back five times, so restarts must not keep taking it.
func shareGroupBehindAFullBuffer(t *testing.T, broker *Broker) {
	const total = 2000
	topic := broker.Topic(t, 1)
	client := Must(kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DefaultProduceTopic(topic)))
	defer client.Close()
	records := make([]*kgo.Record, total)
	for n := range records {
		records[n] = kgo.StringRecord(fmt.Sprintf("%01000d", n))
	}
	Equal(t, "producing", client.ProduceSync(t.Context(), records...).FirstErr(), nil)
	p := newProcess(t, fmt.Sprintf(`
streams:
  s:
    buffer: {max_size: 1MiB}
    sources: {jobs: {type: kafka, brokers: "%s", topic: %s, group: %[2]s, share: true}}
    sinks: {db: {type: sqlite, path: absent/db}}`, broker.Address, topic)).start()
	p.AwaitSink("s", "db", func(s api.SinkStatus) bool { return s.Backlog > 750 })
	for range 6 {
		p.stop()
		p.start()
		time.Sleep(time.Second) // Long enough, as a rule, to take records. Nothing shows that it has not.
	}
	Equal(t, "error", os.Mkdir(filepath.Join(p.dir, "absent"), 0o700), nil)
	p.AwaitSink("s", "db", func(s api.SinkStatus) bool { return s.Delivered == total })
}

func sharedRequests(t *testing.T, broker *Broker) {
	receiver := NewReceiver(t)
	config := fmt.Sprintf(`streams: {s: {buffer: %s, sinks: {api: {type: http, url: "%s"}}}}`, sharing(broker, "requests"), receiver.URL)
	one := newProcess(t, config).start()
	const body = "{\"n\":1}\nbad\n{\"n\":2}"
	first := insist(t, []*process{one}, body, "k")
	Equal(t, "counts", [...]int{first.Accepted, first.Rejected}, [...]int{2, 1})

	other := newProcess(t, config).start()
	Equal(t, "the repeated answer", insist(t, []*process{other}, body, "k"), first)
	var reused Answer
	Eventually(t, "Kafka answers in time", func() bool {
		reused = Must(other.Try(http.MethodPost, "/v1/streams/s", `{"n":9}`, "Idempotency-Key", "k"))
		return reused.Code != http.StatusServiceUnavailable
	})
	Equal(t, "the answer to other events under that key", reused.Code, http.StatusUnprocessableEntity)
	insist(t, []*process{other}, `{"n":3}`, "l")
	want := []string{`{"n":1}`, `{"n":2}`, `{"n":3}`}
	SameList(t, "tail", strings.Fields(one.weir(nil, "tail", "s").stdout), want)
	Equal(t, "dead letters", len(other.Dead("s")), 1)
	Eventually(t, "all have arrived", func() bool { return len(receiver.Lines("3")) > 0 })
	for _, p := range []*process{one, other} {
		p.AwaitSink("s", "api", caughtUp)
	}

	// Only one of the two has the partition, and either may be asked.
	for _, p := range []*process{one, other} {
		before := len(receiver.Lines("3"))
		Contains(t, p.weir(nil, "replay", "s", "--sink", "api", "--from", "1h").stdout, "replaying")
		Eventually(t, "the replay is over", func() bool { return len(receiver.Lines("3")) > before })
		one.AwaitSink("s", "api", caughtUp)
		other.AwaitSink("s", "api", caughtUp)
	}
	Contains(t, one.weir(nil, "replay", "s", "--sink", "api", "--from", "1000").stdout, "nothing to replay")
}

func sharedDeadLetters(t *testing.T, broker *Broker) {
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{"odd": http.StatusBadRequest})
	config := fmt.Sprintf(`streams: {s: {key: k, buffer: %s, sinks: {api: {type: http, url: "%s"}}}}`, sharing(broker, "letters"), receiver.URL)
	gone := newProcess(t, config).start()
	largest, oversized := `{"k":"`+strings.Repeat("x", 1<<20-11)+`odd"}`, `{"k":"`+strings.Repeat("y", 1<<20)+`"}`
	insist(t, []*process{gone}, `{"k":"odd"}`+"\n"+`{"k":"even"}`+"\n"+largest+"\n"+oversized, "k")
	gone.AwaitSink("s", "api", func(s api.SinkStatus) bool { return caughtUp(s) && s.Dead == 2 })
	gone.stop()

	p := newProcess(t, config).start()
	var pieces string
	letters := p.Dead("s")
	for _, letter := range letters[:3] {
		pieces += letter.Text
	}
	Equal(t, "the oversized event is whole", pieces == oversized, true)
	Contains(t, letters[2].Error, "1 MiB", "piece 3 of 3")
	Contains(t, p.weir(nil, "dead", "retry", "s").stdout, "0 dead letters delivered, 2 rejected again")
	receiver.Refuse(nil)
	Contains(t, p.weir(nil, "dead", "retry", "s").stdout, "2 dead letters delivered")
	Equal(t, "events delivered", len(receiver.Lines("k")), 3)
	Contains(t, p.weir(nil, "dead", "purge", "s").stdout, "purged 3 dead letters")
	Equal(t, "dead letters", len(p.Dead("s")), 0)
}

func expiredBacklog(t *testing.T, broker *Broker) {
	sinks := func(name string) string {
		return fmt.Sprintf(`streams: {s: {buffer: %s, sinks: {%s: {type: file, path: %[2]s}}}}`, sharing(broker, "expiring"), name)
	}
	p := newProcess(t, sinks("early")).start()
	insist(t, []*process{p}, `{"n":1}`, "1")
	p.AwaitSink("s", "early", caughtUp)
	p.stop()
	other := newProcess(t, sinks("late")).start()
	insist(t, []*process{other}, `{"n":2}`, "2")
	admin := broker.Admin()
	defer admin.Close()
	Must(admin.DeleteRecords(t.Context(), kadm.Offsets{"expiring": {0: {Topic: "expiring", At: 3}}}))
	insist(t, []*process{other}, `{"n":3}`, "3")

	Contains(t, p.start().AwaitSink("s", "early", InState("down")).LastError, "removed before they were read")
	Contains(t, p.weir(nil, "sink", "skip", "s", "early").stdout, "that Kafka no longer has")
	p.AwaitSink("s", "early", caughtUp)
	Equal(t, "file", string(Must(os.ReadFile(filepath.Join(p.dir, "early")))), "{\"n\":1}\n{\"n\":3}\n")

	// The other relay knows of this one's sink, which holds its backlog until it is forgotten.
	other.AwaitSink("s", "early", InState("ok"))
	Contains(t, other.Do(http.StatusConflict, http.MethodDelete, "/v1/streams/s/sinks/early", "").Body, "in use by another relay")
	p.stop()
	insist(t, []*process{other}, `{"n":4}`, "4")
	left := other.AwaitSink("s", "early", func(s api.SinkStatus) bool { return s.State == "down" && s.Backlog > 0 })
	Contains(t, left.LastError, "weir sink forget s early")
	Contains(t, other.Do(http.StatusOK, http.MethodGet, "/metrics", "").Body, `sink="early"`)
	Contains(t, other.weir(nil, "sink", "forget", "s", "early").stdout, "forgot early")
	Equal(t, "sinks", len(other.Status().Streams["s"].Sinks), 1)
}

// switchingToKafka follows the steps of docs/scaling.md, with a sink that is down.
func switchingToKafka(t *testing.T, broker *Broker) {
	const db = "db: {type: sqlite, path: absent/db}"
	topic := sharing(broker, broker.Topic(t, 3))
	p := newProcess(t, "streams: {s: {key: n, sinks: {"+db+"}}}").start()
	restart := func(stream string) {
		p.stop()
		WriteFile(t, p.dir, "weir.yaml", "streams: {s: {key: n, "+stream+"}}")
		p.start()
	}
	p.Post("s", `{"n":1}{"n":2}`)
	restart("buffer: " + topic + ", sinks: {" + db + "}")
	Contains(t, p.Do(http.StatusServiceUnavailable, http.MethodPost, "/v1/streams/s", `{}`).Body, "still has 2 events")

	restart("sinks: {move: " + topic + "}")
	p.AwaitSink("s", "move", Drained)
	Equal(t, "exit code", p.weir(nil, "sink", "forget", "s", "db").code, 0)
	Equal(t, "error", os.Mkdir(filepath.Join(p.dir, "absent"), 0o700), nil)
	restart("buffer: " + topic + ", sinks: {" + db + "}")
	insist(t, []*process{p}, `{"n":3}`, "k")
	p.AwaitSink("s", "db", caughtUp)
	SameList(t, "rows", OpenSQLite(t, filepath.Join(p.dir, "absent", "db")).Column("SELECT body FROM events ORDER BY body"), []string{`{"n":1}`, `{"n":2}`, `{"n":3}`})
}
