package main

import (
	"io/fs"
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

func unindented(text string) string {
	return regexp.MustCompile(`(?m)^[ \t]+`).ReplaceAllString(text, "")
}

// In the docs, Go is taken from examples, YAML but for Prometheus's is a valid config, and links lead somewhere.
func TestTheDocsHold(t *testing.T) {
	root := filepath.Join("..", "..")
	var examples strings.Builder
	Equal(t, "error", filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(entry.Name(), "example") && strings.HasSuffix(path, "_test.go") {
			examples.WriteString(unindented(string(Must(os.ReadFile(path)))))
		}
		return err
	}), nil)
	for name, value := range map[string]string{
		"WEIR_TOKEN": "t", "WEBHOOK_SECRET": "s", "PG_URL": "postgres://db.example/shop", "MYSQL_URL": "mysql://db.example/shop",
		"API_URL": "https://api.example", "AMQP_URL": "amqp://mq.example", "REDIS_URL": "redis://cache.example",
	} {
		t.Setenv(name, value)
	}

	for _, page := range append(Must(filepath.Glob(filepath.Join(root, "docs", "*.md"))), filepath.Join(root, "README.md")) {
		text := string(Must(os.ReadFile(page)))
		for _, block := range regexp.MustCompile("(?s)```(go|yaml)\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if block[1] == "go" && !strings.Contains(examples.String(), unindented(block[2])) {
				t.Errorf("%s: no example has\n%s", page, block[2])
			}
			if block[1] == "yaml" && !strings.HasPrefix(block[2], "# prometheus.yml\n") {
				if out, err := exec.Command(binary, "check", WriteFile(t, t.TempDir(), "weir.yaml", block[2])).CombinedOutput(); err != nil {
					t.Errorf("%s: %s", page, out)
				}
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+\.md|LICENSE)[#)]`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
