//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestTLSAndAReloadBySignal(t *testing.T) {
	t.Parallel()
	wireAddress := FreeAddress()
	coreConfig := fmt.Sprintf(`
tls: {cert: server.pem, key: server.key, ca: client.pem}
wire: {listen: "%s"}
streams:
  s:
    sinks:
      first: {type: file, path: first}
`, wireAddress)
	core := newProcess(t, coreConfig)
	old, renewed, client := NewCertificate(), NewCertificate(), NewCertificate()
	install := func(name string, c Certificate) {
		WriteFile(t, core.dir, name+".pem", c.CertPEM)
		WriteFile(t, core.dir, name+".key", c.KeyPEM)
	}
	install("server", old)
	install("old", old)
	install("renewed", renewed)
	install("client", client)
	WriteFile(t, core.dir, "both.pem", string(client.PEM()))

	// The usual start waits for an answer in plain HTTP.
	core.cmd = exec.Command(binary, "run", "--config", "weir.yaml", "--listen", core.Address)
	core.cmd.Dir, core.cmd.Stderr = core.dir, t.Output()
	Equal(t, "error", core.cmd.Start(), nil)
	status := func(flags string) outcome { return core.weir(nil, strings.Fields("status "+flags)...) }
	Eventually(t, "the relay answers", func() bool { return status("--ca old.pem --cert both.pem").code == 0 })

	refused := func(flags, cause string) {
		t.Helper()
		got := status(flags)
		Contains(t, got.stderr, cause)
		Equal(t, "exit code with "+flags, got.code, 1)
	}
	refused("", "must be https://")
	refused("--cert both.pem", "with --ca")
	refused("--ca old.pem", "cannot reach the relay")
	refused("--ca old.pem --cert renewed.pem --key renewed.key", "cannot reach the relay")
	refused("--ca old.key", "old.key holds no PEM certificate")
	refused("--ca old.pem --cert client.pem --key old.key", "private key does not match")

	edgeTrusting := func(authority string) *process {
		return newProcess(t, fmt.Sprintf(`
streams:
  s:
    sinks:
      core: {type: weir, url: "weirs://%s", tls: {ca: "%s", cert: "%s"}}`,
			wireAddress, filepath.Join(core.dir, authority), filepath.Join(core.dir, "both.pem"))).start()
	}
	await := func(file, want string) {
		t.Helper()
		Eventually(t, file+" has "+want, func() bool {
			got, _ := os.ReadFile(filepath.Join(core.dir, file))
			return strings.ReplaceAll(string(got), "\n", "") == want
		})
	}
	Equal(t, "send", core.send("s", `{"n":1}`, "--ca", "old.pem", "--cert", "client.pem", "--key", "client.key").code, 0)
	edge, earlyEdge := edgeTrusting("old.pem"), edgeTrusting("renewed.pem")
	edge.Post("s", `{"n":2}`)
	await("first", `{"n":1}{"n":2}`)
	earlyEdge.Post("s", `{"n":3}`)
	Contains(t, earlyEdge.AwaitSink("s", "core", InState("down")).LastError, "certificate")

	install("server", renewed)
	WriteFile(t, core.dir, "weir.yaml", coreConfig+"      second: {type: file, path: second}")
	Equal(t, "error", core.cmd.Process.Signal(syscall.SIGHUP), nil)

	await("first", `{"n":1}{"n":2}{"n":3}`)
	await("second", `{"n":1}{"n":2}{"n":3}`)
	Contains(t, status("--ca renewed.pem --cert both.pem").stdout, "second")
	refused("--ca old.pem --cert both.pem", "with --ca")
	core.stop()
}
