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
	case weir.IsRejected(err):
		return irrelevant
	case errors.Is(err, context.Canceled):
		return abandoned
	}
	return failed
}
