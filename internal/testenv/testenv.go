// Package testenv gives tests real programs and servers to run against.
package testenv

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// Must returns value, or panics.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Missing skips the test for want of something, or fails it where every test
// must run: under CI or scripts/test.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" || os.Getenv("WEIR_TEST_ALL") != "" {
		t.Fatalf("needs %s, which scripts/test installs", what)
	}
	t.Skipf("needs %s, which scripts/test installs", what)
}

// Need returns the path of a program, looking on PATH and then at each pattern.
func Need(t testing.TB, program string, patterns ...string) string {
	t.Helper()
	path, err := find(program, patterns...)
	if err != nil {
		Missing(t, program)
	}
	return path
}

func find(program string, patterns ...string) (string, error) {
	path, err := exec.LookPath(program)
	if err == nil {
		return path, nil
	}
	for _, pattern := range patterns {
		if paths, _ := filepath.Glob(filepath.Join(pattern, program)); len(paths) > 0 {
			return paths[len(paths)-1], nil
		}
	}
	return "", err
}

// reserved keeps the connections of FreeAddress from being collected.
var reserved sync.Map

// FreeAddress returns a loopback address that nothing is listening on. A connection
// stays on its port, so a server can bind it but the kernel gives it to nobody else.
func FreeAddress() string {
	l := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	defer Must(net.Dial("tcp", l.Addr().String())).Close()
	reserved.Store(Must(l.Accept()), nil)
	return l.Addr().String()
}

// Eventually waits for something that happens in another process or on a real
// socket, where virtual time cannot reach.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// WriteFile writes a file in dir and returns its path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
