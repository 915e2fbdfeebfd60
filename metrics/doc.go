// Package metrics turns the Stats of Weir's components into Prometheus metrics.
//
// A [Collector] is a function that is called at each scrape. It passes each
// component's snapshot to the function of that name here, with labels that tell
// components of one kind apart. Serve it with [Handler], or register it with the
// Prometheus client through package prom.
//
// Weir adds only labels whose values are constants, so the number of series
// follows the number of components, never their traffic, keys or errors.
//
// Importing this package compiles no driver and no metrics library. The cache and
// the brokers have packages of their own below it. See docs/monitoring.md.
package metrics
