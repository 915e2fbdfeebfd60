package flow_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirflow/weir/flow"
)

// requiredByTCK is how many required tests the TCK 1.0.4 has for a publisher,
// apart from that of rule 3.13, which cannot see across the bridge.
const requiredByTCK = 21

// TestJavaTCK has the specification's own kit drive every publisher and operator.
func TestJavaTCK(t *testing.T) {
	for _, tool := range []string{"java", "javac", "mvn"} {
		if _, err := exec.LookPath(tool); err != nil {
			giveUp := t.Skipf
			if os.Getenv("CI") != "" || os.Getenv("WEIR_TEST_ALL") != "" {
				giveUp = t.Fatalf
			}
			giveUp("the Java TCK needs %s (Debian: default-jdk-headless and maven)", tool)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	dir := t.TempDir()
	classpath := dir + string(filepath.ListSeparator) + filepath.Join(dir, "*")
	for _, build := range [][]string{
		{"mvn", "--batch-mode", "--quiet", "--file", "testdata/tck/pom.xml", "dependency:copy-dependencies", "-DoutputDirectory=" + dir},
		{"javac", "-cp", classpath, "-d", dir, "testdata/tck/Bridge.java"},
	} {
		if out, err := exec.CommandContext(ctx, build[0], build[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", build[0], err, out)
		}
	}

	names := slices.Sorted(maps.Keys(subjects()))
	// The control shows that the bridge does not hide a broken publisher.
	java := exec.CommandContext(ctx, "java", append([]string{"-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", classpath, "Bridge", control}, names...)...)
	var stderr strings.Builder
	java.Stderr = &stderr
	b := newBridge(must(java.StdinPipe()))
	calls := must(java.StdoutPipe())
	if err := java.Start(); err != nil {
		t.Fatal(err)
	}
	b.serve(calls)
	if err := java.Wait(); err != nil {
		t.Fatalf("java: %v\n%s", err, &stderr)
	}

	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			for _, failure := range b.results["failed"][name] {
				t.Error(failure)
			}
			passed := b.results["passed"][name]
			required := 0
			for _, test := range passed {
				if strings.HasPrefix(test, "required_") {
					required++
				}
			}
			if required != requiredByTCK {
				t.Errorf("passed %d of %d required tests; skipped %q", required, requiredByTCK, b.results["skipped"][name])
			}
			t.Logf("%d passed, %d skipped", len(passed), len(b.results["skipped"][name]))
		})
	}
	if len(b.results["failed"][control]) == 0 {
		t.Error("the TCK passed a publisher that sends more than is requested")
	}
}

const control = "Overeager"

// overeager passes on each request twice.
type overeager struct {
	flow.Subscriber[int64]
	flow.Subscription
}

func (o *overeager) OnSubscribe(s flow.Subscription) {
	o.Subscription = s
	o.Subscriber.OnSubscribe(o)
}

func (o *overeager) Request(n int64) {
	o.Subscription.Request(n)
	o.Subscription.Request(n)
}

// A bridge is the Go half of testdata/tck/Bridge.java.
type bridge struct {
	signals     io.Writer // A pipe: each line is one write, so lines do not mix.
	subjects    map[string]subject
	publishers  map[int64]numbers
	subscribers map[int64]*remote
	results     map[string]map[string][]string // By outcome, then subject.
}

func newBridge(signals io.Writer) *bridge {
	b := &bridge{
		signals: signals, subjects: subjects(), publishers: map[int64]numbers{}, subscribers: map[int64]*remote{},
		results: map[string]map[string][]string{"passed": {}, "skipped": {}, "failed": {}},
	}
	b.subjects[control] = func(n int64, err error) numbers {
		return subscribeFunc(func(s flow.Subscriber[int64]) { countThen(n, err).Subscribe(&overeager{Subscriber: s}) })
	}
	return b
}

// serve answers lines of the form "verb id number [subject [text]]" until there are no more.
func (b *bridge) serve(calls io.Reader) {
	for lines := bufio.NewScanner(calls); lines.Scan(); {
		words := strings.SplitN(lines.Text(), " ", 5)
		verb, id, number := words[0], must(strconv.ParseInt(words[1], 10, 64)), must(strconv.ParseInt(words[2], 10, 64))
		switch verb {
		case "create":
			b.publishers[id] = b.subjects[words[3]](number, nil)
		case "create-failed":
			b.publishers[id] = b.subjects[words[3]](0, errBoom)
		case "subscribe":
			b.subscribers[id] = &remote{signals: b.signals, id: id}
			b.publishers[number].Subscribe(b.subscribers[id])
		case "request":
			b.subscribers[id].Request(number)
		case "cancel":
			b.subscribers[id].Cancel()
		default:
			b.results[verb][words[3]] = append(b.results[verb][words[3]], words[4])
		}
	}
	for _, s := range b.subscribers {
		s.Cancel() // The TCK leaves many open.
	}
}

// A remote is a Java subscriber.
type remote struct {
	flow.Subscription
	signals io.Writer
	id      int64
}

func (r *remote) send(verb string, argument any) {
	_, _ = fmt.Fprintln(r.signals, verb, r.id, argument) // Fails only once Java has exited.
}

func (r *remote) OnSubscribe(s flow.Subscription) {
	r.Subscription = s
	r.send("subscribed", 0)
}

func (r *remote) OnNext(n int64) { r.send("next", n) }
func (r *remote) OnComplete()    { r.send("complete", 0) }

func (r *remote) OnError(err error) {
	verb := "error"
	if errors.Is(err, flow.ErrBadRequest) {
		verb = "refused"
	}
	r.send(verb, strconv.Quote(err.Error()))
}
