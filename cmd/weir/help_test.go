package main

import (
	"regexp"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestAWrongCommandLineExitsWith2(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "")
	WriteFile(t, p.dir, "ca.pem", NewCertificate().CertPEM)
	for line, want := range map[string][]string{
		"stauts":                         {`did you mean "status"?`, "See weir --help."},
		"--verbose":                      {"unknown flag --verbose"},
		"dead":                           {`"list"`, "See weir dead --help."},
		"dead list":                      {"<stream>", "See weir dead list --help."},
		"run --log xml":                  {"--log", "See weir run --help."},
		"send":                           {"--stream"},
		"send --stream ../status":        {"stream or sink name"},
		"send --stream s --state dir":    {"only for --follow", "See weir send --help."},
		"send --stream s --follow":       {"needs the names of files"},
		"status --to ftp://" + p.Address: {"must look like"},
		"status --key ca.pem":            {"--key needs --cert"},
		"status --ca ca.pem --to http://" + p.Address: {"must be https://"},
	} {
		got := p.weir(nil, strings.Fields(line)...)
		Contains(t, got.stderr, want...)
		Equal(t, line, got, outcome{code: 2, stderr: got.stderr})
	}
}

func TestTheExamplesInTheHelpParse(t *testing.T) {
	t.Parallel()
	exampleCall := regexp.MustCompile(`(?m)(?:^    |[|&] )weir ([^|>&\n]+)`)
	p, examples := newProcess(t, ""), 0
	for _, command := range append(newParser().Model.Leaves(true), newParser().Model.Node) {
		got := p.weir(nil, append(strings.Fields(command.Path()), "--help")...)
		Equal(t, command.FullPath(), got, outcome{stdout: got.stdout})
		Contains(t, got.stdout, "Usage: "+command.FullPath())
		for _, example := range exampleCall.FindAllStringSubmatch(got.stdout, -1) {
			if _, err := newParser().Parse(strings.Fields(example[1])); err != nil {
				t.Errorf("weir %s: %v", example[1], err)
			}
			examples++
		}
	}
	Equal(t, "there are examples", examples > 10, true)
}
