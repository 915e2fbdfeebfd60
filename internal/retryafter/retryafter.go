// Package retryafter reads and writes the HTTP headers that say when to come back.
package retryafter

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

const (
	// Max is the longest wait that a server is believed about.
	Max = 15 * time.Minute

	// unstated is asked for in place of no wait at all, which would bring callers straight back.
	unstated = 100 * time.Millisecond

	standard = "Retry-After"
	// precise is needed because whole seconds are far too long for most servers.
	precise = "Retry-After-Ms"
)

// ToAsk returns the wait to ask for, in whole milliseconds, given a busy error's hint.
func ToAsk(hint time.Duration) time.Duration {
	if hint <= 0 {
		return unstated
	}
	return (min(hint, Max) + time.Millisecond - 1).Truncate(time.Millisecond)
}

// Write passes a busy error's hint on.
func Write(header http.Header, hint time.Duration) {
	wait := ToAsk(hint)
	header.Set(standard, strconv.Itoa(int(math.Ceil(wait.Seconds()))))
	header.Set(precise, strconv.FormatInt(wait.Milliseconds(), 10))
}

// Read returns the wait that an answer asks for, in milliseconds, in seconds or
// as a date. It is zero if there is none that makes sense.
func Read(header http.Header) time.Duration {
	value := header.Get(standard)
	seconds, _ := strconv.ParseFloat(value, 64) // Zero if malformed, infinite if too large.
	if milliseconds, _ := strconv.ParseFloat(header.Get(precise), 64); milliseconds > 0 {
		seconds = milliseconds / 1000
	} else if until, err := http.ParseTime(value); err == nil {
		// The server's clock, where it shows it, since ours may differ.
		now, err := http.ParseTime(header.Get("Date"))
		if err != nil {
			now = time.Now()
		}
		seconds = until.Sub(now).Seconds()
	}
	if seconds > 0 {
		return time.Duration(math.Round(min(seconds, Max.Seconds()) * float64(time.Second)))
	}
	return 0
}
