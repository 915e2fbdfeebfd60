package redis_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/connect/redis"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

// roleVariable makes the test binary an instance: "URL PATTERN MAXLAG STALE".
const roleVariable = "WEIR_TEST_INSTANCE"

const readersEach = 250

// play has its readers get key 1 when it is told to. A load waits to be told to end.
func play(role string) {
	settings := strings.Fields(role)
	tier := Must(redis.NewTier(redis.TierConfig{URL: settings[0], Keys: settings[1], MaxLag: Must(time.ParseDuration(settings[2]))}))
	told := bufio.NewScanner(os.Stdin)
	c := Must(cache.New(Config{
		Shared: tier, Codec: cache.JSON[int]{}, LoadTimeout: 2 * time.Minute, StaleWhileRefresh: Must(time.ParseDuration(settings[3])),
		Load: func(context.Context, []int) (map[int]int, error) {
			fmt.Println("loading")
			told.Scan()
			return map[int]int{1: 11}, nil
		},
	}))
	defer c.Close()
	until := func(holds func() bool) {
		for !holds() {
			<-time.After(5 * time.Millisecond)
		}
	}
	until(func() bool { return c.Stats().SharedErr == nil })
	fmt.Println("ready")
	told.Scan()

	get := func() int { return Must(c.Get(context.Background(), 1)) }
	var readers sync.WaitGroup
	for range readersEach {
		readers.Go(func() { fmt.Println("got", get()) })
	}
	until(func() bool { s := c.Stats(); return s.Misses+s.Stale >= readersEach })
	fmt.Println("reading")
	readers.Wait()
	until(func() bool { return get() == 11 })
	fmt.Println("done")
}

// A cast is some processes, and a count of the lines that they print.
type cast struct {
	t        *testing.T
	commands []*exec.Cmd
	inputs   []io.Writer
	mu       sync.Mutex
	lines    map[string]int
}

func (s *service) cast(processes int, maxLag, stale time.Duration) *cast {
	c := &cast{t: s.t, lines: map[string]int{}}
	for range processes {
		cmd := exec.Command(Must(os.Executable()))
		cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %v %v", roleVariable, s.url, s.pattern(), maxLag, stale))
		cmd.Stderr = os.Stderr
		c.commands, c.inputs = append(c.commands, cmd), append(c.inputs, Must(cmd.StdinPipe()))
		output := bufio.NewScanner(Must(cmd.StdoutPipe()))
		OK(s.t, cmd.Start())
		s.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		go func() {
			for output.Scan() {
				c.mu.Lock()
				c.lines[output.Text()]++
				c.mu.Unlock()
			}
		}()
	}
	c.await("ready", processes)
	return c
}

func (c *cast) count(line string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lines[line]
}

func (c *cast) await(line string, times int) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%q is printed %d times", line, times), func() bool { return c.count(line) >= times })
}

func (c *cast) tell() {
	for _, input := range c.inputs {
		Must(fmt.Fprintln(input))
	}
}

func TestAThousandReadersInFourProcessesCauseOneLoad(t *testing.T) {
	for stale, want := range map[time.Duration]string{0: "got 11", time.Hour: "got 10"} {
		t.Run(fmt.Sprint("StaleWhileRefresh ", stale), func(t *testing.T) {
			s := newService(t, server(t).URL)
			s.start(Config{TTL: time.Nanosecond, StaleIfError: time.Hour}).expect(1, 10) // It stays in Redis, expired.
			c := s.cast(4, patient, stale)
			c.tell()
			c.await("reading", 4)
			c.await("loading", 1)
			if stale > 0 {
				c.await(want, 1000) // Nobody waits for the load.
			}
			c.tell()
			c.await("done", 4)
			Equal(t, "readers and loads", []int{c.count(want), c.count("loading")}, []int{1000, 1})
		})
	}
}

func TestAProcessThatDiesFreesItsLease(t *testing.T) {
	t.Parallel()
	s := newService(t, server(t).URL)
	survivor := s.start(Config{})
	c := s.cast(1, time.Second, 0)
	c.tell()
	c.await("loading", 1)
	read := survivor.begin(1)
	OK(t, c.commands[0].Process.Kill())
	Equal(t, "value", <-read, 10)
}
