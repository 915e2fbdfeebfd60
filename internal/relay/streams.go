package relay

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
)

const maxUnconfigured = 256

var errTooManyStreams = fmt.Errorf("the relay has reached its limit of %d unconfigured streams: use one of them, or name this one in the config", maxUnconfigured)

func (r *Relay) streamsDir() string { return filepath.Join(r.cfg.Data, "streams") }

// settings returns a stream's, which are zero if it is not in the config.
func (r *Relay) settings(name string) config.Stream {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.configured[name]
}

func (r *Relay) openStreams() []*stream {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.streams))
}

// findStream returns the stream if it is open, and an error if it could not be made.
func (r *Relay) findStream(name string) (*stream, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if s := r.streams[name]; s != nil {
		return s, nil
	}
	if err := api.CheckName("stream", name); err != nil {
		return nil, err
	}
	// Every configured stream is open or broken, or is about to be.
	if _, configured := r.configured[name]; !configured && r.broken[name] == nil && len(r.streams)+len(r.broken)-len(r.configured) >= maxUnconfigured {
		return nil, errTooManyStreams
	}
	return nil, nil
}

// use returns a stream, creating it on first use, and keeps it open until its release.
// During a reload it waits for the stream's successor.
func (r *Relay) use(name string) (*stream, error) {
	if s, err := r.findStream(name); err != nil || s != nil && s.hold() {
		return s, err
	}
	r.opening.Lock()
	defer r.opening.Unlock()
	s, err := r.findStream(name)
	if s == nil && err == nil && r.delivering.Err() == nil {
		s, err = r.openStream(name)
	}
	if err == nil && (s == nil || !s.hold()) {
		return nil, errStopping
	}
	return s, err
}

// The rest need opening.

func (r *Relay) openStream(name string) (*stream, error) {
	s, err := r.newStream(name)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		if r.broken[name] == nil {
			r.log.Error("cannot open stream", "stream", name, "error", err)
		}
		delete(r.streams, name)
		r.broken[name] = err
		return nil, err
	}
	delete(r.broken, name)
	r.streams[name] = s
	return s, nil
}

// openAll opens the streams that are configured and those on disk, in place of any
// that were closed. One that is broken does not keep the others from running.
func (r *Relay) openAll(configured map[string]config.Stream, stored []string) {
	names := slices.DeleteFunc(slices.AppendSeq(slices.Clone(stored), maps.Keys(configured)), func(name string) bool { return api.CheckName("stream", name) != nil })
	slices.Sort(names)
	r.memory, r.sinks = newDeliveryMemory(r.cfg.Memory, configured), newDestinations(r.cfg.Data, r.stdout, r.link)
	r.mu.Lock()
	r.configured = configured
	maps.DeleteFunc(r.streams, func(name string, _ *stream) bool { return !slices.Contains(names, name) })
	clear(r.broken)
	r.mu.Unlock()
	for _, name := range slices.Compact(names) {
		_, _ = r.openStream(name)
	}
}

// closeAll leaves the streams in their places, so that the status goes on showing them.
func (r *Relay) closeAll() error {
	streams := r.openStreams()
	errs := make([]error, len(streams))
	var closing sync.WaitGroup
	for i, s := range streams {
		closing.Go(func() { errs[i] = s.close() })
	}
	closing.Wait()
	return errors.Join(append(errs, r.sinks.close())...)
}
