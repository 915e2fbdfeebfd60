package feed

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/queue"
)

// ErrRewritten says that the log does not have what was read from it before.
const ErrRewritten = Lost("the server's log is not the one that was read before, as after a restore")

// A Writer takes what a driver reads over one connection. Only Saved may be called
// while another method is.
type Writer struct {
	feed     *Feed
	ledger   *ledger
	messages *queue.Queue[weir.Message]
	cursor   cursor
	// afterBarrier says that the last message was a truncate or a reset.
	afterBarrier bool
	// stepped says that a step has been sent since Start.
	stepped bool
	tx      transaction
	scratch []byte
}

// A transaction is the one being read.
type transaction struct {
	name string
	time time.Time
	// steps counts what has been read of it. That must come out the same when it is
	// read again, so resets, which may depend on the catalog of the day, do not count.
	steps uint64
	id    weir.ID
	reset []string
}

// Position returns how far the log has been read. Before Start that is where to
// resume, and the zero Position means from now.
func (w *Writer) Position() Position { return w.cursor.Position }

// Saved returns the position that the server need keep nothing before.
func (w *Writer) Saved() Position { return w.ledger.durable() }

// Knows reports whether the table has been followed before.
func (w *Writer) Knows(table string) bool {
	_, ok := w.cursor.Shapes[table]
	return ok
}

// Unsettled returns the tables that Start would reset.
func (w *Writer) Unsettled(shapes Shapes) []string {
	return slices.DeleteFunc(slices.Clone(w.feed.cfg.Tables), func(table string) bool {
		return w.cursor.Position != Position{} && w.Knows(table) && w.cursor.Shapes[table] == shapes[table]
	})
}

// Describe takes the present types of each table's primary key and Columns. It comes before
// the reset for a change to them. Former types go on counting, since the keys that were
// made of them may be cached anywhere.
func (w *Writer) Describe(now map[string]change.Types) {
	all := map[string]change.Types{}
	for _, table := range w.feed.cfg.Tables {
		types := change.Types{}
		for _, column := range w.feed.cfg.Columns[table] {
			types[column] = change.Absent
		}
		maps.Copy(types, w.cursor.Types[table])
		for column, present := range now[table] {
			if former, ok := types[column]; ok && former != change.Absent && former != present {
				present = change.Text
			}
			types[column] = present
		}
		all[table] = types
	}
	w.cursor.Types = all
}

// Start resets the tables that are new or have another shape, or all of them if
// there is no position. In that case reading begins at now.
func (w *Writer) Start(ctx context.Context, now Position, shapes Shapes) error {
	fresh := w.cursor.Position == Position{}
	for _, table := range w.Unsettled(shapes) {
		reason := reshaped
		if fresh {
			reason = string(w.feed.lost)
		} else if !w.Knows(table) {
			reason = "the table is new to the feed"
		}
		if err := w.Reset(ctx, table, reason); err != nil {
			return err
		}
	}
	if fresh || !slices.Equal(slices.Sorted(maps.Keys(w.cursor.Shapes)), w.feed.cfg.Tables) {
		w.cursor.Epoch, w.cursor.Transaction, w.cursor.Steps = rand.Text(), "", 0
	}
	if fresh {
		w.cursor.Position = now
	}
	w.cursor.Shapes = shapes
	w.ledger.move(w.cursor)
	return nil
}

const reshaped = "the table's definition, or how it is published, has changed"

// Refuse is called in place of Start when the feed cannot go on. It resets the
// tables that have another shape, and returns cause.
func (w *Writer) Refuse(ctx context.Context, shapes Shapes, cause error) error {
	known := maps.Clone(w.cursor.Shapes)
	for _, table := range w.feed.cfg.Tables {
		refused := "refused " + shapes[table] // So that Start resets it again.
		if w.Knows(table) && known[table] != shapes[table] && known[table] != refused {
			if err := w.Reset(ctx, table, reshaped); err != nil {
				return err
			}
			known[table] = refused
		}
	}
	w.cursor.Shapes = known
	w.ledger.move(w.cursor)
	return cause
}

