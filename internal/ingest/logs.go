package ingest

import (
	"cmp"

	"github.com/weirflow/weir/connect/otlp"
	"github.com/weirflow/weir/internal/events"
)

// parseLogs sorts an OTLP export. A record's number stands for its line.
func (r *Request) parseLogs(format otlp.Format) error {
	if err := r.reserve(otlp.Workspace(r.body.size()), r.body.size()); err != nil {
		return err
	}
	defer r.unreserve()
	for record, err := range otlp.Records(r.body.section(0, r.body.size()), format) {
		if err == nil {
			err = r.file(events.Event{Data: record.Data, Fault: record.Fault, Line: r.Good + r.Rejected + 1, Start: record.Start, End: record.End})
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(r.good.finish(), r.bad.finish(), r.needGood("record"))
}
