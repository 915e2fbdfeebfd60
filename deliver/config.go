package deliver

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// Order says which messages must reach the sink in the order that they were fetched.
type Order uint8

const (
	// InOrder is all of a partition, with one write at a time.
	InOrder Order = iota
	// ByKey is those with the same [weir.Message.Key]. Keys run in parallel, and
	// messages with no key count as having the same one.
	ByKey
	// AnyOrder is none.
	AnyOrder
)

// Config is a delivery's settings. Each zero field takes its default.
type Config struct {
	Order Order
	// Identify, if set, gives each fetched message its Key and EventID, as from its
	// body. It is also shown what an earlier run parked. If that now has other keys,
	// it is delivered before anything is fetched, so that nothing overtakes it.
	Identify func(m *weir.Message)

	// Window bounds what is in memory, fetched and not yet committed, and with
	// that what a crash can repeat. One large message may exceed it. The default
	// is 16,384 messages and 8 MiB. See also [weir.Lessor].
	Window weir.Size
	// Pool, if set, lends the part of the window that is beyond Reserve. The source
	// must be a [weir.Reader]. With no Reserve, a stalled sink can hold up the others.
	Pool    *Pool
	Reserve weir.Size

	// Batch, Concurrency and Rate are found by trial; these fields cap them. Batch
	// defaults to a third of the window, and to 1,000 messages unless InOrder.
	// Concurrency defaults to 1,000, and Rate, in messages a second, to no cap.
	Batch       weir.Size
	Concurrency int
	Rate        float64

	// Timeout bounds each write. The default is 30 s.
	Timeout time.Duration
	// Backoff spaces out retries. Its Max defaults to 5 s here.
	Backoff limit.Backoff
	// Grace is how long writes may go on after Run's context ends. The default is 5 s.
	Grace time.Duration
	// Delay holds each message until so long after its [weir.Message.Time].
	Delay time.Duration

	// DeadLetters takes the messages that are given up on: a journal, a topic or a
	// [DeadLetterFunc]. When it is full, delivery waits. Without it a rejection stops
	// Run with an error, since nothing is dropped unasked.
	DeadLetters weir.Appender
	// Name is the sink's name in its dead letters.
	Name string
	// MaxAttempts gives up on a message that fails on its own after so many writes,
	// not counting busy answers. The default is never to give up.
	MaxAttempts int
	// RejectRun is how many rejections, with hardly a success among them, are
	// taken for an outage; a negative one is never. The default is 100 with a ParkDir,
	// where the messages that are in doubt can wait, and otherwise never.
	RejectRun int
	// HoldKeys parks a key behind its dead letter until [Delivery.Release]. It needs
	// ByKey and ParkDir, and limits a write to one message of each key.
	HoldKeys bool

	// ParkDir is where the messages of stuck and slow keys wait, up to ParkBytes
	// (1 GiB). Without it they wait in the window, and hold back the rest once they
	// fill it. It belongs to one delivery, and is made when first needed.
	ParkDir   string
	ParkBytes int64

	// AtMostOnce commits messages before they are written, and gives up on a write
	// that may have had an effect. A stop gives up on the window; a crash loses it.
	AtMostOnce bool
}

func (c Config) resolve(source weir.Source) (Config, error) {
	c.Window.Count = cmp.Or(c.Window.Count, max(16<<10, 3*c.Batch.Count))
	c.Window.Bytes = cmp.Or(c.Window.Bytes, max(8<<20, 3*c.Batch.Bytes))
	batch := third(c.Window)
	if c.Order != InOrder {
		batch.Count = min(1000, batch.Count)
	}
	c.Batch = weir.Size{Count: cmp.Or(c.Batch.Count, batch.Count), Bytes: cmp.Or(c.Batch.Bytes, batch.Bytes)}
	c.Concurrency = cmp.Or(c.Concurrency, 1000)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.Backoff.Max = cmp.Or(c.Backoff.Max, 5*time.Second)
	c.Grace = cmp.Or(c.Grace, 5*time.Second)
	if c.RejectRun == 0 && c.ParkDir == "" {
		c.RejectRun = -1 // What is in doubt would fill the window, and block all behind it.
	}
	c.RejectRun = cmp.Or(c.RejectRun, 100)
	c.ParkBytes = cmp.Or(c.ParkBytes, 1<<30)

	var problem string
	switch _, reader := source.(weir.Reader); {
	case c.Pool != nil && !reader:
		problem = "Pool needs a source that is a weir.Reader"
	case c.Order > AnyOrder:
		problem = fmt.Sprint("unknown Order ", c.Order)
	case min(c.Window.Count, c.Window.Bytes, c.Batch.Count, c.Batch.Bytes, c.Concurrency, c.MaxAttempts) < 0,
		min(c.Timeout, c.Grace, c.Delay) < 0, c.ParkBytes < 0, !(c.Rate >= 0):
		problem = "a size, a count or a time is negative"
	case c.Reserve != weir.Size{} && (c.Pool == nil || min(c.Reserve.Count, c.Reserve.Bytes) < 1 || !c.Reserve.Within(c.Window)):
		problem = "Reserve needs a Pool, and a Count and Bytes that are positive and within Window"
	case c.MaxAttempts > 0 && c.DeadLetters == nil:
		problem = "MaxAttempts needs DeadLetters"
	case c.HoldKeys && (c.Order != ByKey || c.ParkDir == "" || c.DeadLetters == nil):
		problem = "HoldKeys needs the order ByKey, ParkDir and DeadLetters"
	case c.HoldKeys && c.AtMostOnce:
		problem = "HoldKeys parks messages to write them later, which AtMostOnce does not allow"
	default:
		return c, nil
	}
	return c, errors.New("deliver: " + problem)
}

// fetchLimit is how much of what is parked may be in memory.
func (c Config) fetchLimit() weir.Size { return third(cmp.Or(c.Reserve, c.Window)) }

// third is what may be fetched at once, which leaves as much each for writing and committing.
func third(window weir.Size) weir.Size {
	return weir.Size{Count: max(window.Count/3, 1), Bytes: max(window.Bytes/3, 1)}
}
