package ingest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/otlp"
	"github.com/weirflow/weir/internal/events"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

var bodyTypes = []Body{{}, {Lines: true}, {MediaType: "text/plain"}, {MediaType: "application/msgpack"}, {Logs: otlp.Protobuf}, {Logs: otlp.JSON}}

// FuzzReceive takes any bytes as any type of body, and as any compression of one.
func FuzzReceive(f *testing.F) {
	seeds := []string{usual, "[{}, 1]\n{\n \"a\": [1e5, \"\\u00e9é\"]}", "{}\n{\"cut\n{}", "\xff\xfe{\x00}\x00", "one\r\n\n\ttwo", strings.Repeat(usual+"\n", 25),
		string(Must(proto.Marshal(logsOf(2, "a")))), string(Must(protojson.Marshal(logsOf(2, "a"))))}
	for _, c := range packed {
		seeds = append(seeds, c.body)
	}
	for i, seed := range seeds {
		for kind := range bodyTypes {
			f.Add([]byte(seed), uint8(kind), uint8(i))
		}
		f.Add(compress(compressions[i%len(compressions)], []byte(seed)), uint8(0), uint8(i))
	}
	// The second puts all but the smallest bodies in files.
	roomy, cramped := Must(Open(f.TempDir(), 32<<20)), Must(Open(f.TempDir(), 1<<10))
	f.Fuzz(func(t *testing.T, content []byte, kind, compression uint8) {
		plain := bodyTypes[int(kind)%len(bodyTypes)]
		encoded := plain
		encoded.Encoding = compressions[int(compression)%len(compressions)]
		got := receive(roomy, content, plain)
		checkOutcome(t, roomy, got)
		checkOutcome(t, roomy, receive(roomy, content, encoded))

		same := func(how string, other outcome) {
			Equal(t, how, other.Good, got.Good)
			Equal(t, how, other.Bad, got.Bad)
			Equal(t, how, fmt.Sprint(other.err), fmt.Sprint(got.err))
		}
		same("through files", receive(cramped, content, plain))
		same("compressed", receive(roomy, compress(encoded.Encoding, content), encoded))
		checkNothingIsHeld(t, roomy)
		checkNothingIsHeld(t, cramped)
	})
}

// checkOutcome wants a refusal that blames the body, or events that would be stored as they are if sent again.
func checkOutcome(t *testing.T, in *Intake, got outcome) {
	if got.err != nil && !errors.Is(got.err, ErrInvalid) && !errors.Is(got.err, otlp.ErrInvalid) && !errors.Is(got.err, weir.ErrTooLarge) {
		t.Fatalf("a sender would retry %v", got.err)
	}
	for _, event := range got.Good {
		var compact bytes.Buffer
		if json.Compact(&compact, []byte(event)) != nil || compact.String() != event || event[0] != '{' || !utf8.ValidString(event) || len(event) > events.MaxBytes {
			t.Fatalf("accepted %q", event)
		}
	}
	if all := strings.Join(got.Good, "\n"); len(all) <= MaxBody {
		Equal(t, "sent again", receive(in, []byte(all), Body{}), outcome{Good: got.Good})
	}
}

func checkNothingIsHeld(t *testing.T, in *Intake) {
	Equal(t, "files left", len(Must(os.ReadDir(in.dir))), 0)
	for _, b := range []*budget{&in.holding, &in.working.all, &in.working.large, &in.rereading.all, &in.rereading.large} {
		Equal(t, "all memory is free", b.tryTake(limit.Low, int64(b.total)), true)
		b.give(limit.Low, int64(b.total))
	}
}

// FuzzNothingIsLost sends a value as JSON and as MessagePack, and beside a line that may be anything.
func FuzzNothingIsLost(f *testing.F) {
	f.Add([]byte(usual))
	f.Add([]byte(`[{"a":[[],{}]},-0.5,"\u0000\"",null,true]`))
	f.Add([]byte(`{"a":`))
	in := Must(Open(f.TempDir(), 32<<20))
	f.Fuzz(func(t *testing.T, text []byte) {
		if len(text) > events.MaxDepth {
			return
		}
		line := bytes.ReplaceAll(text, []byte("\n"), nil)
		got := receive(in, fmt.Appendf(nil, "{\"first\":1}\n%s\n{\"last\":1}", line), Body{})
		Equal(t, "error", got.err, nil)
		if got.Good[0] != `{"first":1}` || got.Good[len(got.Good)-1] != `{"last":1}` {
			t.Fatalf("a line cost its neighbours: %q", got.Good)
		}

		var value any
		if json.Unmarshal(text, &value) != nil {
			return
		}
		event := map[string]any{"v": value}
		for mediaType, content := range map[string][]byte{"": Must(json.MarshalIndent(event, "", "\t")), "application/msgpack": pack(nil, event)} {
			got := receive(in, content, Body{MediaType: mediaType})
			Equal(t, "error", got.err, nil)
			Equal(t, mediaType, Decode[map[string]any](strings.Join(got.Good, "")), []map[string]any{event})
		}
	})
}
