package inbox_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/inbox"
	. "github.com/weirflow/weir/internal/testenv"
)

func sqliteInbox(t *testing.T, cfg inbox.Config[sqlTx]) sink {
	db := openSQLite(filepath.Join(t.TempDir(), "test.db"))
	t.Cleanup(func() { db.Close() })
	cfg.Consumer = "c"
	return Must(inbox.New(inbox.SQL(db, inbox.SQLite), cfg))
}

func TestRejectionAtTheDeadlineSparesNeighbours(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	in := sqliteInbox(t, inbox.Config[sqlTx]{Handle: func(_ context.Context, _ sqlTx, m weir.Message) error {
		if string(m.Body) == "good" {
			return nil
		}
		cancel()
		return weir.Reject(errors.New("refused"))
	}})
	msgs := Messages(0, "good", "good", "bad", "good")
	msgs[0].ID = weir.ID{}
	Equal(t, "results", Results(in.Write(ctx, msgs)), "[rejected outage outage outage]")
}

func TestHookCannotRejectWhatHadItsEffect(t *testing.T) {
	in := sqliteInbox(t, inbox.Config[sqlTx]{
		Handle:      func(context.Context, sqlTx, weir.Message) error { return nil },
		AfterCommit: func(context.Context, []weir.Message) error { return weir.Reject(errors.New("refused")) },
	})
	Write(t, in, Messages(0, "a", "b"), "[outage outage]")
}

func TestSlowHandlersCommitBeforeTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := sqliteInbox(t, inbox.Config[sqlTx]{Handle: func(context.Context, sqlTx, weir.Message) error {
			time.Sleep(time.Second)
			return nil
		}})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		done := strings.Count(Results(in.Write(ctx, Messages(0, slices.Repeat([]string{"a"}, 100)...))), "ok")
		Equal(t, "half of the time had an effect", done >= 15, true)
		Equal(t, "handled", in.Stats().Handled, uint64(done))
	})
}