// Begin opens the transaction that reading from at would start with. No other
// transaction of the log may have its name.
func (w *Writer) Begin(at Position, name string, committed time.Time) error {
	if w.cursor.Transaction != "" && w.cursor.Transaction != name && w.tx.name == "" {
		return ErrRewritten
	}
	w.tx = transaction{name: name, time: committed}
	if w.cursor.Transaction != name {
		w.cursor.Position, w.cursor.Transaction, w.cursor.Steps = at, "", 0
		w.ledger.move(w.cursor)
	}
	return nil
}

// Advance says that everything before a position has been read, and no transaction
// is open.
func (w *Writer) Advance(to Position) error {
	if !w.cursor.Position.Before(to) {
		return nil
	}
	if w.cursor.Transaction != w.tx.name && w.cursor.Transaction != "" {
		return ErrRewritten
	}
	w.tx = transaction{}
	w.cursor.Position, w.cursor.Transaction, w.cursor.Steps = to, "", 0
	w.ledger.move(w.cursor)
	return nil
}

// Truncate says that the transaction emptied a table.
func (w *Writer) Truncate(ctx context.Context, table string) error {
	return w.step(ctx, &change.Event{Table: table, Op: change.Truncate, Types: w.cursor.Types[table]})
}

// Reset says that changes to a table may have been missed. One is enough for a
// transaction, all of which is visible before any is handed on.
func (w *Writer) Reset(ctx context.Context, table, reason string) error {
	if slices.Contains(w.tx.reset, table) {
		return nil
	}
	id := weir.NamedID(rand.Text()) // It stands for this moment, and is not handed out twice.
	if w.tx.name != "" {
		id, w.tx.reset = weir.NamedID(w.cursor.Epoch, w.tx.name, table), append(w.tx.reset, table)
	}
	w.feed.resets.Add(1)
	w.feed.lastReset.Store(new(fmt.Sprintf("%s: %s", table, reason)))
	return w.send(ctx, id, &change.Event{Table: table, Op: change.Reset, Time: w.tx.time, Types: w.cursor.Types[table], Reason: reason}, w.cursor)
}

// step sends the transaction's next event, unless that was committed before.
func (w *Writer) step(ctx context.Context, e *change.Event) error {
	if w.tx.steps++; w.tx.steps <= w.cursor.Steps {
		return nil
	}
	if !w.stepped { // The epoch must be durable before any ID that is made of it.
		if err := w.ledger.drain(ctx); err != nil {
			return err
		}
		w.stepped = true
	}
	if w.tx.id == (weir.ID{}) {
		w.tx.id = weir.NamedID(w.cursor.Epoch, w.tx.name)
	}
	w.tx.id.Offset, e.Time = w.tx.steps, w.tx.time
	after := w.cursor
	after.Transaction, after.Steps = w.tx.name, w.tx.steps
	w.feed.changes.Add(1)
	return w.send(ctx, w.tx.id, e, after)
}

func (w *Writer) send(ctx context.Context, id weir.ID, e *change.Event, after cursor) error {
	// Barriers in a row need not wait for each other: they have the same effect in any order.
	barrier := e.Op == change.Truncate || e.Op == change.Reset
	if barrier != w.afterBarrier {
		if err := w.ledger.drain(ctx); err != nil {
			return err
		}
	}
	w.afterBarrier = barrier

	w.scratch = append(w.scratch[:0], e.Table...)
	if len(e.Key) > 0 {
		w.scratch = e.Key.AppendTo(w.scratch)
	}
	keyEnd := len(w.scratch)
	w.scratch = e.AppendTo(w.scratch)
	text := bytes.Clone(w.scratch)
	if cap(w.scratch) > readAhead.Bytes {
		w.scratch = nil
	}
	after.Offset++
	w.ledger.add(after)
	m := weir.Message{ID: id, Offset: w.cursor.Offset, Time: time.Now(), Key: text[:keyEnd:keyEnd], Body: text[keyEnd:]}
	if err := w.messages.Put(ctx, m); err != nil {
		w.ledger.retract()
		return err
	}
	w.cursor = after
	return nil
}
