package deliver_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

// formatOne copies a directory of testdata/format-1, which is never rewritten.
func formatOne(t *testing.T, name string) string {
	dir := t.TempDir()
	equal(t, "error", os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "format-1", name))), nil)
	return dir
}

// After a reset, the store has a held key with one message, and a stuck one with three, of which the first is done.
func TestParkedKeysOfFormatOneOpenWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dst := &recorder{}
		d, _ := start(t, newSource(), dst, deliver.Config{Order: deliver.ByKey, HoldKeys: true, DeadLetters: &letters{}, ParkDir: formatOne(t, "parked")})
		time.Sleep(time.Second)
		equal(t, "held", d.Held(), []string{"h"})
		d.Release("h")
		time.Sleep(time.Second)
		equal(t, "count", dst.count(t), 3)
		var got string
		for _, m := range dst.written {
			got += fmt.Sprintf("%d %d %s %v %v; ", m.Offset, m.ID.Offset, m.Key, m.Headers, m.Body)
		}
		equal(t, "written", got, "9 9 c [] [0]; 10 10 c [] [0]; 6 6 h [] [0]; ")
	})
}

func TestDoubtedMessagesOfFormatOneOpenWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dst := make(sink)
		d, _ := start(t, newSource(), dst, deliver.Config{DeadLetters: &letters{}, ParkDir: formatOne(t, "doubted")})
		first := dst.expect(t, 14)
		equal(t, "state", d.Stats().State, deliver.Down)
		first <- nil
		dst.expect(t, 15) <- nil
	})
}

func TestEventIDsOfFormatOneOpenWhole(t *testing.T) {
	d := must(deliver.OpenDedup(discard, deliver.DedupConfig{Dir: formatOne(t, "ids")}))
	defer d.Close()
	got := d.Write(t.Context(), []weir.Message{named(0, "a"), named(2, "b"), named(3, "c")})
	equal(t, "a replay, a repeat and a new id", []error(got.(weir.Outcomes)), []error{nil, weir.ErrDuplicate, nil}) //nolint:errorlint // It is not wrapped.
}

func TestRecordsOfAnotherFormatAreRefused(t *testing.T) {
	lane := strings.Repeat("\x00", 12)
	for _, header := range []weir.Header{
		{Name: "weir-parked-2", Value: "m" + lane + "k"}, {Name: "weir-parked-1", Value: "x" + lane + "k"},
		{Name: "weir-parked-1", Value: "m" + lane}, {Name: "weir-parked-1", Value: "m"},
	} {
		dir := t.TempDir()
		log := must(journal.Open(dir, journal.Config{}))
		must(log.Append(t.Context(), weir.BatchOf(weir.Message{Headers: []weir.Header{header}, Body: []byte{2}})))
		equal(t, "Close's error", log.Close(), nil)
		const refusal = "the records are not as this release writes them"
		_, err := deliver.Open(newSource(), discard, deliver.Config{ParkDir: dir})
		equal(t, "as parked messages", fmt.Sprint(err), "parked messages in "+dir+": "+refusal)
		_, err = deliver.OpenDedup(discard, deliver.DedupConfig{Dir: dir})
		equal(t, "as event ids", fmt.Sprint(err), "event ids in "+dir+": "+refusal)
	}
}
