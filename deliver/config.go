package deliver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// Config is a delivery's settings. Each zero field takes its default.
type Config struct {
	// Window bounds what has been fetched and not yet committed, and with that
	// both memory and what a crash can repeat. A message larger than a batch may
	// exceed it. The default is 16,384 messages and 8 MiB.
	Window weir.Size
	// Batch bounds one write. The default is a third of the window: one batch
	// for each of fetching, writing and committing.
	Batch weir.Size

	// Backoff spaces out retries. Its Max defaults to 5 s here.
	Backoff limit.Backoff
	// Grace is how long a write may go on after Run's context ends. The default is 5 s.
	Grace time.Duration

	// DeadLetters takes the messages that the sink rejects; see [DeadLetter]. When
	// it is full, delivery waits. Without it, a rejection stops Run with an error.
	DeadLetters weir.Appender
	// Name is the sink's name in its dead letters.
	Name string
}

func (c Config) resolve() (Config, error) {
	c.Window.Count = cmp.Or(c.Window.Count, max(16<<10, c.Batch.Count))
	c.Window.Bytes = cmp.Or(c.Window.Bytes, max(8<<20, c.Batch.Bytes))
	c.Batch.Count = cmp.Or(c.Batch.Count, max(c.Window.Count/3, 1))
	c.Batch.Bytes = cmp.Or(c.Batch.Bytes, max(c.Window.Bytes/3, 1))
	c.Backoff.Max = cmp.Or(c.Backoff.Max, 5*time.Second)
	c.Grace = cmp.Or(c.Grace, 5*time.Second)
	if c.Batch.Count < 0 || c.Batch.Bytes < 0 || c.Batch.Count > c.Window.Count || c.Batch.Bytes > c.Window.Bytes {
		return c, fmt.Errorf("deliver: Batch %+v must be positive and within Window %+v", c.Batch, c.Window)
	}
	return c, nil
}
