package postgres

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

// COPY's binary format is this header, and for each row a count of its values and
// then each one's length and bytes. A count of -1 ends it.
const (
	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	copyTrailer = "\xff\xff"

	epochMillis = 946_684_800_000 // A time counts microseconds from 2000.
)

// copyable reports whether a default table takes by COPY what it would by INSERT,
// in the binary forms that a copySource writes. COPY obeys neither rules nor row security.
func copyable(table *sqlsink.Table) bool {
	is := func(column string, types ...string) bool { return slices.Contains(types, table.Column(column).Type) }
	const varchar = "character varying"
	return !table.Guarded && is("id", "text", varchar) && is("stream", "text", varchar) &&
		is("received_at", "timestamp with time zone", "timestamp without time zone") && is("body", "json", "text", varchar)
}

// copyEvents adds a row for each message but those at the indexes in skip.
func (t tx) copyEvents(table *sqlsink.Table, stream string, msgs []weir.Message, skip []int) error {
	order := make([]int, 0, len(msgs))
	for i := range msgs {
		if len(skip) > 0 && skip[0] == i {
			skip = skip[1:]
		} else {
			order = append(order, i)
		}
	}
	if table.Unordered { // Scattered ids are cheaper to index in one sweep.
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(strings.Compare(msgs[a].EventID, msgs[b].EventID), a-b) })
	}
	source := &copySource{stream: stream, msgs: msgs, order: order}
	source.pending.WriteString(copyHeader)
	defer source.detach()
	tag, err := t.conn.PgConn().CopyFrom(t.ctx, source, "COPY "+target(table)+" FROM STDIN (FORMAT binary)")
	if pgclient.Code(err) == uniqueViolation || err == nil && tag.RowsAffected() != int64(len(order)) {
		return errMisjudged
	}
	return err
}

// A copySource encodes rows as they are read, so that a batch is never in memory twice.
type copySource struct {
	mu      sync.Mutex
	stream  string
	msgs    []weir.Message
	order   []int // The indexes of the messages to copy.
	next    int   // Past the end once the trailer is written.
	pending bytes.Buffer
}

// detach gives the messages back. If the connection breaks, CopyFrom returns while its
// goroutine may still be reading.
func (s *copySource) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.msgs, s.order, s.next = nil, nil, 1
}

func (s *copySource) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n < len(p) && (s.pending.Len() > 0 || s.encodeNext()) {
		n += copy(p[n:], s.pending.Next(len(p)-n))
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (s *copySource) encodeNext() (more bool) {
	switch {
	case s.next > len(s.order):
		return false
	case s.next == len(s.order):
		s.pending.WriteString(copyTrailer)
	default:
		s.pending.Reset()
		s.pending.Write(appendRow(s.pending.AvailableBuffer(), s.stream, &s.msgs[s.order[s.next]]))
	}
	s.next++
	return true
}

func appendRow(b []byte, stream string, m *weir.Message) []byte {
	order := binary.BigEndian
	b = order.AppendUint32(order.AppendUint16(b, 4), 0)
	start := len(b)
	b = sqlsink.AppendID(b, stream, m)
	order.PutUint32(b[start-4:], uint32(len(b)-start))
	b = append(order.AppendUint32(b, uint32(len(stream))), stream...)
	b = order.AppendUint64(order.AppendUint32(b, 8), uint64((m.Time.UnixMilli()-epochMillis)*1000))
	return append(order.AppendUint32(b, uint32(len(m.Body))), m.Body...)
}
