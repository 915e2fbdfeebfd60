package relay

import (
	"log/slog"
	"maps"
)

// crowdedLooks is how many looks in a row, a second apart, tell a lack of places from a burst.
const crowdedLooks = 5

// crowds counts, for each listener, the looks in a row that have found a newcomer waiting.
// Such a sender is told nothing, so only the log can say why it is not getting through.
type crowds map[string]int

func (c crowds) look(crowded map[string]bool, log *slog.Logger) {
	maps.DeleteFunc(c, func(listener string, _ int) bool { return !crowded[listener] })
	for listener, is := range crowded {
		if !is {
			continue
		}
		if c[listener]++; c[listener] == crowdedLooks {
			log.Warn("senders are waiting for a connection: raise connections.max", "listener", listener)
		}
	}
}

// crowded says of each listener whether a newcomer is waiting for a place.
func (r *Relay) crowded() map[string]bool {
	crowded := map[string]bool{
		"http": r.listener.Crowded(), "wire": r.wire != nil && r.wire.Stats().Crowded, "otlp_grpc": r.grpc != nil && r.grpc.Crowded(),
	}
	for _, p := range r.ports.list() {
		crowded[p.String()] = p.source.Stats().Crowded
	}
	return crowded
}
