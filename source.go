package weir

import "context"

// A Source hands out messages when asked, and is told which are done. What is
// not committed is handed out again after a restart.
//
// One goroutine may call Fetch while another calls Commit.
type Source interface {
	// Fetch waits for a message, and returns it with as many of those ready
	// behind it as fit within limit. The first is returned whatever its size.
	//
	// A source that has come to its end returns [io.EOF], unwrapped, and one
	// that was closed returns [ErrClosed]. After any other error Fetch may be tried again.
	Fetch(ctx context.Context, limit Size) (Run, error)

	// Commit durably records progress. It ignores progress under a revoked lease.
	Commit(ctx context.Context, progress Progress) error
}

// A Run is consecutive messages of one partition. The slice is the caller's.
type Run struct {
	Lease    Lease
	Messages []Message
}

// A Lease is a source's hold on a partition. A partition that is taken back and
// given again has a new lease, so late work cannot pass for current work. The
// zero Lease suits a source with one partition that it never gives up.
type Lease struct {
	Partition int32
	// Revoked is closed when the partition is taken back. Its messages are then
	// someone else's: writes stop, and nothing more is committed.
	Revoked <-chan struct{}
	// Furthest is the highest position that the source has been moved back from, if
	// it keeps track: the messages before that are a replay.
	Furthest uint64
	// Lessor is nil unless the source shares its partitions with other processes.
	Lessor Lessor
}

// A Lessor is a source that shares its partitions with other processes, through a
// server. It names itself in every [Lease], so a wrapper of it has nothing to pass on.
//
// A delivery commits to it at most ten times a second, and for all its partitions at
// once: Commit is called concurrently. A crash can then repeat, besides the window,
// the work of the last fifth of a second.
type Lessor interface {
	// Share is called once, after the first Fetch. The source should keep any partition
	// from filling the window, unless that is zero. Writing reports whether the sink
	// is still at work on a partition, and must be called with no lock held.
	Share(window Size, writing func(partition int32) bool)
	// Release says that so much of what was fetched under a lease is done.
	Release(lease Lease, done Size)
	// Expire revokes the leases whose time has run out. It is called just before each
	// write, since in a process that was frozen the write may come before any timer.
	Expire()
}

// Held reports whether the lease has not been revoked.
func (l Lease) Held() bool {
	select {
	case <-l.Revoked:
		return false
	default:
		return true
	}
}

// Progress says how much of a partition is done.
type Progress struct {
	Lease Lease
	// Next is the offset to resume from: every message before it is done.
	Next uint64
	// Beyond marks later offsets that are done, or that held no message; see
	// [Progress.Done]. A source keeps as much of it as it has room for, from the
	// start, and leaves those out when it fetches again. The rest are repeated.
	Beyond []uint64
	// Duplicates has the offsets of the messages done since the last commit whose
	// outcome was [ErrDuplicate], for a source that keeps count.
	Duplicates []uint64
}

// Done reports whether an offset is done. Each word of Beyond is 64 offsets, the
// lowest in the lowest bit, and the first word is the one that Next falls in.
func (p Progress) Done(offset uint64) bool {
	if offset < p.Next {
		return true
	}
	word := offset/64 - p.Next/64
	return word < uint64(len(p.Beyond)) && p.Beyond[word]>>(offset%64)&1 == 1
}
