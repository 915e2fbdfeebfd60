package main

// What --help says below each command's summary. Indented lines are not wrapped.

func (*commands) Help() string {
	return `Start a relay, and from another terminal give it an event:

	weir run
	echo '{"message":"hello"}' | weir send --stream logs

The exit code is 0 for success, 1 for failure, and 2 for a wrong command line.`
}

func (*runCommand) Help() string {
	return `Flags override the config. An address beyond loopback needs a token, in the config or in WEIR_TOKEN.
SIGHUP reloads streams and certificates. SIGTERM stops the relay, and what is undelivered waits for the next start.

	weir run --config weir.yaml --data /srv/weir`
}

func (*sendCommand) Help() string {
	return `It waits while the relay pushes back, and retries without doubling an event.
If any event is rejected, the rest are sent and the exit code is 1.

	go test -json ./... | weir send --stream tests
	weir send --stream nginx --follow /var/log/nginx/access.log`
}

func (*statusCommand) Help() string {
	return `The exit code is 0 whenever the relay answers, even if a sink is down.

	weir status --to https://relay.example:7470 --ca ca.pem
	weir status --json | jq .streams.orders.sinks.db.backlog`
}

func (*tailCommand) Help() string {
	return `Reading takes nothing from the sinks.

	weir tail orders --from 15m --follow`
}

func (*replayCommand) Help() string {
	return `A SQL sink skips the rows that it has. Any other gets the events a second time.

	weir replay orders --sink db --from 2026-01-02T15:04:05Z`
}

func (*deadCommand) Help() string {
	return `A dead letter is an event that was bad at intake, or that one sink rejected. Read why, mend the cause, and retry:

	weir dead list orders
	weir dead retry orders --sink db`
}

func (*retryCommand) Help() string {
	return `Those that are rejected again stay dead letters. Letters from intake cannot be retried: mend them and send them again.`
}

func (*purgeCommand) Help() string {
	return `Without --sink, those from intake go too. There is no undo, so to keep a copy:

	weir dead list orders > dead.ndjson && weir dead purge orders`
}

func (*skipCommand) Help() string {
	return `It is the event that "weir status" names, and "weir dead retry" delivers it later.
A sink that is blocked by a damaged journal passes over the damage.

	weir sink skip orders db`
}

func (*forgetCommand) Help() string {
	return `That sink never gets those events. To keep them, put it back in the config instead.

	weir sink forget orders old-db`
}

func (*checkCommand) Help() string {
	return `It touches no source or destination, but needs the environment variables and certificates that the file names.
The exit code is 1 if the config is wrong.`
}

func (*verifyCommand) Help() string {
	return `Without --repair it changes nothing, and the exit code is 1 if there is damage.
Repair as the user that the relay runs as, and only if you have no backup of the damaged files.

	weir verify --data /var/lib/weir/weir-data`
}
