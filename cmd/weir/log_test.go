package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestFailedHandshakesDoNotFloodTheLog(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "tls: {cert: both.pem, key: both.pem}")
	WriteFile(t, p.dir, "both.pem", string(NewCertificate().PEM()))
	log := Must(os.Create(filepath.Join(p.dir, "log")))
	defer log.Close()
	p.cmd = exec.Command(binary, "run", "--config", "weir.yaml", "--listen", p.Address)
	p.cmd.Dir, p.cmd.Stderr = p.dir, log
	Equal(t, "error", p.cmd.Start(), nil)
	logged := func() string { return string(Must(os.ReadFile(log.Name()))) }
	Eventually(t, "the relay listens", func() bool { return strings.Contains(logged(), "listening") })

	for range 200 {
		c := Must(net.Dial("tcp", p.Address))
		Must(fmt.Fprintln(c, "not TLS"))
		_, _ = io.ReadAll(c) // It may be reset.
		c.Close()
	}
	p.stop()
	if n := strings.Count(logged(), "TLS handshake error"); n < 5 || n > 10 {
		t.Errorf("%d lines are of handshakes:\n%s", n, logged())
	}
	Contains(t, logged(), "omitted=")
}
