package limit

import (
	"context"
	"errors"

	"github.com/weirflow/weir"
)

// An outcome is what an attempt's error says about the server.
type outcome uint8

const (
	succeeded outcome = iota
	failed
	abandoned  // The caller stopped waiting.
	irrelevant // The request was at fault, or was never made.
)

func outcomeOf(err error) outcome {
	if err == nil {
		return succeeded
	}
	if each, ok := errors.AsType[weir.Outcomes](err); ok {
		for _, err := range each {
			if outcomeOf(err) == failed {
				return failed
			}
		}
		return succeeded
	}
	switch {
	case definitive(err):
		return irrelevant
	case errors.Is(err, context.Canceled):
		return abandoned
	}
	return failed
}

// definitive reports whether err is a verdict on the request, which a healthy
// server would give again.
func definitive(err error) bool {
	return weir.IsRejected(err) || errors.Is(err, weir.ErrTooLarge) || errors.Is(err, weir.ErrDuplicate)
}
