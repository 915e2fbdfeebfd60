// Package calm keeps a log from flooding. After a few lines on one topic it writes
// only the latest, once a minute, with a count of those left out.
package calm

import (
	"context"
	"io"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	period = time.Minute
	// burst lets a sink be busy, down and well again before anything is left out.
	burst = 4
)

// A Handler calms warnings and errors, whose topic is their message with their
// attributes stream, sink and source, and any line that is [About] a topic.
// Messages must therefore be few, with whatever varies in other attributes.
type Handler struct {
	next   slog.Handler
	topics *topics
	scope  string // from the attributes given in advance
}

type topics struct {
	mu     sync.Mutex
	byName map[string]*topic
	timer  *time.Timer // nil while there are none
}

type topic struct {
	written, withheld int
	latest            slog.Record
	to                slog.Handler
}

// New returns a handler that passes lines on to next.
func New(next slog.Handler) *Handler {
	return &Handler{next: next, topics: &topics{byName: map[string]*topic{}}}
}

type topicKey struct{}

// About returns a context for lines that supersede each other whatever their
// messages and levels, as those of a state do. The last is always written in the end.
func About(topic string) context.Context {
	return context.WithValue(context.Background(), topicKey{}, topic)
}

// Enabled implements [slog.Handler].
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements [slog.Handler].
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.next.WithAttrs(attrs), h.topics, h.scope + scopeOf(slices.Values(attrs))}
}

// WithGroup implements [slog.Handler].
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.next.WithGroup(name), h.topics, h.scope}
}

func scopeOf(attrs iter.Seq[slog.Attr]) string {
	var scope strings.Builder
	for a := range attrs {
		if a.Key == "stream" || a.Key == "sink" || a.Key == "source" {
			scope.WriteString(" " + a.String())
		}
	}
	return scope.String()
}

// Handle implements [slog.Handler].
func (h *Handler) Handle(ctx context.Context, line slog.Record) error {
	name, named := ctx.Value(topicKey{}).(string)
	if !named {
		name = line.Message
	}
	if (named || line.Level >= slog.LevelWarn) && h.withhold(name+h.scope+scopeOf(line.Attrs), line) {
		return nil
	}
	return h.next.Handle(ctx, line)
}

func (h *Handler) withhold(name string, line slog.Record) bool {
	h.topics.mu.Lock()
	defer h.topics.mu.Unlock()
	if h.topics.timer == nil {
		h.topics.timer = time.AfterFunc(period, h.Flush)
	}
	t := h.topics.byName[name]
	if t == nil {
		t = &topic{}
		h.topics.byName[name] = t
	}
	if t.written < burst {
		t.written++
		return false
	}
	t.withheld, t.latest, t.to = t.withheld+1, line.Clone(), h.next
	return true
}

// Flush writes the latest line of each topic that has had some withheld. A topic
// that has had none starts afresh. It runs by itself each minute; call it before exiting.
func (h *Handler) Flush() {
	var due []topic
	h.topics.mu.Lock()
	for name, t := range h.topics.byName {
		if t.withheld == 0 {
			delete(h.topics.byName, name)
		} else {
			due = append(due, *t)
			*t = topic{written: burst}
		}
	}
	if len(h.topics.byName) > 0 {
		h.topics.timer.Reset(period)
	} else if h.topics.timer != nil {
		h.topics.timer.Stop()
		h.topics.timer = nil
	}
	h.topics.mu.Unlock()
	slices.SortFunc(due, func(a, b topic) int { return a.latest.Time.Compare(b.latest.Time) })
	for _, t := range due {
		if t.withheld > 1 {
			t.latest.AddAttrs(slog.Int("omitted", t.withheld-1))
		}
		_ = t.to.Handle(context.Background(), t.latest) // There is nowhere to report it.
	}
}

// Writer is for a [log.Logger], whose lines vary. Each becomes the attribute error
// of a warning with a fixed message.
func Writer(log *slog.Logger, message string) io.Writer { return writer{log, message} }

type writer struct {
	log     *slog.Logger
	message string
}

func (w writer) Write(line []byte) (int, error) {
	w.log.Warn(w.message, "error", strings.TrimSpace(string(line)))
	return len(line), nil
}
