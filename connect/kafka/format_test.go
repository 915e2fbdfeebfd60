package kafka

import (
	"fmt"
	"os"
	"testing"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

// testdata/format-1 is what a broker held for a buffer on the topic "orders": the fetched
// batches of that and of its receipts, a reader's commit, and a ledger. It is never made again.
var (
	sampleMessages = []weir.Message{
		{Key: []byte("a"), EventID: "order 7", Body: []byte(`{"n":1}`), Headers: []weir.Header{{Name: "trace", Value: "t"}}},
		{Key: []byte("b"), Body: []byte(`{"n":2}`), ID: weir.ID{Origin: weir.Origin{1}, Partition: 2, Offset: 3}},
		{Key: []byte("a"), Headers: []weir.Header{{Name: HeaderTombstone}}},
	}
	sampleBatch = weir.Batch{Messages: weir.BatchOf(sampleMessages...).Messages, Producer: "p", Sequence: 5, Fingerprint: 6}
)

func sample(name string) []byte { return Must(os.ReadFile("testdata/format-1/" + name)) }

func sampleRecords(name string) []weir.Message {
	return Must(takeAll(&cursor{chunk: Must(split(sample(name), nil))}, 1<<20, 1<<20))
}

func sampleAppending(t *testing.T) (*Buffer, *appending) {
	b := Must(NewBuffer(BufferConfig{Cluster: Cluster{Brokers: []string{FreeAddress()}}, Topic: "orders"}))
	t.Cleanup(func() { b.Close() })
	return b, Must(b.measure(sampleBatch))
}

func TestRecordsOfFormat1AreRead(t *testing.T) {
	_, a := sampleAppending(t)
	msgs := sampleRecords("records")
	Equal(t, "messages", len(msgs), len(sampleMessages))
	for i, want := range sampleMessages {
		want.Offset, want.Time = uint64(i), msgs[0].Time
		if want.ID == (weir.ID{}) {
			want.ID = a.firstID() // A repeat must get the IDs that it got then.
			want.ID.Offset = uint64(i)
		}
		Equal(t, "message", msgs[i], want)
	}
}

func TestAReceiptOfFormat1AnswersARepeat(t *testing.T) {
	b, a := sampleAppending(t)
	answer := func(m *weir.Message) error {
		name, r, ok := parseReceipt(m)
		Equal(t, "a receipt", ok, true)
		b.receipts.add(name, r)
		Equal(t, "answered", b.answerAtOnce(a, defaultBatchBytes), true)
		return <-a.result
	}
	m := &sampleRecords("receipts")[0]
	Equal(t, "error", answer(m), nil)
	Equal(t, "receipt", a.receipt, weir.Receipt{Stored: 3, Repeat: true})
	m.Body = []byte{2}
	Contains(t, fmt.Sprint(answer(m)), "in format 2")
}

func TestACommitOfFormat1IsRead(t *testing.T) {
	var offset int64
	var metadata string
	var topic uint64
	Must(fmt.Sscan(string(sample("commit")), &offset, &metadata, &topic))
	got, _ := parsePosition(offset, metadata)
	Equal(t, "position", got, position{next: 1, done: spans{{2, 3}}, topic: topic})
}

func TestALedgerOfFormat1IsRead(t *testing.T) {
	b := book{log: &Letters{topic: "orders.ledger"}}
	Equal(t, "error", b.take(&weir.Message{Offset: 4, Body: sample("ledger")}), nil)
	Equal(t, "positions", b.positions("db"), map[int32]position{0: {next: 5, topic: 9655962695179126566, seek: 6323310715977359107}})
	Equal(t, "offsets", fmt.Sprint(b.Read, b.Spared, b.Trimmed), "map[0:5] map[0:3] map[0:2]")

	for offset, c := range []struct{ record, want string }{
		5: {`{"version":1,"follows":3}`, "4 <nil>"}, // It was made from one that had been replaced.
		6: {`{"version":1,"follows":4}`, "6 <nil>"},
		7: {`{"version":2,"follows":6}`, "6 offset 7 of the topic orders.ledger is not a ledger in format 1"},
		9: {`{"version":1,"follows":8}`, "9 <nil>"}, // Those before it were deleted meanwhile.
	} {
		if c.record != "" {
			err := b.take(&weir.Message{Offset: uint64(offset), Body: []byte(c.record)})
			Contains(t, fmt.Sprint(b.Follows, " ", err), c.want)
		}
	}
}

func FuzzReceipt(f *testing.F) {
	f.Add(receipt{receiptVersion, 1, 2}.record("t", weir.Origin{}).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		if name, r, ok := parseReceipt(&weir.Message{Key: make([]byte, 16), Body: value}); ok && r.version == receiptVersion {
			Equal(t, "written again", r.record("t", name).Value, value)
		}
	})
}
