package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

// documented returns the part of docs/senders.md that matches. Nothing here cuts the power, so syncs are left out.
func documented(pattern string) string {
	docs := Must(os.ReadFile(filepath.Join("..", "..", "docs", "senders.md")))
	return strings.Replace(string(regexp.MustCompile(pattern).Find(docs)), `syncqueuefiles="on"`, `syncqueuefiles="off"`, 1)
}

const relpAction = `(?s)action\(type="omrelp".*?\)`

// startRsyslog runs rsyslog with an action that forwards to address, and returns its local socket.
// The file "queued" has a line for each message that has reached the action.
func startRsyslog(t *testing.T, dir, action, address string) (local net.Conn, kill func()) {
	_, port, _ := net.SplitHostPort(address)
	config := fmt.Sprintf("global(workDirectory=%q)\n", dir)
	if strings.Contains(action, `"Disk"`) {
		config += documented(`main_queue\(.*\n`)
	}
	if strings.Contains(action, "omrelp") {
		if found, _ := filepath.Glob("/usr/lib*/*/rsyslog/omrelp.so"); found == nil {
			Missing(t, "rsyslog's omrelp")
		}
		config += "module(load=\"omrelp\")\n"
	}
	socket := filepath.Join(filepath.Dir(binary), "log"+port) // The test's own directory is too long a path for one.
	config += fmt.Sprintf("module(load=\"imuxsock\" SysSock.Use=\"off\")\ninput(type=\"imuxsock\" Socket=%q)\n"+
		"if $programname == \"shop\" then { %s\naction(type=\"omfile\" file=%q) }\n", socket, strings.Replace(action, "5514", port, 1), filepath.Join(dir, "queued"))
	daemon := exec.Command(Need(t, "rsyslogd", "/usr/sbin"), "-n", "-i", "NONE", "-f", WriteFile(t, dir, "rsyslog.conf", config))
	daemon.Stderr = t.Output()
	Equal(t, "error", daemon.Start(), nil)
	kill = func() { _, _ = daemon.Process.Kill(), daemon.Wait() }
	t.Cleanup(kill)
	Eventually(t, "rsyslog listens", func() bool {
		var err error
		local, err = net.Dial("unixgram", socket)
		return err == nil
	})
	t.Cleanup(func() { local.Close() })
	return local, kill
}

func TestRsyslogKeepsItsBacklogWhenItIsKilled(t *testing.T) {
	t.Parallel()
	const count = 300
	address := FreeAddress()
	p := newProcess(t, fmt.Sprintf("streams: {s: {sources: {in: {type: syslog, listen: '%s'}}}}", address))
	local, kill := startRsyslog(t, p.dir, documented(relpAction), address)
	for i := range count {
		Must(fmt.Fprintf(local, "<38>Jan  2 15:04:05 shop[77]: %d", i))
	}
	Eventually(t, "all are queued", func() bool {
		queued, _ := os.ReadFile(filepath.Join(p.dir, "queued")) // It is made for the first.
		return strings.Count(string(queued), "\n") == count
	})
	kill()
	p.start()
	startRsyslog(t, p.dir, documented(relpAction), address)
	Eventually(t, "each has arrived", func() bool {
		return p.Status().Streams["s"].Accepted >= count && len(slices.Compact(slices.Sorted(slices.Values(p.delivered("s"))))) == count
	})
}

