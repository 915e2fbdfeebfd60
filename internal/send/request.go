package send

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/limit"
)

// stopGrace lets a request that is under way at an interrupt have its answer.
const stopGrace = 2 * time.Second

// A request is lines under an Idempotency-Key. It is part of a follower's stored state.
type request struct {
	Key  string `json:"key"`
	Body []byte `json:"body"`
}

func requestOf(lines [][]byte) request {
	return request{Key: rand.Text(), Body: bytes.Join(lines, []byte("\n"))}
}

// postFirst sends the first of requests, and returns those that remain. If it is
// too large for the stream's buffer, its halves take its place.
func (s *Sender) postFirst(ctx context.Context, requests []request, totals *Totals) ([]request, error) {
	result, err := s.persist(ctx, requests[0])
	if status, ok := errors.AsType[*api.StatusError](err); ok && status.Code == http.StatusRequestEntityTooLarge {
		if lines := bytes.Split(requests[0].Body, []byte("\n")); len(lines) > 1 {
			return slices.Replace(requests, 0, 1, requestOf(lines[:len(lines)/2]), requestOf(lines[len(lines)/2:])), nil
		}
	}
	if err != nil {
		return requests, err
	}
	totals.add(Totals{result.Accepted, result.Dropped, result.Rejected})
	return slices.Delete(requests, 0, 1), nil
}

// persist repeats one request until the relay takes or refuses it.
func (s *Sender) persist(ctx context.Context, r request) (api.Result, error) {
	for failures, began := 1, time.Now(); ; failures++ {
		result, err := s.attempt(ctx, r)
		_, answered := errors.AsType[*api.StatusError](err)
		_, busy := weir.RetryAfter(err)
		if answered || err == nil {
			s.reached.Store(true)
		}
		switch {
		case err == nil && result.Accepted+result.Dropped+result.Rejected == 0:
			return result, errors.New("the answer accounts for no events: is this address a Weir relay?")
		case err == nil, answered && !busy, !s.reached.Load() && time.Since(began) >= s.Wait:
			return result, err
		case failures == 1 && ctx.Err() == nil:
			s.Notify(fmt.Sprintf("%v; trying again", err))
		}
		if err := (limit.Backoff{Max: time.Second}).Wait(ctx, failures, err); err != nil {
			return result, err
		}
	}
}

func (s *Sender) attempt(ctx context.Context, r request) (api.Result, error) {
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute) // Long enough for a thin link.
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	return api.Call[api.Result](call, s.Client, api.Request{
		Method: http.MethodPost,
		Path:   []string{"v1", "streams", s.Stream},
		Query:  url.Values{"lines": {"true"}},
		Header: http.Header{"Content-Type": {"application/x-ndjson"}, "Idempotency-Key": {r.Key}},
		Body:   bytes.NewReader(r.Body),
	})
}
