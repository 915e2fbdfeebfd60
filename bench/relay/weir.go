package main

import (
	"context"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir/bench/internal/rig"
)

// weirAcked is the rate acknowledged while the sink is stalled.
func weirAcked(perRequest int, d time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		r, err := startFileRelay(ctx, dir, perRequest)
		if err != nil {
			return 0, err
		}
		defer r.Kill()
		if err := r.runFor(ctx, r.Addr, d); err != nil {
			return 0, err
		}
		rate := r.rate()
		return rate, r.drainAndAuditFile(ctx)
	}
}

// weirToFile is the rate from the first request until the last line is synced.
func weirToFile(d time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		r, err := startFileRelay(ctx, dir, batch)
		if err != nil {
			return 0, err
		}
		defer r.Kill()
		if err := r.releaseFile(); err != nil {
			return 0, err
		}
		if err := r.runFor(ctx, r.Addr, d); err != nil {
			return 0, err
		}
		if err := r.awaitDelivery(ctx); err != nil {
			return 0, err
		}
		rate := r.rate()
		return rate, r.auditFile()
	}
}

// weirToSQLite is the rate from the first request until the last row is committed.
func weirToSQLite(events int) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		r, err := startRelay(ctx, dir, batch)
		if err != nil {
			return 0, err
		}
		defer r.Kill()
		if err := r.deliver(ctx, events); err != nil {
			return 0, err
		}
		rate := r.rate()
		return rate, r.auditDatabase()
	}
}

func (r *relay) deliver(ctx context.Context, events int) error {
	if err := r.send(ctx, r.Addr, events); err != nil {
		return err
	}
	return r.awaitDelivery(ctx)
}

// weirStalledMemory is the peak over the relay's whole life: taking events while
// another program has the default database locked, and then catching up.
func weirStalledMemory(events int) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		r, err := startRelay(ctx, dir, batch)
		if err != nil {
			return 0, err
		}
		defer r.Kill()
		if err := r.deliver(ctx, 1); err != nil { // Creates the database.
			return 0, err
		}
		if err := r.sendWhileLocked(ctx, events); err != nil {
			return 0, err
		}
		if err := r.awaitDelivery(ctx); err != nil {
			return 0, err
		}
		peak, err := r.PeakMiB()
		if err != nil {
			return 0, err
		}
		return peak, r.auditDatabase()
	}
}

func (r *relay) sendWhileLocked(ctx context.Context, events int) error {
	db, err := sqlite3.OpenFlags(databasePath(r.Dir), sqlite3.OPEN_READWRITE)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := db.Exec(`PRAGMA busy_timeout = 10000; BEGIN IMMEDIATE`); err != nil {
		return err
	}
	delivered := r.events()
	if err := r.send(ctx, r.Addr, events); err != nil {
		return err
	}
	return r.HasDelivered(ctx, stream, delivered)
}

// weirRestart is the time from starting a killed relay until it is ready and has
// acknowledged a request from every sender. The page cache stays warm.
func weirRestart(backlog int) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		r, err := startFileRelay(ctx, dir, batch)
		if err != nil {
			return 0, err
		}
		err = r.send(ctx, r.Addr, backlog)
		r.Kill()
		if err != nil {
			return 0, err
		}
		start := time.Now()
		if err := r.Start(ctx); err != nil {
			return 0, err
		}
		defer r.Kill()
		if err := r.send(ctx, r.Addr, 1); err != nil {
			return 0, err
		}
		took := time.Since(start)
		return took.Seconds(), r.drainAndAuditFile(ctx)
	}
}
