package main

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

// binary is built as users build it, without the race detector, so that its
// memory use is theirs.
var binary string

func TestMain(m *testing.M) {
	dir := Must(os.MkdirTemp("", "weir"))
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "weir")
	if out, err := exec.Command("go", "build", "-ldflags", "-s -w", "-o", binary, ".").CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, out)
	}
	os.Unsetenv("WEIR_TOKEN")
	os.Unsetenv("WEIR_URL")
	_ = flag.Set("test.parallel", "6") // They mostly wait. The command line, parsed later, overrides this.
	m.Run()
}

// A process is a relay that can be killed and started again in one place.
type process struct {
	Endpoint
	dir  string
	data string
	cmd  *exec.Cmd
}

func newProcess(t *testing.T, yaml string) *process {
	p := &process{Endpoint: Endpoint{T: t, Address: FreeAddress()}, dir: t.TempDir()}
	p.data = filepath.Join(p.dir, "weir-data")
	WriteFile(t, p.dir, "weir.yaml", yaml)
	t.Cleanup(p.kill)
	return p
}

func (p *process) start() *process {
	p.T.Helper()
	p.cmd = exec.Command(binary, "run", "--config", "weir.yaml", "--listen", p.Address, "--data", p.data)
	p.cmd.Dir, p.cmd.Stderr = p.dir, p.T.Output()
	Equal(p.T, "error", p.cmd.Start(), nil)
	Eventually(p.T, "the relay is ready", func() bool {
		answer, _ := p.Try(http.MethodGet, "/readyz", "")
		return answer.Code == http.StatusOK
	})
	return p
}

func (p *process) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		p.cmd = nil
	}
}

func (p *process) stop() {
	p.T.Helper()
	Equal(p.T, "error", errors.Join(p.cmd.Process.Signal(os.Interrupt), p.cmd.Wait()), nil)
	p.cmd = nil
}

func (p *process) database() SQLite { return OpenSQLite(p.T, filepath.Join(p.data, "events.db")) }

// delivered returns a stream's rows in the default database, once all are there.
func (p *process) delivered(stream string) []string {
	p.T.Helper()
	p.AwaitSink(stream, "default", Drained)
	return p.database().Column("SELECT body FROM events WHERE stream = '" + stream + "' ORDER BY rowid")
}

// An outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// weir runs a command against the relay.
func (p *process) weir(stdin io.Reader, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(p.T.Context(), binary, args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = p.dir, stdin, &stdout, &stderr
	cmd.Env = append(os.Environ(), "WEIR_URL="+p.Address)
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		p.T.Error(err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (p *process) send(stream, input string, args ...string) outcome {
	return p.weir(strings.NewReader(input), append([]string{"send", "--stream", stream}, args...)...)
}
