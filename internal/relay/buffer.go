package relay

import (
	"context"
	"io"
	"iter"
	"log/slog"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/alert"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/ingest"
	"github.com/weirflow/weir/metrics"
)

// A buffer is where a stream keeps its events, its dead letters and its sinks'
// positions: on this machine's disk, or in Kafka.
type buffer interface {
	weir.Buffer
	io.Closer

	// hasRoom reports whether a source that cannot wait should take more from its broker.
	hasRoom() bool
	// suit adds to a sink's delivery what depends on the kind of buffer.
	suit(*deliver.Config)

	// knownSinks returns those that have left something here, in the config or not.
	knownSinks() ([]string, error)
	// reviewFormerSinks lets go of sinks that have left the config with nothing
	// owed to them. One with a backlog keeps it until an operator says to forget it.
	reviewFormerSinks(*stream, *slog.Logger) error
	forget(ctx context.Context, sink string) error

	// deadLetters returns a sink's, or with no name those rejected at intake.
	deadLetters(sink string) (deadStore, error)
	// checkRoomForRejects comes before the good events are stored, so that a request
	// whose bad ones have nowhere to go is refused whole.
	checkRoomForRejects(*ingest.Request) error
	// storeRejects makes a request's bad events dead letters, once for each key.
	storeRejects(ctx context.Context, request *ingest.Request, key string) error

	// events ends at the newest, unless caughtUp is set: it then calls that, and waits for more.
	events(ctx context.Context, from position, caughtUp func() error) iter.Seq2[weir.Message, error]
	// subscribe follows the events from an offset, and fails rather than skip any.
	subscribe(ctx context.Context, from uint64) iter.Seq2[weir.Message, error]
	// replay moves a sink back. It never moves one forward, which would lose events.
	replay(ctx context.Context, k *sink, from position) (api.Done, error)
	// passLoss moves a sink past events that are gone, if cause says that it has met some.
	passLoss(ctx context.Context, k *sink, cause error) (_ api.Done, met bool, _ error)

	// account returns the counts of the stream, and of each sink that has a position.
	account(sinks map[string]*sink, deliveries map[string]deliver.Stats) api.StreamStatus
	// reading returns the figures that it has for the stream's alerts, and record its metrics.
	reading() alert.Reading
	record(metrics.Recorder)
}

// A position is an offset in a stream, or a time if that is set.
type position struct {
	offset uint64
	time   time.Time
}

// A deadStore holds the dead letters of one sink, or of intake.
type deadStore interface {
	weir.Appender
	All(context.Context) iter.Seq2[weir.Message, error]
	// Take hands the letters held to use, and lets go of those that it commits.
	Take(ctx context.Context, use func(weir.Source) error) error
	Purge(context.Context) (purged uint64, _ error)
}
