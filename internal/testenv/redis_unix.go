//go:build unix

package testenv

import "syscall"

// Freeze stops the server where it is: connections stay open, and get no answers.
func (s *RedisServer) Freeze() error { return s.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen server go on.
func (s *RedisServer) Thaw() error { return s.Signal(syscall.SIGCONT) }
