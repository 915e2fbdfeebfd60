// Package behind is write-behind: a [Store] stands in front of your database,
// answers a write once it is in a journal on local disk, and flushes it later.
// [OpenCache] puts a cache in front of that.
//
// # What holds
//
//   - A write that has returned survives a crash of the process or the machine.
//     It reaches the database, or a newer write of its key does, or it is kept as
//     a [Rejection].
//   - A flush has the newest write of each key, and a key is in one flush at a
//     time. Order between keys is not kept. A crash can repeat a flush.
//   - A load sees every write that has returned, flushed or not, and never goes
//     back to an older one unless the newer is rejected.
//   - What is unflushed is within [Config.MaxBytes]. Beyond it, writers wait.
//
// All this is of one store: give each key one instance that writes it.
package behind
