// Package cache keeps values in memory, and decides how much load reaches the
// database behind them.
//
// Cache-aside is [Cache.GetOrLoad], and [Cache.Invalidate] after your own write.
// With [Config.Load] the cache reads through, and with [Config.Write] it writes
// through. Write-behind is write-through over package behind. [Config.Shared]
// joins the instances of a service through Redis, and a [Sink] follows a
// database's change feed.
//
// # What holds
//
//   - A key is loaded once for any number of readers. A reader that gives up
//     fails nobody else.
//   - A load that began before an invalidation does not fill the cache after it.
//   - A read that starts after a write or an invalidation has returned, on the same
//     instance, never returns the older value. Instances that share a tier follow
//     within its MaxLag.
//   - Loads pass an adaptive concurrency limit and a circuit breaker. One that is
//     refused gives a stale value if that is allowed, and otherwise a [weir.BusyError].
//
// Readers share a value, so nobody may change one that the cache has seen.
package cache
