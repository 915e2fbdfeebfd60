package demo

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir/internal/await"
)

// A condition is how well a destination is.
type condition struct {
	perEvent time.Duration // of one worker's time
	failure  string
}

const workers = 4

var (
	swift   = condition{perEvent: 20 * time.Microsecond}
	healthy = condition{perEvent: 200 * time.Microsecond}
	slow    = condition{perEvent: 4 * time.Millisecond}
	failing = condition{failure: "the database is not accepting connections"}
)

// A destination is an HTTP API on loopback that remembers which events it has taken.
type destination struct {
	io.Closer
	name, url string
	working   await.Turn

	mu        sync.Mutex
	condition condition
	taken     []uint8 // how often, by the event's number
}

// mostEvents is more than the longest flood makes.
const mostEvents = 1 << 25

func serveDestination(name string, c condition) (*destination, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d := &destination{name: name, url: "http://" + listener.Addr().String(), working: make(await.Turn, workers), condition: c}
	server := &http.Server{Handler: d}
	d.Closer = server
	go server.Serve(listener) //nolint:errcheck // Should it fail, the relay finds the sink down.
	return d, nil
}

func (d *destination) become(c condition) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.condition = c
}

func (d *destination) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	numbers, err := readNumbers(req.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if d.working.Take(req.Context()) != nil {
		return
	}
	defer d.working.Release()
	d.mu.Lock()
	now := d.condition
	d.mu.Unlock()
	if now.failure != "" {
		http.Error(w, now.failure, http.StatusInternalServerError)
	} else if await.Sleep(req.Context(), time.Duration(len(numbers))*now.perEvent) == nil {
		d.take(numbers)
	}
}

// readNumbers passes over events that are not the flood's, since whoever is watching may send their own.
func readNumbers(body io.Reader) (numbers []int, _ error) {
	for decoder := jsontext.NewDecoder(body); ; {
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return numbers, nil
		} else if err != nil {
			return nil, err
		}
		var event struct {
			N *uint32 `json:"n"`
		}
		if json.Unmarshal(value, &event) == nil && event.N != nil && *event.N < mostEvents {
			numbers = append(numbers, int(*event.N))
		}
	}
}

func (d *destination) take(numbers []int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, n := range numbers {
		d.taken = append(d.taken, make([]uint8, max(n+1-len(d.taken), 0))...)
		d.taken[n] = min(d.taken[n], 254) + 1
	}
}

// count returns how many of the first events arrived, and how many arrivals were repeats.
func (d *destination) count(first int) (arrived, repeats int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, times := range d.taken[:min(first, len(d.taken))] {
		if times > 0 {
			arrived, repeats = arrived+1, repeats+int(times)-1
		}
	}
	return arrived, repeats
}
