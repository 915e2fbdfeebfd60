// Package ingest turns request bodies into events, within a memory budget.
//
// A body is received, decoded and parsed, one step after another, each into a
// spool. The only memory that a step waits for is its own workspace, which it
// takes all at once and holds only while it computes; so the budget cannot
// deadlock, and neither a slow client nor a full stream can tie it up. Large
// bodies wait for it apart from small ones.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/otlp"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/limit"
)

const (
	// MaxBody is the size of the largest body, as sent and once decoded.
	MaxBody = 32 << 20
	// MaxRejected is the most bad events that a request may have.
	MaxRejected = 100_000
	// Hold is how long a request waits for room before it is told to come back.
	Hold = 3 * time.Second

	maxListed = 100
)

// An error from [Intake.Receive] is one of these, [otlp.ErrInvalid], [weir.ErrTooLarge] or a [weir.BusyError].
var (
	ErrInvalid  = errors.New("invalid body")
	ErrEncoding = errors.New("unsupported Content-Encoding")
)

var errBodyTooLarge = fmt.Errorf("%w: the body is over the limit of 32 MiB", weir.ErrTooLarge)

// An unreadableError is from the sender's connection, or from a decompressor.
type unreadableError struct{ cause error }

func (e *unreadableError) Error() string   { return "cannot read the body: " + e.cause.Error() }
func (e *unreadableError) Unwrap() []error { return []error{ErrInvalid, e.cause} }

// An Intake receives bodies. It is safe for concurrent use.
type Intake struct {
	dir       string
	holding   budget                   // spools that are in memory
	working   workshop                 // decompressors and scanners
	rereading workshop                 // reading events back from a spool on disk
	deadline  atomic.Pointer[deadline] // the latest that was needed
	oversize  atomic.Int64             // the memory of the latest decoder that was beyond the budget
}

// Open returns an intake that holds so many bytes in memory, and the rest in dir,
// which it empties.
func Open(dir string, memory int64) (*Intake, error) {
	if err := disk.MakeDir(disk.OS, dir); err != nil {
		return nil, err
	}
	leftovers, err := disk.OS.List(dir)
	for _, name := range leftovers {
		err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
	}
	return &Intake{dir: dir, holding: newBudget(memory * 4 / 10), working: newWorkshop(memory * 5 / 10), rereading: newWorkshop(memory / 10)}, err
}

// Short reports whether a request of normal priority would have to wait for memory.
func (in *Intake) Short() bool {
	for _, b := range [...]*budget{&in.working.all, &in.working.large} {
		if !b.tryTake(limit.Normal, minBuffer) {
			return true
		}
		b.give(limit.Normal, minBuffer)
	}
	return false
}

// A Body is a request's content.
type Body struct {
	Reader io.Reader
	// Length is as announced, or negative.
	Length   int64
	Encoding string
	// MediaType is text/plain to make each line an event's message, or that of MessagePack. Any other is JSON.
	MediaType string
	// Logs, if set, makes the body an OTLP export, whatever its media type.
	Logs otlp.Format
	// Lines takes the body line by line, and its bad lines even if none is good.
	Lines bool
	// Priority is its stream's.
	Priority limit.Priority
}

// A Request is a parsed body. It must be closed.
type Request struct {
	// Good and Rejected count its events. Errors names the first of the rejected.
	Good, Rejected int
	Errors         []api.LineError
	// Fingerprint is a hash of the rejected, or zero if there are none.
	Fingerprint uint64

	waited          time.Duration
	job             job
	body, good, bad spool
	firstFault      error
	oversized       int64
}

// Receive reads and parses a body.
func (in *Intake) Receive(body Body) (_ *Request, err error) {
	encoding, err := encodingNamed(body.Encoding)
	if err != nil {
		return nil, err
	}
	if body.Length > MaxBody {
		return nil, errBodyTooLarge
	}
	empty := spool{intake: in, priority: body.Priority}
	r := &Request{body: empty, good: empty, bad: empty}
	r.body.expect = int(body.Length)
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if err := cmp.Or(r.body.fill(body.Reader, MaxBody), r.body.finish()); err != nil {
		return nil, err
	}
	if err := r.uncompress(encoding); err != nil {
		return nil, err
	}
	if err := r.parse(body); err != nil {
		return nil, err
	}
	if r.oversized == 0 {
		r.body.release()
	}
	return r, nil
}

// reserve waits for workspace to go through size bytes, for as long as the request may be held.
func (r *Request) reserve(memory int, size int64) error {
	if r.job = (job{r.body.priority, int64(memory), size > smallBody}); r.job.large {
		// Many at once would finish no sooner, and would leave small ones no processor.
		r.job.memory = max(r.job.memory, smallBody)
	}
	var began time.Time
	var held context.Context
	err := r.body.intake.working.begin(r.job, func() context.Context {
		if held == nil {
			began, held = time.Now(), r.Held()
		}
		return held
	})
	if held != nil {
		r.waited += time.Since(began)
	}
	return err
}

func (r *Request) unreserve() { r.body.intake.working.end(r.job) }

// A deadline is shared by the requests of about one moment, to spare each a timer.
type deadline struct {
	context.Context
	at     time.Time
	cancel context.CancelFunc // Nobody knows who is the last to use it, so it runs out.
}

// Held returns the context for a wait that begins now. Waits share [Hold], but the
// last is left a moment in any case, or work already done would be thrown away.
func (r *Request) Held() context.Context {
	const slack = 50 * time.Millisecond
	latest, at := &r.body.intake.deadline, time.Now().Add(max(Hold-r.waited, Hold/3))
	d := latest.Load()
	if d == nil || d.at.Sub(at).Abs() > slack {
		d = &deadline{at: at}
		d.Context, d.cancel = context.WithDeadline(context.Background(), at)
		latest.Store(d)
	}
	return d.Context
}

// Close frees the request's memory and files.
func (r *Request) Close() {
	r.body.release()
	r.good.release()
	r.bad.release()
}
