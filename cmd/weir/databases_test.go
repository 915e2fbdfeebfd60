package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

// The table has no unique index, so any repeat would show in the sum.
func TestTheSumOfEffectsStaysExact(t *testing.T) {
	t.Parallel()
	for kind, server := range map[string]func(testing.TB, ...string) *Server{"postgres": Postgres, "mysql": MariaDB} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := server(t)
			serial := map[string]string{"postgres": "bigserial", "mysql": "serial"}[kind]
			db.Exec(t, "CREATE TABLE payments (seq "+serial+", account int NOT NULL, amount bigint NOT NULL CHECK (amount > 0))")
			proxy := NewProxy(t, db.URL)
			p := newProcess(t, fmt.Sprintf(`
streams:
  s:
    key: account
    id: payment
    sinks:
      db: {type: %s, url: "%s", table: payments, batch: 50}`, kind, proxy.URL)).start()

			const rounds, perRound = 9, 2000
			for round := range rounds {
				var body strings.Builder
				for n := round*perRound + 1; n <= (round+1)*perRound; n++ {
					fmt.Fprintf(&body, `{"payment":%d,"account":%d,"amount":%[1]d}`, n, n%37)
					if repeat := n / 2; n%20 == 0 {
						fmt.Fprintf(&body, `{"payment":%d,"account":%d,"amount":%[1]d}`, repeat, repeat%37)
					}
				}
				fmt.Fprintf(&body, `{"payment":"bad %d","account":1,"amount":-1}`, round)
				before := p.Status().Streams["s"].Sinks["db"].Delivered
				if round%3 == 0 {
					proxy.CutCommit(3)
				}
				p.Post("s", body.String())
				p.AwaitSink("s", "db", func(s api.SinkStatus) bool { return s.Delivered > before })
				switch round % 3 {
				case 0:
					Eventually(t, "a commit's reply is lost", func() bool { return proxy.Cuts() > round/3 })
				case 1:
					p.kill()
					p.start()
				case 2:
					db.Kill()
					Equal(t, "error", db.Start(), nil)
				}
			}

			const total = rounds * perRound
			k := p.AwaitSink("s", "db", Drained)
			Equal(t, "rows and sum", db.Rows(t, "SELECT count(*), sum(amount) FROM payments"), []string{fmt.Sprint(total, "|", total*(total+1)/2)})
			Equal(t, "rows out of order", db.Rows(t, `SELECT count(*) FROM
				(SELECT amount - lag(amount) OVER (PARTITION BY account ORDER BY seq) AS step FROM payments) steps WHERE step < 0`), []string{"0"})
			Equal(t, "delivered, duplicate and dead", [...]uint64{k.Delivered, k.Duplicate, k.Dead}, [...]uint64{total, total / 20, rounds})
		})
	}
}
