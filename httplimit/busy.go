package httplimit

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/retryafter"
	"github.com/weirflow/weir/limit"
)

// Refuse reports whether err is a [weir.BusyError], and if so answers with
// Retry-After and 503, or 429 if it wraps [limit.ErrOverRate]. The cause is not sent.
func Refuse(w http.ResponseWriter, err error) bool {
	wait, busy := weir.RetryAfter(err)
	if !busy {
		return false
	}
	code := http.StatusServiceUnavailable
	if errors.Is(err, limit.ErrOverRate) {
		code = http.StatusTooManyRequests
	}
	retryafter.Write(w.Header(), wait)
	http.Error(w, "busy: try again later", code)
	return true
}

// Busy reverses [Refuse]: it returns a [weir.BusyError] for a 429 or a 503, and
// nil for any other response.
func Busy(response *http.Response) error {
	code := response.StatusCode
	if code != http.StatusTooManyRequests && code != http.StatusServiceUnavailable {
		return nil
	}
	return weir.Busy(retryafter.Read(response.Header), fmt.Errorf("the server answered %d %s", code, http.StatusText(code)))
}
