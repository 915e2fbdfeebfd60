package behind

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/weirflow/weir/journal"
)

// The journals in [Config.Dir].
const (
	writesDir     = "writes"
	rejectionsDir = "rejected"
)

// Repair lets a store open again after its disk has damaged it, by giving up the
// writes and rejections in the damaged bytes, as [journal.Repair] does. The store
// must be closed.
//
// It is as if those writes had never been made: an older write of the same key that
// is still in the journal is flushed, even if the lost one had reached the database.
func Repair(ctx context.Context, dir string) (writes, rejections journal.Report, err error) {
	if writes, err = journal.Repair(ctx, filepath.Join(dir, writesDir), nil); err == nil {
		rejections, err = journal.Repair(ctx, filepath.Join(dir, rejectionsDir), nil)
	}
	if err != nil {
		err = fmt.Errorf("behind: %w", err)
	}
	return writes, rejections, err
}

// explain adds the way out to an error that comes of damage.
func explain(err error) error {
	if _, damaged := errors.AsType[*journal.DamageError](err); damaged {
		return fmt.Errorf("behind: %w; restore the file, or give up what is lost with behind.Repair", err)
	}
	return fmt.Errorf("behind: %w", err)
}
