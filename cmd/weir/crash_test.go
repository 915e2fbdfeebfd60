package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestKillUnderLoad(t *testing.T) {
	t.Parallel()
	const senders, perRequest, kills = 6, 40, 12
	p := newProcess(t, `
streams:
  s:
    buffer: {max_size: 1MiB}
    sinks:
      default: {type: sqlite}
      copy: {type: file, path: events}`).start()
	pad := strings.Repeat("0", 150)
	event := func(sender, n int) string { return fmt.Sprintf(`{"sender":%d,"n":%d,"pad":"%s"}`, sender, n, pad) }

	var (
		load     sync.WaitGroup
		stopping atomic.Bool
		requests atomic.Int64
		acked    [senders]int
	)
	for sender := range senders {
		load.Go(func() {
			for ; !stopping.Load() && acked[sender] < 100_000; acked[sender] += perRequest {
				var body strings.Builder
				for i := range perRequest {
					body.WriteString(event(sender, acked[sender]+i))
				}
				for t.Context().Err() == nil {
					answer, _ := p.Try(http.MethodPost, "/v1/streams/s", body.String(), "Idempotency-Key", fmt.Sprint(sender, " ", acked[sender]))
					if answer.Code == http.StatusOK {
						break
					}
					time.Sleep(2 * time.Millisecond)
				}
				requests.Add(1)
			}
		})
	}
	defer stopping.Store(true)
	rng := rand.New(rand.NewPCG(1, 1))
	for range kills {
		target := requests.Load() + 1 + rng.Int64N(100)
		Eventually(t, "more requests are answered", func() bool { return requests.Load() >= target })
		p.kill()
		p.start()
	}
	stopping.Store(true)
	load.Wait()

	rows := p.delivered("s")
	total := 0
	for sender, count := range acked {
		want := make([]string, count)
		for n := range want {
			want[n] = event(sender, n)
		}
		prefix := fmt.Sprintf(`{"sender":%d,`, sender)
		SameList(t, "a sender's rows", slices.DeleteFunc(slices.Clone(rows), func(row string) bool { return !strings.HasPrefix(row, prefix) }), want)
		total += count
	}
	Equal(t, "accepted", p.Status().Streams["s"].Accepted, uint64(total))

	// The file may repeat lines, but has every event, in order, and nothing else.
	p.AwaitSink("s", "copy", Drained)
	seen := map[string]bool{}
	lines := slices.DeleteFunc(strings.Fields(string(Must(os.ReadFile(filepath.Join(p.dir, "events"))))), func(line string) bool {
		defer func() { seen[line] = true }()
		return seen[line]
	})
	SameList(t, "the file's lines", lines, rows)
}

func TestRealInputArrivesOnceWhileTheRelayIsKilled(t *testing.T) {
	t.Parallel()
	packageLog, err := os.ReadFile("/var/log/dpkg.log")
	if err != nil || len(packageLog) == 0 {
		// Other systems have no such log, and a new Debian image has an empty one.
		packageLog = Must(exec.Command("go", "doc", "-all", "net/http").Output())
	}
	// Whether these tests pass is not the point.
	testOutput, _ := exec.Command("go", "test", "-json", "-short", "strconv", "container/list", "encoding/csv").Output()
	inputs := map[string][]byte{"tests": testOutput, "packages": Must(exec.Command("go", "list", "-json", "std").Output()), "log": packageLog}

	p := newProcess(t, "").start()
	for stream, input := range inputs {
		in, out := io.Pipe()
		done := make(chan outcome)
		go func() { done <- p.weir(in, "send", "--stream", stream) }()
		for piece := range slices.Chunk(input, len(input)/6+1) {
			before := p.Status().Streams[stream].Accepted
			written := make(chan struct{})
			go func() { Must(out.Write(piece)); close(written) }()
			Eventually(t, "some of the piece is accepted", func() bool { return p.Status().Streams[stream].Accepted > before })
			p.kill()
			p.start()
			<-written
		}
		out.Close()
		Equal(t, "exit code", (<-done).code, 0)

		rows := p.delivered(stream)
		var want []string
		if stream == "log" {
			for i, row := range rows {
				rows[i] = Decode[struct{ Message string }](row)[0].Message
			}
			want = slices.DeleteFunc(strings.Split(strings.ReplaceAll(string(input), "\r", ""), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
		} else {
			for _, value := range Decode[json.RawMessage](string(input)) {
				var compact bytes.Buffer
				Equal(t, "error", json.Compact(&compact, value), nil)
				want = append(want, compact.String())
			}
		}
		SameList(t, stream, rows, want)
		t.Log(len(rows), "events in", stream)
	}
}
