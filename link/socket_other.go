//go:build !linux

package link

import "net"

func socketOf(*net.TCPConn) socket { return nil }
