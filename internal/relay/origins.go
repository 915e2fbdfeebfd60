package relay

import (
	"errors"

	"github.com/weirflow/weir/internal/config"
)

func openOrigin(string, config.Stream, string, string, int64) (origin, error) {
	return origin{}, errors.ErrUnsupported
}

func openBuffer(dir string, cfg config.Stream) (buffer, error) { return openLocal(dir, cfg.Buffer) }
