package slogbuffer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// records is the buffer: a writer to a JSON handler, and a source to a delivery.
type records struct {
	cfg     Config
	queue   *queue.Queue[record]
	refused atomic.Uint64 // too large, or too late
	notices atomic.Uint64

	// These belong to Fetch.
	next       weir.ID
	reported   uint64 // drops that a notice has told of
	endNoticed bool   // a sink that logs as it writes would else keep the notices coming after Close
	taken      []record
}

type record struct {
	time time.Time
	json []byte
}

func recordOf(line []byte) record {
	return record{time.Now(), bytes.Clone(bytes.TrimSuffix(line, []byte("\n")))}
}

func newRecords(cfg Config) (*records, error) {
	q, err := queue.New(queue.Config[record]{
		Capacity: cfg.Buffer.Count, MaxBytes: cfg.Buffer.Bytes, Overflow: queue.DropOldest,
		Size: func(r record) int { return len(r.json) },
	})
	return &records{cfg: cfg, queue: q, next: weir.ID{Origin: weir.NewOrigin()}}, err
}

// Write takes one record, which is what a JSON handler passes in each call.
func (r *records) Write(line []byte) (n int, err error) {
	if size := len(line) - len("\n"); size > r.cfg.Batch.Bytes {
		err = fmt.Errorf("%w: a record of %d bytes is over the limit of %d", weir.ErrTooLarge, size, r.cfg.Batch.Bytes)
	} else {
		err = r.queue.TryPut(recordOf(line))
	}
	if err != nil {
		r.refused.Add(1)
		return 0, err
	}
	return len(line), nil
}

// Fetch gives IDs only to the records that survive the buffer, so they have no gaps.
func (r *records) Fetch(ctx context.Context, limit weir.Size) (run weir.Run, err error) {
	r.taken, err = r.queue.TakeBatch(ctx, r.taken[:0], queue.BatchLimit{Count: limit.Count, Bytes: limit.Bytes, Linger: r.cfg.Interval})
	if err != nil && !errors.Is(err, weir.ErrClosed) {
		return run, err
	}
	defer clear(r.taken)

	run.Messages = make([]weir.Message, 0, 1+len(r.taken))
	if dropped := r.queue.Stats().Dropped + r.refused.Load(); dropped > r.reported && (err == nil || !r.endNoticed) {
		run.Messages = append(run.Messages, r.message(r.notice(ctx, dropped-r.reported)))
		r.reported, r.endNoticed = dropped, err != nil
	}
	for _, taken := range r.taken {
		run.Messages = append(run.Messages, r.message(taken))
	}
	if len(run.Messages) == 0 {
		return run, io.EOF
	}
	return run, nil
}

func (r *records) message(from record) weir.Message {
	m := weir.Message{ID: r.next, Offset: r.next.Offset, Time: from.time, Body: from.json}
	r.next.Offset++
	return m
}

// notice returns a record that tells of drops. It goes around the queue, where it
// could be dropped itself.
func (r *records) notice(ctx context.Context, dropped uint64) record {
	notice := slog.NewRecord(time.Now(), slog.LevelWarn, "log records were dropped", 0)
	notice.AddAttrs(slog.Uint64("dropped", dropped))
	var line bytes.Buffer
	_ = slog.NewJSONHandler(&line, &r.cfg.Options).Handle(ctx, notice) // A buffer takes every write.
	r.notices.Add(1)
	return recordOf(line.Bytes())
}

// Commit has nothing to record, since the buffer ends with the process.
func (r *records) Commit(context.Context, weir.Progress) error { return nil }
