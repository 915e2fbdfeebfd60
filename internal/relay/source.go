package relay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/ingest"
)

// A source feeds a stream from a broker, a database or a port. It is a delivery whose
// sink is the stream's buffer, so a message is acknowledged once it is safe there.
type source struct {
	from     origin
	delivery *deliver.Delivery
	state    string // as last logged
}

func newSource(s *stream, from origin, window weir.Size) (*source, error) {
	delivery, err := feed(from.source, s.take, s.rejected, window)
	return &source{from: from, delivery: delivery, state: string(deliver.OK)}, err
}

func feed(from weir.Source, take weir.SinkFunc, rejected weir.Appender, window weir.Size) (*deliver.Delivery, error) {
	return deliver.Open(from, take, deliver.Config{
		Window: window, Grace: 2 * time.Second, DeadLetters: rejected,
		RejectRun: -1, // A buffer rejects only what can never fit.
	})
}

func (f *source) run(ctx context.Context) error {
	return errors.Join(f.delivery.Run(ctx), f.from.source.Close())
}

func (f *source) status() api.SourceStatus {
	stats := f.delivery.Stats()
	status := api.SourceStatus{Received: stats.Delivered, State: string(stats.State), LastError: errorText(stats.Cause)}
	if f.from.look != nil {
		// To the delivery, a source that is slow to fail looks well between its failures.
		var fault error
		if status.Lag, fault = f.from.look(); fault != nil && stats.State == deliver.OK {
			status.State, status.LastError = string(deliver.Down), fault.Error()
		}
	}
	if p := f.from.port; p != nil {
		status.LastError = cmp.Or(status.LastError, errorText(p.source.Stats().LastRefusal))
	}
	return status
}

// passLoss is for a Kafka source whose records were removed before it read them.
func (f *source) passLoss(ctx context.Context, name string, sinks map[string]*sink) (api.Done, error) {
	cause := f.delivery.Stats().Cause
	if err := resetBeforePassing(ctx, cause, slices.Collect(maps.Values(sinks))...); err != nil {
		return api.Done{}, err
	}
	passed, met, err := passKafkaLoss(ctx, name, f.from.source, cause)
	if !met {
		err = refuse(http.StatusConflict, "the source %s has not lost its position", name)
	}
	return passed, err
}

// take stores a source's messages.
func (s *stream) take(ctx context.Context, msgs []weir.Message) error {
	msgs = slices.Clone(msgs)
	for i := range msgs {
		// The time is when the stream accepted it: delays and retention count from there.
		msgs[i].Body, msgs[i].Time = oneLine(msgs[i].Body), time.Time{}
	}
	held, cancel := context.WithTimeout(ctx, ingest.Hold)
	defer cancel()
	_, err := s.buffer.Append(held, weir.BatchOf(msgs...))
	return err
}

// oneLine takes the line breaks out of JSON, and leaves anything else as it is.
func oneLine(body jsontext.Value) []byte {
	if bytes.IndexByte(body, '\n') < 0 && bytes.IndexByte(body, '\r') < 0 {
		return body
	}
	if line := body.Clone(); line.Compact(jsonOptions) == nil {
		return line
	}
	return body
}
