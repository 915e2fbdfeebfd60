package main

import (
	"context"
	"net/http"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestLinesOutlastAnOutageAndARestart(t *testing.T) {
	db, dir := Postgres(t), t.TempDir()
	collector := Endpoint{T: t, Address: FreeAddress()}
	start := func() (stop func()) {
		stop = Background(t, func(ctx context.Context) error { return run(ctx, collector.Address, dir, db.URL) })
		AwaitListener(t, collector.Address)
		return stop
	}

	db.Kill()
	stop := start()
	collector.Do(http.StatusOK, http.MethodPost, "/logs", "starting\r\nsaid \"hello\"\n", "Connection", "close")
	stop()
	start()
	collector.Do(http.StatusOK, http.MethodPost, "/logs", "done")
	Equal(t, "error", db.Start(), nil)

	Eventually(t, "the lines are in the table", func() bool {
		var rows int
		return db.DB.QueryRow("SELECT count(*) FROM logs").Scan(&rows) == nil && rows >= 3
	})
	Equal(t, "lines", db.Rows(t, "SELECT body->>'message' FROM logs ORDER BY id"), []string{"starting", `said "hello"`, "done"})
}
