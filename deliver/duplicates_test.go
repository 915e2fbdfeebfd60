package deliver_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

// Each letter of a story is a run with the key c stuck (s) or answered as a duplicate (d).
// A capital's commits are lost, and r replays everything.
func TestEachDuplicateIsCountedOnce(t *testing.T) {
	t.Parallel()
	for _, story := range []string{"sd", "sDd", "Sd", "SDd", "SDDsd", "Ssd", "drsd", "sdrd", "srd", "srsd", "sdrsdd"} {
		t.Run(story, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log, cfg := must(journal.Open(t.TempDir(), journal.Config{})), keyed(t)
				defer log.Close()
				must(log.Append(t.Context(), weir.BatchOf(weir.Message{Key: []byte("c"), EventID: "e"}, weir.Message{Key: []byte("c"), EventID: "e"})))
				cfg.Batch.Count = 1
				for _, step := range story {
					src, outcome := forgetfulSource{must(log.Reader("r")), make(chan struct{})}, weir.ErrDuplicate
					if strings.ContainsRune("SD", step) {
						close(src.crashed)
					}
					if strings.ContainsRune("sS", step) {
						outcome = errServer
						must(log.Append(t.Context(), weir.BatchOf(weir.Message{Key: []byte("a")})))
					}
					if step == 'r' {
						equal(t, "replay's error", src.SeekOffset(t.Context(), 0, 0), nil)
					} else {
						d, stop := start(t, src, deliver.Handler(func(_ context.Context, m weir.Message) error {
							if string(m.Key) == "c" {
								return outcome
							}
							time.Sleep(50 * time.Millisecond) // A success after its failure shows that c is stuck.
							return nil
						}), cfg)
						time.Sleep(10 * time.Second)
						equal(t, "Run's error", stop(), nil)
						equal(t, "the key is parked", d.Stats().Parked.Count > 0, strings.ContainsRune("sS", step))
					}
					equal(t, "Close's error", src.Close(), nil)
				}
				reader, parked := log.Stats().Readers["r"], must(deliver.ReadParked(cfg.ParkDir))
				equal(t, "backlog and duplicates", fmt.Sprint(reader.Backlog, reader.Duplicates+parked.ParkedDuplicates), "0 2")
			})
		})
	}
}

func TestAtMostOnceTellsOfItsLastDuplicate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := newSource()
		start(t, src, &recorder{judge: failKeys("c", weir.ErrDuplicate)}, deliver.Config{AtMostOnce: true})
		src.feedKeys("c")
		time.Sleep(time.Second)
		equal(t, "position and duplicates", fmt.Sprint(src.position(), src.duplicateCount()), "1 1")
	})
}
