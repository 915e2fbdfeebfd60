package link

import (
	"sync"

	"github.com/weirflow/weir"
)

// pressure follows the lanes of all writers. Its lock is taken last, and only at a watermark.
type pressure struct {
	mu    sync.Mutex
	meter weir.PressureMeter
}

// turn notes that a lane has stopped being writable, or has started again.
func (p *pressure) turn(stopped bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if stopped {
		p.meter.Count()
		p.meter.Pause()
	} else {
		p.meter.Resume()
	}
}

func (p *pressure) read() weir.Pressure {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.meter.Read()
}
