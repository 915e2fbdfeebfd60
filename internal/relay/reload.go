package relay

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
)

// Reload takes a config's streams and certificates in place of the relay's. Requests
// wait meanwhile. With an error, the relay goes on as it was.
func (r *Relay) Reload(cfg config.Config) (err error) {
	if err := Check(cfg); err != nil {
		return err
	}
	if cfg.Data, err = filepath.Abs(cfg.Data); err != nil {
		return err
	}
	if !sameApartFromStreams(cfg, r.cfg) {
		return errors.New("only streams and certificates can change without a restart")
	}
	if err := r.ports.checkFree(cfg.Streams); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.updatePorts()) }() // After the streams are free again.
	r.opening.Lock()
	defer r.opening.Unlock()
	if r.delivering.Err() != nil {
		return errStopping
	}
	if !reflect.DeepEqual(cfg.Streams, r.configured) {
		if err := r.replaceStreams(cfg.Streams); err != nil {
			return err
		}
	}
	r.certificates.Store(cfg.TLS)
	return nil
}

func sameApartFromStreams(a, b config.Config) bool {
	secure := a.TLS != nil == (b.TLS != nil)
	a.TLS, a.Streams, b.TLS, b.Streams = nil, nil, nil, nil
	return secure && reflect.DeepEqual(a, b)
}

// replaceStreams reopens every stream, since each sink's share of memory depends on all.
func (r *Relay) replaceStreams(configured map[string]config.Stream) error {
	before, wasBroken := r.configured, maps.Clone(r.broken)
	stored, err := disk.OS.List(r.streamsDir())
	if err != nil {
		return err
	}
	closeAll := func() {
		if err := r.closeAll(); err != nil {
			r.log.Warn("closing the streams", "error", err)
		}
	}
	note := func(name string, failure error) {
		if failure != nil && wasBroken[name] == nil {
			err = errors.Join(err, fmt.Errorf("stream %s: %w", name, failure))
		}
	}
	closeAll()
	// Opening starts new sinks and forgets old ones, so what can be known is checked first.
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		if cfg := configured[name]; cfg.Shared != nil {
			note(name, checkNothingLeft(filepath.Join(r.streamsDir(), name), cfg))
		}
	}
	if err == nil {
		r.openAll(configured, stored)
		for _, name := range slices.Sorted(maps.Keys(r.broken)) {
			note(name, r.broken[name])
		}
		if err == nil {
			return nil
		}
		closeAll()
	}
	r.openAll(before, stored)
	return err
}

// listenerTLS is nil if the relay has no certificate, and otherwise follows reloads.
func (r *Relay) listenerTLS() *tls.Config {
	if r.cfg.TLS == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return r.certificates.Load(), nil }}
}
