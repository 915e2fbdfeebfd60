package testenv

import (
	"context"
	"net"
	"sync"
	"testing"
)

// Background runs a program until stop is called or the test ends, and fails the
// test if it returns an error. Stop waits for it.
func Background(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// AwaitListener waits until an address takes connections.
func AwaitListener(t testing.TB, address string) {
	t.Helper()
	Eventually(t, address+" is listened on", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}
