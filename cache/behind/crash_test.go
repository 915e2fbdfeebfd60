package behind_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	. "github.com/weirflow/weir/internal/testenv"
)

const (
	players = 32
	// The table keeps a note of any score that goes down.
	createScores = `
		CREATE TABLE scores (id bigint PRIMARY KEY, score bigint CHECK (score > 0));
		CREATE TABLE setbacks (id bigint);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO setbacks VALUES (NEW.id); RETURN NULL; END';
		CREATE TRIGGER note AFTER UPDATE ON scores FOR EACH ROW WHEN (NEW.score < OLD.score) EXECUTE FUNCTION note()`
)

func openScores(url, dir string) *behind.Cache[int64, int64] {
	db := scores{Must(pgxpool.New(context.Background(), url))}
	return Must(behind.OpenCache(
		behind.Config[int64, int64]{Dir: dir, Load: db.load, Write: db.write, Codec: cache.JSON[int64]{}, MaxBytes: 256 << 10},
		cache.Config[int64, int64]{}))
}

func TestMain(m *testing.M) {
	if url := os.Getenv("WEIR_TEST_SCORES"); url != "" {
		play(openScores(url, os.Args[1]))
	}
	m.Run()
}

// play counts each score up from where it finds it, and prints every one that it
// has read or written. It ends by being killed, or when nobody is reading.
func play(c *behind.Cache[int64, int64]) {
	for id := range int64(players) {
		go func() {
			for score := Must(c.GetMany(context.Background(), []int64{id}))[id]; ; {
				Must(fmt.Println(id, score))
				score++
				// No later write can make up for the loss of one to the trail.
				trail := -(score*players + id)
				Must(0, c.Apply(context.Background(), []cache.Write[int64, int64]{{Key: id, Value: score}, {Key: trail, Value: score}}))
			}
		}()
	}
	select {}
}

// killWhileStalled lets checkpoints pass with a backlog that cannot be flushed.
func killWhileStalled(t *testing.T, server *Server, player *os.Process) {
	lock := Must(server.DB.Begin())
	Must(lock.Exec(`LOCK TABLE scores`))
	Eventually(t, "a flush has waited", func() bool {
		return len(server.Rows(t, `SELECT 1 FROM pg_locks WHERE waitstart < now() - interval '0.6 s'`)) > 0
	})
	Equal(t, "Kill", player.Kill(), nil)
	Equal(t, "Rollback", lock.Rollback(), nil)
}

func TestKillingTheProcessLosesNothing(t *testing.T) {
	server, dir := Postgres(t), t.TempDir()
	server.Exec(t, createScores)
	var acknowledged [players]int64
	for round := range 5 {
		player := exec.CommandContext(t.Context(), os.Args[0], dir)
		player.Env, player.Stderr = append(os.Environ(), "WEIR_TEST_SCORES="+server.URL), os.Stderr
		lines := bufio.NewScanner(Must(player.StdoutPipe()))
		Equal(t, "Start", player.Start(), nil)
		n, end := 0, 1000+1501*round
		for ; lines.Scan(); n++ {
			var id, score int64
			Must(fmt.Sscan(lines.Text(), &id, &score))
			if score < acknowledged[id] {
				t.Fatalf("round %d: player %d went back from %d to %d", round, id, acknowledged[id], score)
			}
			acknowledged[id] = score
			switch {
			case n == end && round%2 == 0:
				killWhileStalled(t, server, player.Process)
			case n == end:
				Equal(t, "Kill", player.Process.Kill(), nil)
			case n == end/2 && round == 3:
				server.Kill()
				Equal(t, "restart", server.Start(), nil)
			}
		}
		Equal(t, "ran until killed", player.Wait() != nil && n > end, true)
		// A statement outlives its client, and the next process must not race it.
		Eventually(t, "its statements have ended", func() bool {
			var active int
			err := server.DB.QueryRow(`SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%gone' || ' AS%'`).Scan(&active)
			return err == nil && active == 0
		})
	}

	c := openScores(server.URL, dir)
	defer c.Close()
	Equal(t, "Flush", c.Store.Flush(t.Context()), nil)
	for id, score := range acknowledged {
		Equal(t, fmt.Sprint("player ", id, " has ", score), server.Rows(t, fmt.Sprintf(
			`SELECT score - %[1]d IN (0, 1), score = (SELECT count(*) FROM scores WHERE id < 0 AND -id %% %[3]d = %[2]d)
			FROM scores WHERE id = %[2]d`, score, id, players)), []string{"true|true"})
	}
	Equal(t, "setbacks", server.Rows(t, `SELECT * FROM setbacks`), nil)

	Equal(t, "Apply", c.Apply(t.Context(), []cache.Write[int64, int64]{{Key: 0, Delete: true}, {Key: 100, Value: 1}, {Key: 100, Value: -1}}), nil)
	Equal(t, "Flush", c.Store.Flush(t.Context()), nil)
	Equal(t, "rows", server.Rows(t, `SELECT * FROM scores WHERE id IN (0, 100)`), []string{"100|1"})
	Equal(t, "cached", Must(c.Get(t.Context(), 100)), 1)
	Equal(t, "rejections", c.Store.Stats().Undismissed, 1)
}
