package webhook

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/retryafter"
)

const (
	// maxAnswer bounds an answer's headers, and what is read of its body so that
	// the connection can be used again. A longer body costs the connection.
	maxAnswer = 64 << 10
	// maxExamined is how much of a failure's body is searched for a quotation.
	maxExamined = 2 << 10
	// bodyPatience is how long a body may trail its status, which alone decides.
	bodyPatience = time.Second
)

// A meaning is what a status says about the write.
type meaning string

const (
	busy     meaning = "busy"
	reject   meaning = "reject"
	tooLarge meaning = "too large"
)

// judge turns an answer into the result of a write. It calls abandon to give up
// on the answer's body.
func (s *Sink) judge(answer *http.Response, abandon func()) error {
	if answer.ContentLength != 0 {
		defer time.AfterFunc(bodyPatience, abandon).Stop()
		defer func() { _, _ = io.CopyN(io.Discard, answer.Body, maxAnswer) }()
	}
	if answer.StatusCode/100 == 2 {
		return nil
	}
	cause := errors.New(s.describe(answer))
	switch s.meanings[answer.StatusCode] {
	case busy:
		return weir.Busy(retryafter.Read(answer.Header), cause)
	case reject:
		return weir.Reject(cause)
	case tooLarge:
		return fmt.Errorf("%w: %w", weir.ErrTooLarge, cause)
	}
	return cause
}

func (s *Sink) describe(answer *http.Response) string {
	code := answer.StatusCode
	status := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", s.name, code, http.StatusText(code)))
	if code/100 == 3 {
		// A redirect's path and body may hold secrets that the config does not.
		if to, err := answer.Location(); err == nil {
			status += " to " + s.secrets.quote(to.Scheme+"://"+to.Host)
		}
		return status + ": the redirect was not followed, so set the url to the final address"
	}
	if answer.ContentLength == 0 {
		return status
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxExamined))
	text := string(body)
	if err != nil || len(body) == maxExamined {
		text = dropLastTerm(text)
	}
	if text = s.secrets.quote(text); text != "" {
		return status + ": " + text
	}
	return status
}
