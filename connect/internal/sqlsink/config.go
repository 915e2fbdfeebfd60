package sqlsink

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weirflow/weir/internal/jsonpath"
)

// DefaultWindow is the default of [Config.Window].
const DefaultWindow = 7 * 24 * time.Hour

const maxStream = 64

// Config describes where a stream goes in a database.
type Config struct {
	// Table is the table's name, taken literally. On PostgreSQL and MySQL it may
	// be schema.table. The default is "events".
	Table string
	// Stream is the value of the stream column, and the scope of event ids.
	Stream string

	// Columns says what fills the columns of the user's own table. A column that
	// it does not name takes the field of its own name. A value is one of:
	//
	//	customer.id     the value at that path
	//	$epoch_s(path)  the time that is so many seconds from 1970; also _ms, _us, _ns
	//	$rest           an object of the fields that no other column takes
	//	$body           the whole event
	//	$id             what the default table has as id
	//	$event_id       the message's EventID
	//	$key            the message's Key
	//	$stream         Stream
	//	$received_at    the message's Time
	//	$default        nothing: the column keeps its default
	Columns map[string]string

	// Upsert makes a repeated event id with another body update its row. Without
	// it, such an event is rejected.
	Upsert bool
	// IDPath is the path that event ids were taken from. Upsert finds a row of the
	// user's own table by the column that this path fills, unless one holds $id or
	// $event_id.
	IDPath string

	// Window is how long an id is remembered after it was last seen. The default
	// is 7 days.
	Window time.Duration
	// Drained says that the table is emptied in normal use, as a queue is. Without
	// it, finding the table empty makes the sink forget its ids, so that a replay
	// fills it again.
	Drained bool
}

// settings are a Config that has been checked.
type settings struct {
	Config
	sources map[string]source // Columns, parsed.
	idPath  []string
}

func (cfg Config) parse() (settings, error) {
	cfg.Table, cfg.Window = cmp.Or(cfg.Table, "events"), cmp.Or(cfg.Window, DefaultWindow)
	s := settings{Config: cfg, sources: map[string]source{}}
	switch {
	case !storable(cfg.Table) || strings.HasPrefix(cfg.Table, ".") || strings.HasSuffix(cfg.Table, "."):
		return s, fmt.Errorf("table %q is not a name", cfg.Table)
	case isBookkeeping(cfg.Table):
		return s, fmt.Errorf("table %q is one of Weir's own", cfg.Table)
	case !storable(cfg.Stream) || len(cfg.Stream) > maxStream || strings.Contains(cfg.Stream, "/"):
		return s, fmt.Errorf("stream %q must be text of at most %d bytes, without a slash", cfg.Stream, maxStream)
	case cfg.Window < 0:
		return s, errors.New("window is negative")
	}
	if cfg.IDPath != "" {
		path, err := jsonpath.Parse(cfg.IDPath)
		if err != nil {
			return s, fmt.Errorf("id: %w", err)
		}
		s.idPath = path.Steps()
	}
	for column, text := range cfg.Columns {
		source, err := parseSource(text)
		if err != nil {
			return s, fmt.Errorf("column %q: %w", column, err)
		}
		s.sources[column] = source
	}
	return s, nil
}

// storable reports whether every database takes text as it is.
func storable(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

// A source is what fills a column.
type source struct {
	from  origin
	path  []string      // For fromField.
	epoch time.Duration // If not zero, the field counts this unit since 1970.
}

type origin int

const (
	fromNothing origin = iota
	fromField
	fromRest
	fromBody
	fromID
	fromEventID
	fromKey
	fromStream
	fromTime
)

var (
	origins = map[string]origin{
		"$default": fromNothing, "$rest": fromRest, "$body": fromBody, "$id": fromID,
		"$event_id": fromEventID, "$key": fromKey, "$stream": fromStream, "$received_at": fromTime,
	}
	epochUnits = map[string]time.Duration{
		"$epoch_s": time.Second, "$epoch_ms": time.Millisecond, "$epoch_us": time.Microsecond, "$epoch_ns": time.Nanosecond,
	}
)

func parseSource(text string) (source, error) {
	if from, ok := origins[text]; ok {
		return source{from: from}, nil
	}
	var epoch time.Duration
	if strings.HasPrefix(text, "$") {
		name, rest, _ := strings.Cut(text, "(")
		path, closed := strings.CutSuffix(rest, ")")
		if epoch = epochUnits[name]; epoch == 0 || !closed {
			return source{}, fmt.Errorf(`%q is none of $rest, $body, $id, $event_id, $key, $stream, $received_at, $default `+
				`and $epoch_s, _ms, _us or _ns(path); a field's own $ is written \$`, text)
		}
		text = path
	}
	path, err := jsonpath.Parse(text)
	return source{from: fromField, path: path.Steps(), epoch: epoch}, err
}
