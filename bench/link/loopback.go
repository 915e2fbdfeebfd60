package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/weirflow/weir/bench/internal/measure"
)

const loopback = "127.0.0.1"

func loopbackCases(quick bool) []measure.Case {
	messages := 10_000_000
	if quick {
		messages /= 10
	}
	netty := func(allocator string) measure.Peer {
		return measure.Peer{
			Name:  nettyName + " FlushConsolidationHandler, " + allocator + " allocator",
			Trial: smallWrites(nettySender("small", strconv.Itoa(messages), allocator), messages),
		}
	}
	return []measure.Case{
		{
			Name: "link/small-writes", Unit: "M/s", Target: 2,
			Weir:  smallWrites(goSender(senderSpec{Work: "small", Messages: messages}), messages),
			Peers: []measure.Peer{netty("adaptive"), netty("pooled")},
		},
		{Name: "link/idle", Unit: "KiB", LowerIsBetter: true, Target: 1, Weir: idleMemory, Peers: []measure.Peer{measure.Bound("10 KiB", 10)}},
	}
}

// smallWrites returns a trial that starts and warms its sender on first use. The
// sender sits idle between trials, and exits when this process does.
func smallWrites(launch launcher, messages int) measure.Trial {
	var sender *senderProcess
	return func(ctx context.Context) (_ float64, err error) {
		if sender == nil {
			if sender, err = launch.start(ctx, loopback); err != nil {
				return 0, err
			}
			for range 3 {
				if _, err := receiveSmall(sender.address, messages); err != nil {
					return 0, err
				}
			}
		}
		return receiveSmall(sender.address, messages)
	}
}

func receiveSmall(address string, messages int) (millionsPerSecond float64, err error) {
	start := time.Now()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(start.Add(time.Minute)); err != nil {
		return 0, err
	}
	frames := newFrameReader(conn)
	for range messages {
		if _, _, err := frames.next(); err != nil {
			return 0, err
		}
	}
	return float64(messages) / 1e6 / time.Since(start).Seconds(), nil
}

// idleMemory is the growth of a server's resident memory for each connection that it
// has admitted, has sent a message to, and has a goroutine reading.
func idleMemory(ctx context.Context) (float64, error) {
	const connections = 5000
	sender, err := goSender(senderSpec{Work: "idle"}).start(ctx, loopback)
	if err != nil {
		return 0, err
	}
	defer sender.stop()
	before, err := sender.residentKiB()
	if err != nil {
		return 0, err
	}
	for range connections {
		conn, err := net.Dial("tcp", sender.address)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		if n, err := conn.Read(make([]byte, smallFrame)); n != smallFrame {
			return 0, fmt.Errorf("read %d bytes of the greeting: %w", n, err)
		}
	}
	time.Sleep(500 * time.Millisecond)
	after, err := sender.residentKiB()
	return (after - before) / connections, err
}

func (p *senderProcess) residentKiB() (float64, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	return float64(resident*os.Getpagesize()) / 1024, err
}
