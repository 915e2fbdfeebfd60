package testenv

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/api"
)

// An Endpoint is a relay as a plain HTTP client sees it.
type Endpoint struct {
	T       testing.TB
	Address string
}

// An Answer is a response, read whole.
type Answer struct {
	Code   int
	Header http.Header
	Body   string
}

// Try makes a request. Headers are pairs of a name and a value.
func (e Endpoint) Try(method, path, body string, headers ...string) (Answer, error) {
	request := Must(http.NewRequest(method, "http://"+e.Address+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return Answer{response.StatusCode, response.Header, string(content)}, err
}

// Do is Try for a request that must be answered with that code.
func (e Endpoint) Do(code int, method, path, body string, headers ...string) Answer {
	e.T.Helper()
	answer, err := e.Try(method, path, body, headers...)
	if err != nil || answer.Code != code {
		e.T.Fatalf("%s %s: got %d %.300s, %v; want %d", method, path, answer.Code, answer.Body, err, code)
	}
	return answer
}

// Post sends events that must be taken.
func (e Endpoint) Post(stream, body string, headers ...string) api.Result {
	e.T.Helper()
	return Decode[api.Result](e.Do(http.StatusOK, http.MethodPost, "/v1/streams/"+stream, body, headers...).Body)[0]
}

// Status returns the relay's status.
func (e Endpoint) Status() api.Status {
	e.T.Helper()
	return Decode[api.Status](e.Do(http.StatusOK, http.MethodGet, "/v1/status", "").Body)[0]
}

// Dead returns a stream's dead letters.
func (e Endpoint) Dead(stream string) []api.DeadLetter {
	e.T.Helper()
	return Decode[api.DeadLetter](e.Do(http.StatusOK, http.MethodGet, "/v1/streams/"+stream+"/dead", "").Body)
}

// AwaitSink waits until a sink's status satisfies holds, and returns it.
func (e Endpoint) AwaitSink(stream, sink string, holds func(api.SinkStatus) bool) (status api.SinkStatus) {
	e.T.Helper()
	defer func() {
		if e.T.Failed() {
			e.T.Logf("%+v", status)
		}
	}()
	Eventually(e.T, "the sink "+sink+" is as expected", func() bool {
		var known bool
		status, known = e.Status().Streams[stream].Sinks[sink]
		return known && holds(status)
	})
	return status
}

// Drained is a condition for AwaitSink.
func Drained(s api.SinkStatus) bool { return s.Backlog == 0 }

// InState returns a condition for AwaitSink.
func InState(state string) func(api.SinkStatus) bool {
	return func(s api.SinkStatus) bool { return s.State == state }
}

// Decode returns each JSON value in text.
func Decode[T any](text string) (values []T) {
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value T
		if err := decoder.Decode(&value); err != nil {
			panic(err)
		}
		values = append(values, value)
	}
	return values
}
