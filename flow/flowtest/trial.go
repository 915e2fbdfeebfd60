package flowtest

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/weirflow/weir/internal/await"
)

// A trial is one check of one rule.
type trial struct {
	subject
	// quiet is how long to watch for what must not happen, and patience how
	// long to wait for what must.
	quiet, patience time.Duration
	changed         await.Nudge
	cleanups        []func()

	mu  sync.Mutex // Also covers the trial's probes and puppets.
	err error
}

func newTrial(s subject) *trial {
	quiet := cmp.Or(s.realTime, time.Minute)
	return &trial{subject: s, quiet: quiet, patience: 100 * quiet, changed: await.NewNudge()}
}

// run returns the first violation seen during check or the cleaning up after it.
func (t *trial) run(check func(*trial)) error {
	var wg sync.WaitGroup
	wg.Go(func() { t.mustNotPanic(func() { check(t) }) })
	wg.Wait()
	for _, cleanup := range t.cleanups {
		t.mustNotPanic(cleanup)
	}
	t.settle()
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

func (t *trial) mustNotPanic(fn func()) {
	if value := recovered(fn); value != nil {
		t.update(func() { t.violation("a call panicked: %v", value) })
	}
}

func recovered(fn func()) (value any) {
	defer func() { value = recover() }()
	fn()
	return nil
}

// update runs fn under the lock, and has await look again.
func (t *trial) update(fn func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fn()
	t.changed.Send()
}

// violation records the first thing that went wrong. The lock must be held.
func (t *trial) violation(format string, args ...any) {
	if t.err == nil {
		t.err = fmt.Errorf(format, args...)
	}
}

// require ends the check unless ok, which runs under the lock, is true.
func (t *trial) require(problem string, ok func() bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !ok() {
		t.violation("%s", problem)
	}
	if t.err != nil {
		runtime.Goexit()
	}
}

// await ends the check unless ok, which runs under the lock, comes true in time.
func (t *trial) await(what string, ok func() bool) {
	deadline := time.After(t.patience)
	for met, late := false, false; ; {
		t.require("gave up waiting for "+what, func() bool {
			met = ok()
			return met || !late
		})
		if met {
			return
		}
		select {
		case <-t.changed:
		case <-deadline:
			late = true
		}
	}
}

// settle gives whatever is going to happen the time to.
func (t *trial) settle() { time.Sleep(t.quiet) }

// promptly ends the check unless fn returns in time, and without a panic.
func (t *trial) promptly(what string, fn func()) {
	var returned bool
	go func() {
		t.mustNotPanic(fn)
		t.update(func() { returned = true })
	}()
	t.await(what+" to return", func() bool { return returned })
}

// mustPanic ends the check unless fn panics.
func (t *trial) mustPanic(what string, fn func()) {
	value := recovered(fn)
	t.require(what+" did not panic", func() bool { return value != nil })
}
