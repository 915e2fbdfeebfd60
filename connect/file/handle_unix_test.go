//go:build unix

package file

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var rotations = map[string]func(path string) error{
	"rename":       func(path string) error { return os.Rename(path, path+".1") },
	"delete":       os.Remove,
	"copytruncate": func(path string) error { return os.Truncate(path, 0) },
}

func TestRotationBetweenWrites(t *testing.T) {
	for name, rotate := range rotations {
		t.Run(name, func(t *testing.T) {
			sink := tempSink(t)
			must(t, sink.Write(t.Context(), messages("old")))
			must(t, rotate(sink.path))
			must(t, sink.Write(t.Context(), messages("new")))
			wantContents(t, sink.path, "new\n")
			info, err := os.Stat(sink.path)
			must(t, err)
			if info.Mode() != 0o600 {
				t.Errorf("mode is %v", info.Mode())
			}
		})
	}
}

func TestRotationDuringAWrite(t *testing.T) {
	for name, rotate := range rotations {
		t.Run(name, func(t *testing.T) {
			sink := tempSink(t)
			rotated := false
			inject(sink, func(op string) error {
				if op == "sync" && !rotated {
					rotated = true
					must(t, rotate(sink.path))
				}
				return nil
			})
			must(t, sink.Write(t.Context(), messages("a")))
			if name == "rename" {
				wantContents(t, sink.path+".1", "a\n")
			} else {
				wantContents(t, sink.path, "a\n")
			}
		})
	}
}

func TestCutBackNeverExtendsATruncatedFile(t *testing.T) {
	sink := tempSink(t)
	must(t, sink.Write(t.Context(), messages("old")))
	inject(sink, func(op string) error {
		if op != "sync" {
			return nil
		}
		must(t, os.Truncate(sink.path, 0))
		return errDisk
	})
	if sink.Write(t.Context(), messages("a")) == nil {
		t.Fatal("the failed sync was not reported")
	}
	wantContents(t, sink.path, "")
}

func TestNotARegularFile(t *testing.T) {
	fifo := tempSink(t)
	must(t, unix.Mkfifo(fifo.path, 0o600))
	for cause, sink := range map[string]*Sink{"not a regular file": fifo, "is a directory": newSink(t, t.TempDir())} {
		if err := sink.Write(t.Context(), messages("a")); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
