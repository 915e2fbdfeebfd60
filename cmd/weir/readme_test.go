package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

// TestTheREADMEQuickStart runs the lines that follow its "go run".
func TestTheREADMEQuickStart(t *testing.T) {
	t.Parallel()
	Need(t, "curl")
	Need(t, "sqlite3")
	readme := string(Must(os.ReadFile(filepath.Join("..", "..", "README.md"))))
	Contains(t, readme, "\ngo run ./cmd/weir run")
	p := newProcess(t, "").start()
	run := func(program string) string {
		line := regexp.MustCompile(`(?m)^` + program + ` .*`).FindString(readme)
		cmd := exec.Command("sh", "-c", strings.ReplaceAll(line, "localhost:7470", p.Address))
		cmd.Dir = p.dir
		return string(Must(cmd.Output()))
	}
	Contains(t, run("curl"), `"accepted":1`)
	p.delivered("logs")
	Contains(t, run("sqlite3"), "hello")
}