// The second action is tried in the older RFC and framing too.
func TestRsyslogLosesNothingToPushbackAReloadAndARestart(t *testing.T) {
	t.Parallel()
	relp := documented(relpAction)
	plain := strings.Replace(relp, regexp.MustCompile(`type="omrelp".*`).FindString(relp), documented(`type="omfwd".*`), 1)
	inMemory := strings.NewReplacer(documented(`queue.type="Disk".*`), documented(`queue.type="LinkedList".*`), `"omrelp"`, `"omrelp" `+documented(`windowSize="\d+"`))
	older := strings.NewReplacer("RSYSLOG_SyslogProtocol23Format", "RSYSLOG_TraditionalForwardFormat", "octet-counted", "traditional")
	for name, c := range map[string]struct {
		action string
		end    func(*process)
	}{
		"RELP and a crash": {relp, (*process).kill},
		"RELP from memory": {inMemory.Replace(relp), (*process).kill},
		"5424 counted":     {plain, (*process).stop},
		"3164 lines":       {inMemory.Replace(older.Replace(plain)), (*process).stop},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const count = 1500
			address := FreeAddress()
			config := fmt.Sprintf("memory: 1MiB\nstreams: {s: {buffer: {max_size: 256KiB}, sources: {in: {type: syslog, listen: '%s'}}, sinks: {k: {type: file, path: out/events}}}}", address)
			p := newProcess(t, config).start()
			local, _ := startRsyslog(t, p.dir, c.action, address)
			pad := strings.Repeat("x", 4000)
			for i := range count {
				Must(fmt.Fprintf(local, "<38>Jan  2 15:04:05 shop[77]: %d %s", i, pad))
			}

			Eventually(t, "the buffer is full", func() bool { return p.Status().Streams["s"].Blocked != "" })
			WriteFile(t, p.dir, "weir.yaml", strings.Replace(config, "{s:", "{added: {}, s:", 1))
			Equal(t, "error", p.cmd.Process.Signal(syscall.SIGHUP), nil)
			Eventually(t, "it has reloaded", func() bool { return len(p.Status().Streams) == 2 })
			c.end(p)
			Equal(t, "error", os.Mkdir(filepath.Join(p.dir, "out"), 0o700), nil)
			// rsyslog repeats the batch that the stop cut short, so a count would not do.
			type event struct{ Facility, Severity, App, Pid, Message string }
			missing := map[event]bool{}
			for i := range count {
				missing[event{"auth", "info", "shop", "77", fmt.Sprint(i, " ", pad)}] = true
			}
			p.start().AwaitSink("s", "k", func(s api.SinkStatus) bool {
				if s.Delivered < count {
					return false
				}
				written := string(Must(os.ReadFile(filepath.Join(p.dir, "out", "events"))))
				for _, e := range Decode[event](written[:strings.LastIndexByte(written, '\n')+1]) {
					e.Message = strings.TrimPrefix(e.Message, " ") // Of the old format, rsyslog keeps the space.
					delete(missing, e)
				}
				return len(missing) == 0
			})
		})
	}
}

func TestMemoryHoldsUnderManySyslogSendersAndLargeExports(t *testing.T) {
	address := FreeAddress()
	p := newProcess(t, fmt.Sprintf("streams: {otlp: {sinks: {k: {type: file, path: absent/a}}},\n"+
		"  s: {buffer: {max_size: 1MiB}, sources: {in: {type: syslog, listen: '%s'}}, sinks: {k: {type: file, path: absent/b}}}}", address)).start()
	for i := range 500 {
		c := Must(net.Dial("tcp", address))
		defer c.Close()
		Must(fmt.Fprint(c, strings.Repeat([]string{"a\n", "\x01\x01"}[i%2], 30_000)))
	}
	const perBody = 100_000
	body := `{"resourceLogs":[{"scopeLogs":[{"logRecords":[{}` + strings.Repeat(fmt.Sprintf(`,{"body":{"stringValue":"%0170d"}}`, 0), perBody-1) + `]}]}]}`
	var senders sync.WaitGroup
	for range 6 {
		senders.Go(func() {
			for range 50 {
				if answer, _ := p.Try("POST", "/v1/logs", body, "Content-Type", "application/json"); answer.Code != 503 {
					return
				}
			}
		})
	}
	senders.Wait()
	Equal(t, "accepted", p.Status().Streams["otlp"].Accepted, 6*perBody)
	if peak := p.peakMiB(); peak > 32+48 {
		t.Fatalf("the relay took %d MiB with a budget of 32", peak)
	}
	t.Log("peak", p.peakMiB(), "MiB")
}
