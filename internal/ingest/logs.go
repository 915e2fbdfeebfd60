package ingest

import (
	"iter"

	"github.com/weirflow/weir/connect/otlp"
	"github.com/weirflow/weir/internal/events"
)

// parseLogs sorts an OTLP export. A record's number stands for its line.
func (r *Request) parseLogs(format otlp.Format) error {
	release, err := r.reserve(otlp.Workspace(r.body.size()))
	if err != nil {
		return err
	}
	defer release()
	if _, err = r.sort(r.logRecords(format)); err != nil {
		return err
	}
	return r.needGood("record")
}

func (r *Request) logRecords(format otlp.Format) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		number := 0
		for record, err := range otlp.Records(r.body.section(0, r.body.size()), format) {
			number++
			if !yield(events.Event{Data: record.Data, Fault: record.Fault, Line: number, Start: record.Start, End: record.End}, err) {
				return
			}
		}
	}
}
