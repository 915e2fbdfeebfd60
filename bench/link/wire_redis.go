package main

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/weirflow/weir/bench/internal/rig"
)

// redisSingle is the rate at which Redis acknowledges one XADD a call. rueidis
// pipelines concurrent calls by itself, and Redis syncs once for each turn of its
// event loop. No snapshot or rewrite runs beside the load.
func redisSingle(d, flushDelay time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		addr, port, err := rig.FreeAddress()
		if err != nil {
			return 0, err
		}
		command := []string{"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""}
		command = append(command, "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")
		server, err := rig.StartServer(ctx, dir, rig.Listening(addr), command...)
		if err != nil {
			return 0, err
		}
		defer server.Kill()
		client, err := rueidis.NewClient(rueidis.ClientOption{
			InitAddress: []string{addr}, ForceSingleClient: true, DisableCache: true, AlwaysPipelining: true, MaxFlushDelay: flushDelay,
		})
		if err != nil {
			return 0, err
		}
		defer client.Close()

		var calls callers
		rate, err := calls.run(ctx, d, func(ctx context.Context, event []byte) error {
			return client.Do(ctx, client.B().Xadd().Key(wireStream).Id("*").FieldValue().FieldValue("e", rueidis.BinaryString(event)).Build()).Error()
		})
		if err != nil {
			return 0, err
		}
		return rate, auditRedis(ctx, client, &calls)
	}
}

func auditRedis(ctx context.Context, client rueidis.Client, calls *callers) error {
	for from := "-"; ; {
		entries, err := client.Do(ctx, client.B().Xrange().Key(wireStream).Start(from).End("+").Count(10_000).Build()).AsXRange()
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			return calls.verdict()
		}
		for _, entry := range entries {
			if err := calls.see([]byte(entry.FieldValues["e"])); err != nil {
				return err
			}
			from = "(" + entry.ID
		}
	}
}
