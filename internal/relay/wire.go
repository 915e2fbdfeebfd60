package relay

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"net"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
	"github.com/weirflow/weir/wire"
)

// leastWireMemory lets a batch hold the largest event.
const leastWireMemory = 3 << 20

// wireShare is the part of the budget that the wire listener takes from intake's.
func wireShare(cfg config.Config) int64 {
	if cfg.Wire == "" {
		return 0
	}
	return cfg.Memory / 8
}

type wireServer struct {
	*wire.Server
	listener net.Listener
}

func (r *Relay) listenWire(admission link.Admission) (*wireServer, error) {
	if r.cfg.Wire == "" {
		return nil, nil
	}
	cfg := wire.ServerConfig{
		Publish: r.publish, Subscribe: r.subscribe,
		Priority: func(stream string) limit.Priority { return r.settings(stream).Priority },
		TLS:      r.listenerTLS(), MaxBytes: int(max(wireShare(r.cfg), leastWireMemory)), Link: r.link, Admission: admission, Grace: shutdownTime,
	}
	cfg.MaxProducers = cfg.MaxBytes / (8 << 10) // They are outside the budget, beside all the connections.
	if r.cfg.Token != "" {
		cfg.Tokens = []wire.Token{{Secret: r.cfg.Token}}
	}
	for _, token := range r.cfg.WriteTokens {
		cfg.Tokens = append(cfg.Tokens, wire.Token{Secret: token, PublishOnly: true})
	}
	server, err := wire.NewServer(cfg)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", r.cfg.Wire)
	return &wireServer{server, listener}, err
}

func (r *Relay) publish(_ context.Context, name string) (weir.Appender, error) {
	if _, err := r.findStream(name); err != nil {
		return nil, weir.Reject(err)
	}
	return publishing{r, name}, nil
}

// publishing appends to a stream, which is made for its first batch.
type publishing struct {
	relay  *Relay
	stream string
}

var errUnsigned = errors.New("this stream takes only what is signed or has a token, and the relay has no token")

func (p publishing) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	if len(p.relay.tokens) == 0 && p.relay.settings(p.stream).Signature.Scheme != "" {
		return weir.Receipt{}, errUnsigned // Not a rejection, which would cost the sender its events.
	}
	s, err := p.relay.use(p.stream)
	if err != nil {
		return weir.Receipt{}, err
	}
	defer s.release()
	if spansLines(batch.Messages) {
		batch.Messages = edited(batch.Messages, func(m *weir.Message) { m.Body = oneLine(m.Body) })
	}
	receipt, err := s.buffer.Append(ctx, batch)
	if wait, busy := weir.RetryAfter(err); busy {
		s.refused.Add(1)
		if errors.Is(err, weir.ErrFull) {
			estimate := recovery(s.status().Sinks, clock()-time.Duration(s.unblockedAt.Load()))
			err = weir.Busy(wait, &wire.OverloadError{Recovery: estimate, Cause: weir.ErrFull})
		}
	}
	return receipt, err
}

// spansLines spares most batches an edit, which every pass over them would repeat.
func spansLines(messages iter.Seq2[weir.Message, error]) bool {
	for m, err := range messages {
		if err != nil || bytes.IndexByte(m.Body, '\n') >= 0 || bytes.IndexByte(m.Body, '\r') >= 0 {
			return true
		}
	}
	return false
}

// recovery estimates how long the sinks need for their backlogs if senders hold off.
// One that is not moving is expected to stay so for as long as the stream has been blocked.
func recovery(sinks map[string]api.SinkStatus, blockedFor time.Duration) (longest time.Duration) {
	for _, sink := range sinks {
		if sink.Rate > 0 {
			longest = max(longest, time.Duration(min(float64(sink.Backlog)/sink.Rate, 1e9)*float64(time.Second)))
		} else if sink.Backlog > 0 {
			longest = max(longest, blockedFor)
		}
	}
	return longest
}

func (r *Relay) subscribe(ctx context.Context, name string, from uint64) iter.Seq2[weir.Message, error] {
	s, err := r.findStream(name)
	if s != nil {
		return s.buffer.subscribe(ctx, from)
	} else if err == nil {
		err = weir.Busy(0, errors.New("the stream has no events yet"))
	}
	return failing(err)
}

// A forwarder is both ends of a weir sink. A message that is written again is stored once,
// but one that is fetched again must be stored behind those that were fetched before it.
type forwarder struct {
	weir.Reader
	producer *wire.Producer
	writing  sync.RWMutex
	leases   map[int32]weir.Lease
}

func newForwarder(from weir.Reader, to *wire.Producer) *forwarder {
	return &forwarder{Reader: from, producer: to, leases: map[int32]weir.Lease{}}
}

func (f *forwarder) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	run, err := f.Reader.Fetch(ctx, limit)
	if err == nil && f.leases[run.Lease.Partition] != run.Lease {
		f.leases[run.Lease.Partition] = run.Lease
		f.writing.Lock() // A write under the last lease may yet leave these in doubt.
		defer f.writing.Unlock()
	}
	f.producer.Forget(run.Messages)
	return run, err
}

func (f *forwarder) Write(ctx context.Context, msgs []weir.Message) error {
	f.writing.RLock()
	defer f.writing.RUnlock()
	return f.producer.Write(ctx, msgs)
}

// failing returns a sequence that is only an error.
func failing(err error) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) { yield(weir.Message{}, err) }
}

// edited returns messages as edit leaves them.
func edited(messages iter.Seq2[weir.Message, error], edit func(*weir.Message)) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		var m weir.Message // One for all, since edit makes it escape.
		var err error
		for m, err = range messages {
			edit(&m)
			if !yield(m, err) {
				return
			}
		}
	}
}
