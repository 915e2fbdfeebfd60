package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zlib"
	"github.com/pierrec/lz4/v4"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

func receive(t testing.TB, content []byte, body Body) (good []string, rejected int, _ error) {
	body.Reader, body.Length = bytes.NewReader(content), -1
	request, err := Must(New(t.TempDir(), 1<<20)).Receive(body)
	if err != nil {
		return nil, 0, err
	}
	defer request.Close()
	for m, err := range request.Events() {
		good = append(good, string(Must(m, err).Body))
	}
	return good, request.Rejected, nil
}

func through[W io.WriteCloser](compressor func(io.Writer) W) func([]byte) []byte {
	return func(plain []byte) []byte {
		var out bytes.Buffer
		w := compressor(&out)
		Must(w.Write(plain))
		w.Close()
		return out.Bytes()
	}
}

func snappyBlockOf(plain []byte) []byte { return s2.EncodeSnappy(nil, plain) }

var framedSnappy = through(func(w io.Writer) *s2.Writer { return s2.NewWriter(w, s2.WriterSnappyCompat()) })

var compressors = []struct {
	name     string
	compress func([]byte) []byte
}{
	{"deflate", through(zlib.NewWriter)}, {"zlib", through(zlib.NewWriter)}, {"lz4", through(lz4.NewWriter)},
	{"snappy", snappyBlockOf}, {"snappy", framedSnappy}, {"x-snappy-framed", framedSnappy},
}

func TestEachEncodingDecodesAndKeepsToTheLimits(t *testing.T) {
	random, events := rand.New(rand.NewPCG(1, 2)), make([]string, 2000)
	for i := range events {
		events[i] = fmt.Sprintf(`{"n":"%x%s"}`, random.Perm(i%90), strings.Repeat("ab", i%70))
	}
	bomb := bytes.Repeat([]byte{' '}, MaxBody+1)
	for _, c := range compressors {
		body, compressed := Body{Encoding: c.name}, c.compress([]byte(strings.Join(events, "\n")))
		got, _, err := receive(t, compressed, body)
		Equal(t, c.name, err, nil)
		SameList(t, c.name, got, events)
		for _, broken := range [][]byte{compressed[:len(compressed)/2], compressed[:len(compressed)-1], []byte("{}")} {
			_, _, err = receive(t, broken, body)
			Equal(t, fmt.Sprint(c.name, " of ", len(broken), " bytes is invalid"), errors.Is(err, ErrInvalid), true)
		}
		_, _, err = receive(t, c.compress(bomb), body)
		Equal(t, c.name+" is too large", errors.Is(err, weir.ErrTooLarge), true)
	}
}

func TestASnappyBlockIsNotHeldWhole(t *testing.T) {
	compressed := snappyBlockOf(append(bytes.Repeat([]byte(" \t  \n"), (MaxBody-2)/5), "{}"...))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, _, err := receive(t, compressed, Body{Encoding: "snappy"})
	runtime.ReadMemStats(&after)
	Equal(t, "error", err, nil)
	SameList(t, "events", got, []string{"{}"})
	Equal(t, "within its window", after.TotalAlloc-before.TotalAlloc < maxWindow+4<<20, true)
}

func FuzzSnappyBlocksMatchTheLibrary(f *testing.F) {
	f.Add(snappyBlockOf([]byte(strings.Repeat("abcabd", 50))))
	f.Fuzz(func(t *testing.T, block []byte) {
		var got []byte
		err := snappyFor(block).with(bytes.NewReader(block), func(r io.Reader) (err error) {
			got, err = io.ReadAll(r)
			return err
		})
		if err != nil {
			return // The library would allocate whatever the block claims.
		}
		if want, err := s2.Decode(nil, block); err == nil && !bytes.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestMessagePack(t *testing.T) {
	const eventTime = "\xd7\x00\x00\x00\x00\x07\x00\x00\x00\x05"
	body := Body{MediaType: "application/msgpack"}
	got, rejected, err := receive(t, []byte(
		"\x92\x92\xd7\x00\xff\xff\xff\xff\x00\x00\x00\x00\x80\x81\xa1g\x01"+ // The start of a group.
			"\x92\x92"+eventTime+"\x81\xa1m\x01\x81\xa3log\xa4\"\\\n\x01"+
			"\x92\x07\x80"+
			"\x81\xa1a\xdc\x00\x0b\xc0\xc2\xc3\xff\xd1\xff\x00\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xca\x3f\xc0\x00\x00\xcb\x7f\xf0\x00\x00\x00\x00\x00\x00\xc4\x01b\xde\x00\x00"+eventTime+
			"\x81\xa1a\xa1\xff"+
			"\x81\xa1a\xda\x20\x00"+strings.Repeat("x", 0x2000)), body)
	Equal(t, "error", err, nil)
	Equal(t, "rejected", rejected, 1)
	SameList(t, "events", got, []string{
		`{"date":7.000000005,"log":"\"\\\n\u0001"}`, `{"date":7}`,
		`{"a":[null,false,true,-1,-256,18446744073709551615,1.5,"+Inf","b",{},7.000000005]}`, `{"a":"` + strings.Repeat("x", 0x2000) + `"}`,
	})
	for _, broken := range []string{"\x81\xa1", "\xc1", "\xdd\xff\xff\xff\xff", "\x92\x07\x07", "\x81\xa1a\xd4\x01\x01", strings.Repeat("\x91", 1<<20)} {
		_, _, err := receive(t, []byte("\x80"+broken), body)
		Equal(t, fmt.Sprintf("%.20q is invalid", broken), errors.Is(err, ErrInvalid), true)
	}
}
