package relay

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
)

// Check finds what is wrong with a config, without touching any source or destination.
func Check(cfg config.Config) error {
	sinks, memory := newDestinations(cfg.Data, io.Discard, nil), newDeliveryMemory(cfg.Memory, cfg.Streams)
	err := cfg.CheckListen()
	for _, name := range slices.Sorted(maps.Keys(cfg.Streams)) {
		stream := cfg.Streams[name]
		note := func(what string, problem error) {
			if problem != nil {
				err = errors.Join(err, fmt.Errorf("%s of stream %s: %w", what, name, problem))
			}
		}
		if stream.Shared != nil {
			b, problem := openShared(name, stream, memory)
			note("the buffer", problem)
			if problem == nil {
				note("the buffer", b.Close())
			}
		}
		for _, sourceName := range slices.Sorted(maps.Keys(stream.Sources)) {
			if stream.Sources[sourceName].Listen != "" {
				continue // CheckListen has seen it.
			}
			from, problem := openOrigin(stream.Sources[sourceName], cfg.Data, keyColumns(stream), memory, nil, deliver.DeadLetterFunc(nil))
			note("source "+sourceName, problem)
			if problem == nil {
				note("source "+sourceName, from.source.Close())
			}
		}
		for _, sinkName := range slices.Sorted(maps.Keys(stream.Sinks)) {
			_, problem := sinks.open(name, stream, stream.Sinks[sinkName])
			note("sink "+sinkName, problem)
		}
	}
	return errors.Join(err, sinks.close())
}
