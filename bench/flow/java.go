package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/weirflow/weir/bench/internal/measure"
)

// javaPeers returns each way of doing the work in Java. The best sets the ratio.
func (w fanout) javaPeers(itemBytes int) []measure.Peer {
	peers := []measure.Peer{
		{Name: "JDK SubmissionPublisher, a thread a core", Trial: w.java("jdk-cores", itemBytes)},
		{Name: "JDK SubmissionPublisher, a thread a subscriber", Trial: w.java("jdk-subscribers", itemBytes)},
		{Name: "Reactor 3.9.0 multicast sink", Trial: w.java("reactor-multicast", itemBytes)},
		{Name: "Reactor 3.9.0 publish()", Trial: w.java("reactor-publish", itemBytes)},
	}
	if w.subscribers == 1 {
		peers = append(peers, measure.Peer{Name: "Reactor 3.9.0 unicast sink", Trial: w.java("reactor-unicast", itemBytes)})
	}
	return peers
}

// java returns a trial that starts and warms a JVM on first use. It sits idle
// between trials, and exits when this process does.
func (w fanout) java(peer string, itemBytes int) measure.Trial {
	var vm *jvm
	return func(ctx context.Context) (_ float64, err error) {
		if vm == nil {
			if vm, err = startJVM(ctx, peer, strconv.Itoa(w.subscribers), strconv.FormatInt(w.request, 10), strconv.Itoa(itemBytes)); err != nil {
				return 0, err
			}
			// Many short runs, so that the JIT compiles whole methods and has seen a stream end.
			for range 30 {
				if _, err := vm.run(w.items / 10); err != nil {
					return 0, err
				}
			}
		}
		return vm.run(w.items)
	}
}

type jvm struct {
	in  io.Writer
	out io.Reader
}

func startJVM(ctx context.Context, args ...string) (*jvm, error) {
	dir := filepath.Join(os.Getenv("WEIR_TOOLS"), "flow")
	// The throughput collector has the cheapest write barrier, which every queue slot pays.
	flags := []string{"-XX:+UseParallelGC", "-Xms256m", "-Xmx256m", "-cp", dir + ":" + dir + "/*", "Peers"}
	cmd := exec.CommandContext(ctx, "java", append(flags, args...)...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &jvm{in, out}, cmd.Start()
}

func (vm *jvm) run(items int64) (nanoseconds float64, err error) {
	if _, err := fmt.Fprintln(vm.in, items); err != nil {
		return 0, err
	}
	_, err = fmt.Fscanln(vm.out, &nanoseconds)
	return nanoseconds, err
}
