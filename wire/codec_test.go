package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/testenv"
)

func (f *frame) appendTo(b []byte) []byte { return append(f.appendLead(b, 0), f.tail...) }

var whole = weir.Message{
	ID:      weir.ID{Origin: weir.Origin{0: 0xaa, 15: 0xbb}, Partition: weir.Unplaced, Offset: 300},
	Time:    time.Unix(1, 2),
	EventID: "e",
	Key:     []byte("k"),
	Headers: []weir.Header{{Name: "n", Value: "v"}},
	Body:    []byte("{}"),
}

// Other clients are written from docs/wire.md, so these bytes may not change.
func TestBytesOfVersion1(t *testing.T) {
	plain := appendRecord(nil, &weir.Message{Body: []byte("{}")})
	for want, got := range map[string][]byte{
		"01 00000000 0300 01 7077":          (&frame{kind: kindHello, numbers: numbers{version}, tail: []byte("pw")}).appendTo(nil),
		"02 00000000 0700 01 b0ea01 80ff6f": (&frame{kind: kindWelcome, numbers: numbers{version, 30_000, 1_834_880}}).appendTo(nil),
		"06 01000000 0600 00 04 00027b7d":   (&frame{kind: kindPublish, channel: 1, numbers: numbers{0, 4}, tail: plain}).appendTo(nil),
		"08 01000000 0600 00 ac02 01 00 00": (&frame{kind: kindAck, channel: 1, numbers: numbers{0, 300, 1}}).appendTo(nil),
		"0d 01000000 0600 e807 e807 00 78":  ending(1, weir.Busy(time.Second, errors.New("x"))).appendTo(nil),
		"0f 01000000 0200 04 78":            ending(1, weir.Reject(errors.New("x"))).appendTo(nil),
		"1f aa0000000000000000000000000000bb ffffffff0f ac02 01 02 0165 016b 01 016e 0176 027b7d": appendRecord(nil, &whole),
	} {
		testenv.Equal(t, "bytes", hex.EncodeToString(got), strings.ReplaceAll(want, " ", ""))
	}
}

func TestRecordsKeepEveryPart(t *testing.T) {
	header := rapid.Custom(func(t *rapid.T) weir.Header {
		return weir.Header{Name: rapid.String().Draw(t, "name"), Value: rapid.String().Draw(t, "value")}
	})
	rapid.Check(t, func(rt *rapid.T) {
		m := weir.Message{EventID: rapid.String().Draw(rt, "event"), Body: append([]byte{}, rapid.String().Draw(rt, "body")...)}
		if rapid.Bool().Draw(rt, "more") {
			m.ID = rapid.Make[weir.ID]().Draw(rt, "id")
			m.Time = time.Unix(rapid.Int64Range(-1<<35, 1<<40).Draw(rt, "s"), rapid.Int64Range(0, 999_999_999).Draw(rt, "ns"))
			m.Key = append([]byte{}, rapid.String().Draw(rt, "key")...)
			m.Headers = rapid.SliceOfN(header, 1, 5).Draw(rt, "headers")
		}
		record := appendRecord(nil, &m)
		if len(record) > recordBound(&m) {
			rt.Fatalf("a record of %d bytes passes its bound of %d", len(record), recordBound(&m))
		}
		var got []weir.Message
		for m, err := range records(bytes.Repeat(record, 2)) {
			got = append(got, testenv.Must(m, err))
		}
		testenv.Equal(t, "messages", got, []weir.Message{m, m})
	})
}

func TestErrorsKeepTheirKind(t *testing.T) {
	cross := func(err error) error { return reason(ending(1, err)) }
	for _, mark := range []error{ErrDenied, ErrGap, weir.ErrConflict, weir.ErrTooLarge} {
		if got := cross(fmt.Errorf("%w: why", mark)); !errors.Is(got, mark) {
			t.Errorf("%v came back as %v", mark, got)
		}
	}
	testenv.Equal(t, "rejection", cross(weir.Reject(errors.New("no\n\x1b[0m"))).Error(), "rejected: no  [0m")
	testenv.Equal(t, "a closed buffer closes the client", errors.Is(cross(weir.ErrClosed), weir.ErrClosed), false)
	testenv.Equal(t, "no error", cross(nil), io.EOF)

	busy := cross(weir.Busy(1500*time.Microsecond, &OverloadError{Recovery: time.Minute, Cause: errors.New("full")}))
	wait, _ := weir.RetryAfter(busy)
	overload, _ := errors.AsType[*OverloadError](busy)
	testenv.Equal(t, "busy", fmt.Sprint(busy, wait, overload.Recovery), "busy: full 2ms 1m0s")
}

func FuzzFrames(f *testing.F) {
	for k := kindHello; k <= kindEnd; k++ {
		f.Add((&frame{kind: k, channel: 1, numbers: numbers{1, 1 << 60, 3, 4, 5}, tail: []byte("tail")}).appendTo(nil))
	}
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var got, again frame
		for in := newFrameReader(bytes.NewReader(stream)); in.read(&got) == nil; {
			if err := newFrameReader(bytes.NewReader(got.appendTo(nil))).read(&again); err != nil {
				t.Fatal(err)
			}
			testenv.Equal(t, "frame", again, got)
			if (got.kind == kindBusy || got.kind == kindEnd) && reason(&got) == nil {
				t.Error("a channel ended for no reason")
			}
		}
	})
}

func FuzzRecords(f *testing.F) {
	f.Add(appendRecord(appendRecord(nil, &whole), &weir.Message{}))
	f.Add([]byte{partHeaders, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, batch []byte) {
		for m, err := range records(batch) {
			if err != nil {
				return
			}
			record := appendRecord(nil, &m)
			for again, err := range records(record) {
				again = testenv.Must(again, err)
				testenv.Equal(t, "record", appendRecord(nil, &again), record)
			}
		}
	})
}
