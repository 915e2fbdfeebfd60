package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const senderIP = "10.0.1.1"

// A namespace has no name, so the kernel removes it once nothing uses it, however
// this process ends.
type namespace struct{ *os.File }

// onOwnThread runs f on a thread that ends with it, so f may move it to a namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

// The main thread cannot end, so it is kept from onOwnThread.
func init() { runtime.LockOSThread() }

func (n *namespace) create() error {
	return onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace, which takes root: %w", err)
		}
		n.File, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
}

// enter runs f, whose sockets and child processes belong to the namespace.
func (n namespace) enter(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(n.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

func (n namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.Fd()) }

func (n namespace) run(commands ...string) error {
	return n.enter(func() error {
		for _, command := range commands {
			words := strings.Fields(command)
			if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", command, err, out)
			}
		}
		return nil
	})
}

// A network is a sender and a receiver with a router between them. The router holds
// the bottleneck, so the sender's kernel cannot see the queue.
type network struct {
	sender, router, receiver namespace
	taps                     [2]*os.File
}

func (n *network) build(congestion string, oneWay time.Duration) error {
	if err := errors.Join(n.sender.create(), n.router.create(), n.receiver.create()); err != nil {
		return err
	}
	var err error
	if oneWay == 0 {
		err = n.router.run("ip link add out type veth peer name eth0 netns " + n.receiver.path())
	} else {
		err = n.layDelayLine(oneWay)
	}
	return errors.Join(err,
		n.router.enter(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }),
		n.router.run("ip link add in type veth peer name eth0 netns "+n.sender.path(),
			"ip addr add 10.0.1.2/24 dev in", "ip link set in up", "ip addr add 10.0.2.2/24 dev out", "ip link set out up"),
		n.sender.run("ip addr add "+senderIP+"/24 dev eth0", "ip link set eth0 up", "ip link set lo up",
			"ip route add default via 10.0.1.2 congctl "+congestion),
		n.receiver.run("ip addr add 10.0.2.1/24 dev eth0", "ip link set eth0 up", "ip route add default via 10.0.2.2"),
		n.setRate(linkRate))
}

func (n *network) setRate(bytesPerSecond float64) error {
	return n.router.run(fmt.Sprintf("tc qdisc replace dev out root tbf rate %.0fbit burst 16kb latency 30ms", 8*bytesPerSecond))
}

func (n *network) close() {
	for _, f := range []*os.File{n.sender.File, n.router.File, n.receiver.File, n.taps[0], n.taps[1]} {
		f.Close()
	}
}

// layDelayLine joins the router to the receiver through this process, since not every
// kernel has netem.
func (n *network) layDelayLine(oneWay time.Duration) error {
	err := errors.Join(
		n.router.enter(func() (err error) { n.taps[0], err = openTap("out"); return err }),
		n.receiver.enter(func() (err error) { n.taps[1], err = openTap("eth0"); return err }))
	if err == nil {
		go forward(n.taps[0], n.taps[1], oneWay)
		go forward(n.taps[1], n.taps[0], oneWay)
	}
	return err
}

func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("/dev/net/tun: %w", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("making a TAP device: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func forward(from, to *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	line := make(chan packet, 4096)
	defer close(line)
	go func() {
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // A device that is down drops packets.
		}
	}()
	for {
		data := make([]byte, 1536)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		line <- packet{data[:n], time.Now().Add(delay)}
	}
}
