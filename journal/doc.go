// Package journal is a durable log on a local disk: a [weir.Buffer] for one machine.
//
// It keeps these promises, through crashes of the process or the machine:
//
//   - An append is stored whole or not at all, and is acknowledged only after it
//     is synced. Concurrent appends share one sync.
//   - Readers see only what is synced, in order. If stored bytes are damaged, a
//     reader that needs them gets a [DamageError]; it skips them only once
//     [Repair] has given them up.
//   - Nothing is removed before every named reader has committed it, unless the
//     overflow policy says so, and then it is counted. A journal with no readers
//     keeps everything.
//   - A batch retried with the same producer and sequence is stored once.
//
// Memory does not grow with the backlog, and neither does the time to open.
// One process may use a directory at a time. The files are described in
// docs/journal.md.
package journal
