package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// senderVariable makes this program a sender, and holds its senderSpec.
const senderVariable = "WEIR_BENCH_SENDER"

// A launcher returns the command of a sender, which prints its port and serves until
// its input ends.
type launcher func(ctx context.Context, ip string) *exec.Cmd

func goSender(spec senderSpec) launcher {
	return func(ctx context.Context, ip string) *exec.Cmd {
		spec := spec
		spec.IP = ip
		encoded, _ := json.Marshal(spec)
		cmd := exec.CommandContext(ctx, "/proc/self/exe")
		cmd.Env = append(os.Environ(), senderVariable+"="+string(encoded))
		return cmd
	}
}

const nettyName = "Netty 4.2.21"

func nettySender(work string, args ...string) launcher {
	return func(ctx context.Context, ip string) *exec.Cmd {
		dir := filepath.Join(os.Getenv("WEIR_TOOLS"), "link")
		flags := []string{
			"-XX:+UseParallelGC", "-Xms256m", "-Xmx256m", "-Dio.netty.leakDetection.level=disabled",
			"-Dio.netty.buffer.checkAccessible=false", "-Dio.netty.buffer.checkBounds=false",
			"-cp", dir + ":" + dir + "/*", "Netty", work, ip,
		}
		return exec.CommandContext(ctx, "java", append(flags, args...)...)
	}
}

type senderProcess struct {
	cmd     *exec.Cmd
	address string
}

func (launch launcher) start(ctx context.Context, ip string) (*senderProcess, error) {
	cmd := launch(ctx, ip)
	cmd.Stderr = os.Stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &senderProcess{cmd: cmd}
	var port string
	if _, err := fmt.Fscanln(out, &port); err != nil {
		p.stop()
		return nil, fmt.Errorf("the sender did not start: %w", err)
	}
	p.address = net.JoinHostPort(ip, port)
	return p, nil
}

func (p *senderProcess) stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
