// Package send feeds files and pipes to a relay, in order and without duplicates.
package send

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

// One request is in flight at a time, which keeps the order; the next fills meanwhile.
var batchLimit = queue.BatchLimit{Count: 8192, Bytes: 900 << 10}

// A Sender sends to one stream.
type Sender struct {
	Client *api.Client
	Stream string
	// Wait is how long to keep trying a relay that has never answered. One that
	// has is tried for ever.
	Wait time.Duration
	// Notify is told of each bad event, and of the start of each wait. It is called
	// from more than one goroutine.
	Notify func(message string)

	reached bool
}

// Totals counts what became of the events.
type Totals struct {
	Accepted, Dropped, Rejected int
}

// Send sends the inputs, one after another. What was read before an error is
// still sent. If ctx ends, an input may be left blocked in a read.
func (s *Sender) Send(ctx context.Context, inputs []Input) (totals Totals, err error) {
	lines, err := queue.New(queue.Config[[]byte]{
		Capacity: 2 * batchLimit.Count, MaxBytes: 4 << 20, Size: func(line []byte) int { return len(line) },
	})
	if err != nil {
		return totals, err
	}
	defer lines.Close()
	reading := reader{lines: lines, notify: s.Notify}
	readErr := make(chan error, 1)
	go func() {
		defer lines.Close()
		readErr <- reading.readAll(ctx, inputs)
	}()

	var batch [][]byte
	for {
		if batch, err = lines.TakeBatch(ctx, batch[:0], batchLimit); errors.Is(err, weir.ErrClosed) {
			err = <-readErr
			totals.Rejected += reading.unsent
			return totals, err
		}
		if err == nil {
			err = s.post(ctx, batch, &totals)
		}
		if err != nil {
			return totals, err
		}
	}
}

// post sends lines as one request, or as several if the stream's buffer is smaller.
func (s *Sender) post(ctx context.Context, lines [][]byte, totals *Totals) error {
	result, err := s.persist(ctx, bytes.Join(lines, []byte("\n")))
	if status, ok := errors.AsType[*api.StatusError](err); ok && status.Code == http.StatusRequestEntityTooLarge && len(lines) > 1 {
		if err := s.post(ctx, lines[:len(lines)/2], totals); err != nil {
			return err
		}
		return s.post(ctx, lines[len(lines)/2:], totals)
	}
	totals.Accepted += result.Accepted
	totals.Dropped += result.Dropped
	totals.Rejected += result.Rejected
	return err
}

// persist repeats one request, under one key, until the relay takes or refuses it.
func (s *Sender) persist(ctx context.Context, body []byte) (api.Result, error) {
	request := api.Request{
		Method: http.MethodPost,
		Path:   []string{"v1", "streams", s.Stream},
		Query:  url.Values{"lines": {"true"}},
		Header: http.Header{"Content-Type": {"application/x-ndjson"}, "Idempotency-Key": {rand.Text()}},
	}
	for failures, began := 1, time.Now(); ; failures++ {
		request.Body = bytes.NewReader(body)
		attempt, cancel := context.WithTimeout(ctx, 5*time.Minute) // Long enough for a thin link.
		result, err := api.Call[api.Result](attempt, s.Client, request)
		cancel()
		_, answered := errors.AsType[*api.StatusError](err)
		_, busy := weir.RetryAfter(err)
		s.reached = s.reached || answered || err == nil
		switch {
		case err == nil && result.Accepted+result.Dropped+result.Rejected == 0:
			return result, errors.New("the answer accounts for no events: is this address a Weir relay?")
		case err == nil, answered && !busy, !s.reached && time.Since(began) >= s.Wait:
			return result, err
		case failures == 1 && ctx.Err() == nil:
			s.Notify(fmt.Sprintf("%v; trying again", err))
		}
		if err := (limit.Backoff{Max: time.Second}).Wait(ctx, failures, err); err != nil {
			return result, err
		}
	}
}
