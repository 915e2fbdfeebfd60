package rig

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/weirflow/weir/bench/internal/measure"
)

// A Trial is a [measure.Trial] with a directory to itself.
type Trial func(ctx context.Context, dir string) (float64, error)

// InTempDir gives each run of a trial a new directory, and a time limit.
func InTempDir(t Trial) measure.Trial {
	return func(ctx context.Context) (float64, error) {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		dir, err := os.MkdirTemp("", "weir-bench-")
		if err != nil {
			return 0, err
		}
		figure, err := t(ctx, dir)
		err = errors.Join(err, os.RemoveAll(dir))
		syscall.Sync() // The next trial's first fsync would pay for this one's files.
		return figure, err
	}
}

// Tool returns the path of something that the install script built.
func Tool(name string) string { return filepath.Join(os.Getenv("WEIR_TOOLS"), name) }
