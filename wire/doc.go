// Package wire carries streams, and their pressure, between processes.
//
// A [Server] gives its streams to any number of clients. A [Client] keeps one
// connection, on which each [Producer] publishes to a stream and each subscriber
// of [Client.Subscribe] reads one. Through lost connections and restarts of the
// server:
//
//   - A producer's messages are stored once each, whole and in order, and a call
//     returns nil only when they are durable.
//   - A message that is rejected costs only itself.
//   - A subscriber misses nothing and gets nothing twice, or else is told.
//   - A stream that is busy or slow holds back no other, and the higher priority
//     goes first in both directions.
//   - Memory is bounded on both sides. A server that is short of it, or whose
//     stream is full, says busy, and the client waits as it is told.
//
// The protocol is described in docs/wire.md.
package wire
