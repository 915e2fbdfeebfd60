package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/journal"
)

type verifyCommand struct {
	Data   string
	Repair bool
}

func newVerify() *cobra.Command {
	c := new(verifyCommand)
	cmd := &cobra.Command{
		Use: "verify", Short: "Check the journals of a stopped relay for damage, and repair them", Args: operands(), RunE: action(c.Run),
		Long: `Check the journals of a stopped relay. Without --repair it changes nothing, and the exit code is 1 if there is damage.
Repair as the user that the relay runs as, and only if you have no backup of the damaged files.`,
		Example: "  weir verify --data /var/lib/weir/weir-data",
	}
	cmd.Flags().StringVar(&c.Data, "data", "./weir-data", "the relay's data `DIR`")
	cmd.Flags().BoolVar(&c.Repair, "repair", false, "set the damaged bytes aside, and give up the events in them")
	return cmd
}

func (c *verifyCommand) Run(ctx context.Context) error {
	dirs, err := c.find()
	if err != nil {
		return err
	}
	lock, err := disk.OS.Lock(filepath.Join(c.Data, "lock"))
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("%s is %w: stop the relay first", c.Data, err)
	} else if err != nil {
		return err
	}
	defer lock.Close()

	var (
		failures     error
		damaged      int
		intact, lost uint64
	)
	for i, dir := range dirs {
		report, err := c.examine(ctx, dir, fmt.Sprintf("journal %d of %d", i+1, len(dirs)))
		if err != nil {
			failures = errors.Join(failures, err)
			if ctx.Err() != nil {
				return failures
			}
			continue
		}
		c.print(dir, report)
		intact, lost = intact+report.Intact, lost+report.Lost
		if len(report.Damage) > 0 {
			damaged++
		}
	}

	verdict := "damaged"
	if c.Repair {
		verdict = "repaired"
	}
	fmt.Printf("journals: %d, %s: %d; events intact: %s, lost: %s\n", len(dirs), verdict, damaged, comma(intact), comma(lost))
	if damaged > 0 && !c.Repair {
		failures = errors.Join(failures, errors.New("there is damage: restore the files, or give up what is lost with --repair"))
	}
	return failures
}

// find refuses a directory before anything is created in it.
func (c *verifyCommand) find() ([]string, error) {
	info, err := os.Stat(c.Data)
	if err != nil {
		return nil, err
	}
	if c.Repair && !ownedByUs(info) {
		return nil, fmt.Errorf("%s is another user's, who could not read the files that a repair writes: run this as that user", c.Data)
	}
	dirs, err := journal.Find(c.Data)
	if _, missing := os.Stat(filepath.Join(c.Data, "spool")); err == nil && len(dirs) == 0 && errors.Is(missing, fs.ErrNotExist) {
		err = fmt.Errorf("%s is not a relay's data directory: there is no journal below it", c.Data)
	}
	return dirs, err
}

func (c *verifyCommand) examine(ctx context.Context, dir, label string) (journal.Report, error) {
	examine := journal.Verify
	if c.Repair {
		examine = journal.Repair
	}
	var bar *progressbar.ProgressBar // made once the total is known
	report, err := examine(ctx, dir, func(done, total int64) {
		if bar == nil {
			bar = newProgressBar(max(total, 1))
			bar.Describe(label)
		}
		_ = bar.Set64(done)
	})
	if bar != nil {
		_ = bar.Clear()
	}
	return report, err
}
