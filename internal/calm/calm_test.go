package calm

import (
	"log"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

type page struct {
	mu    sync.Mutex
	lines []string
}

func (p *page) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, rest, _ := strings.Cut(strings.TrimSpace(string(line)), "msg=")
	p.lines = append(p.lines, rest)
	return len(line), nil
}

// written returns the lines that come of a run, once all is quiet.
func written(t *testing.T, run func(*slog.Logger)) []string {
	var p page
	synctest.Test(t, func(*testing.T) {
		run(slog.New(New(slog.NewTextHandler(&p, nil))))
		time.Sleep(3 * period)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lines
}

func TestAFloodIsALineAMinuteAndHidesNothingElse(t *testing.T) {
	Equal(t, "lines", written(t, func(l *slog.Logger) {
		for i := range 150 {
			l.Error("failed", "stream", "a", "n", i)
			time.Sleep(time.Second + time.Millisecond)
			if i == 100 {
				l.With("stream", "b").Error("failed")
				l.Warn("other", "stream", "a")
			}
		}
		time.Sleep(2 * period)
		l.Error("failed", "stream", "a", "n", "anew")
		l.Error("failed", "stream", "a", "n", "again")
	}), []string{
		"failed stream=a n=0", "failed stream=a n=1", "failed stream=a n=2", "failed stream=a n=3",
		"failed stream=a n=59 omitted=55", "failed stream=b", "other stream=a",
		"failed stream=a n=119 omitted=59", "failed stream=a n=149 omitted=29",
		"failed stream=a n=anew", "failed stream=a n=again",
	})
}

func TestAFlappingStateEndsOnTheTruth(t *testing.T) {
	Equal(t, "lines", written(t, func(l *slog.Logger) {
		for range 20 {
			l.WarnContext(About("state"), "down")
			l.InfoContext(About("state"), "ok")
		}
		l.WarnContext(About("state"), "busy")
	}), []string{"down", "ok", "down", "ok", "busy omitted=36"})
}

func TestNewsIsNeverWithheld(t *testing.T) {
	Equal(t, "lines", len(written(t, func(l *slog.Logger) {
		for range 20 {
			l.Info("reloaded")
		}
	})), 20)
}

func TestALibrarysLinesAreOneTopic(t *testing.T) {
	lines := written(t, func(l *slog.Logger) {
		library := log.New(Writer(l, "failed"), "", 0)
		for port := range 1000 {
			library.Print("port:", port)
		}
	})
	Equal(t, "the last lines", lines[burst:], []string{"failed error=port:999 omitted=995"})
}
