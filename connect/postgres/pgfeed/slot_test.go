package pgfeed

import (
	"fmt"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

func lostSlots(t *testing.T, f *fixture) {
	users := f.started()
	drop := "SELECT pg_drop_replication_slot('" + f.object + "')"
	for reason, lose := range map[string]func(){
		"dropped":    func() { f.exec(drop) },
		"made again": func() { f.exec(drop, "SELECT pg_create_logical_replication_slot('"+f.object+"', 'pgoutput')") },
		"moved":      func() { f.exec("SELECT pg_replication_slot_advance('" + f.object + "', pg_current_wal_flush_lsn())") },
		"invalidated": func() {
			f.set("max_slot_wal_keep_size", "0")
			Eventually(t, "the slot is lost", func() bool {
				f.exec("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()", "CHECKPOINT")
				return f.Rows(t, "SELECT "+f.slot("wal_status"))[0] == "lost"
			})
			f.set("max_slot_wal_keep_size", "-1")
		},
	} {
		f.stop(users)
		f.exec("INSERT INTO users VALUES (0, 'missed')", "DELETE FROM users")
		lose()
		users = f.follow()
		users.Expect("reset users")
		Contains(t, users.Reason, reason)
		f.exec("INSERT INTO users VALUES (1, 'a')")
		users.Expect("insert users 1,a")
	}
}

func slotIsTaken(t *testing.T, f *fixture) {
	users := f.started()
	users.ExpectOnly()
	f.cfg.Dir = t.TempDir()
	f.follow().Refuses("is in use by server process", "its own name")
	elsewhere := newFixture(t, f.server)
	elsewhere.cfg.Name = f.cfg.Name
	f.stop(users)
	elsewhere.follow().Refuses("belongs to another database")
}

func idleSlot(t *testing.T, f *fixture) {
	f.started()
	newFixture(t, f.server).exec("INSERT INTO users SELECT generate_series(1, 1000)")
	end := f.Rows(t, "SELECT pg_current_wal_flush_lsn()::text")[0]
	Eventually(t, "the slot lets go of the log", func() bool {
		f.exec("CHECKPOINT") // Where it may restart is noted then, or else every 15 s.
		return f.Rows(t, "SELECT "+f.slot("restart_lsn >= '"+end+"'"))[0] == "true"
	})
}

// stalledConsumer fills every buffer and fetches nothing. The server must go on hearing
// from the feed, and if the connection is lost all the same, nothing else is.
func stalledConsumer(_ *testing.T, f *fixture) {
	const rows = 3000
	users := f.started()
	f.exec(fmt.Sprintf("INSERT INTO users SELECT i, repeat('x', 10000) FROM generate_series(1, %d) i", rows))
	sender := " FROM pg_stat_activity JOIN pg_stat_replication USING (pid) WHERE pid = " + f.slot("active_pid")
	f.await("wait_event = 'WalSenderWriteData'" + sender)
	f.await(fmt.Sprintf("reply_time > to_timestamp(%d) AND wait_event = 'WalSenderWriteData'", time.Now().Unix()+2) + sender)
	f.exec("SELECT pg_terminate_backend(pid)" + sender)
	users.ExpectIDs(1, rows)
}
