package send

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

var long = strings.Repeat("x", 2*markSize)

// Each story is told twice: with the follower left running between its polls, and
// with it killed after each.
func TestFollowThroughRotation(t *testing.T) {
	for name, story := range map[string]func(s *scene, expect func(string)){
		"not there yet": func(s *scene, expect func(string)) {
			s.add("app.log.1", "old\n")
			expect("")
			Contains(s.t, s.notices[0], "does not exist")
			s.add("app.log", "a\nb")
			expect("a")
			s.add("app.log", "c\n")
			expect("bc")
		},
		"rename, and late lines": func(s *scene, expect func(string)) {
			s.add("app.log", "a\n")
			expect("a")
			s.add("app.log", "b\nc")
			s.rename("app.log", "any name")
			expect("b")
			s.add("app.log", "e\n")
			s.add("any name", "d\n")
			expect("cd e")
			s.add("any name", "late\nunfinished")
			expect("late")
			s.settle()
			expect("unfinished")
		},
		"several renames unseen": func(s *scene, expect func(string)) {
			s.add("app.log.9", "old\n")
			s.add("app-2.log", "another's\n")
			s.add("app.log", "a\n")
			expect("a")
			for i, to := range []string{"app.log.3", "app.log.2", "app.log.1"} {
				s.add("app.log", fmt.Sprintln(i))
				s.rename("app.log", to)
			}
			s.add("app.log", "z\n")
			s.add("app-2.log", "more\n")
			expect("0 1 2 z")
		},
		"copytruncate, filled past the position": func(s *scene, expect func(string)) {
			s.add("app.log", "a\n")
			expect("a")
			s.add("app.log", "b\n")
			s.copyTo("app.log-20260102")
			s.truncate()
			s.add("app.log", "c\nd\ne\n")
			expect("b c d e")
		},
		"copytruncate, with a line read in between": func(s *scene, expect func(string)) {
			s.add("app.log", "a\n")
			expect("a")
			s.copyTo("app.log.1")
			s.add("app.log", "b\n")
			expect("b")
			s.truncate()
			s.add("app.log", "c\n")
			expect("c")
		},
		"copytruncate before anything was read": func(s *scene, expect func(string)) {
			s.add("app.log", "")
			expect("")
			s.add("app.log", "a\n")
			s.copyTo("app.log.1")
			s.truncate()
			expect("a")
			s.add("app.log", "b\n")
			expect("b")
		},
		"copytruncate under a writer that keeps its place": func(s *scene, expect func(string)) {
			s.add("app.log", "one\n")
			expect("one")
			s.truncate()
			s.add("app.log", "\x00\x00\x00\x00two\n")
			expect("two")
		},
		"an older file with the same banner": func(s *scene, expect func(string)) {
			s.add("app.log.2", "banner\nold\nolder\n")
			s.add("app.log", "banner\n")
			expect("banner")
			s.add("app.log", "a\n")
			s.copyTo("app.log.1")
			s.truncate()
			expect("a")
		},
		"truncation": func(s *scene, expect func(string)) {
			s.add("app.log", long+"\na\n")
			expect(long + " a")
			s.truncate()
			s.add("app.log", long+"\nb\nc\n")
			expect(long + " b c")
			Contains(s.t, s.notices[0], "read up to line 2 has been truncated")
		},
		"a new file, perhaps in the same inode": func(s *scene, expect func(string)) {
			s.add("app.log", "a\n")
			expect("a")
			s.remove("app.log")
			s.add("app.log", "b\nc\n")
			expect("b c")
		},
		"saved again by an editor": func(s *scene, expect func(string)) {
			s.add("app.log", long+"\n")
			expect(long)
			s.add("new", long+"\na\n")
			s.rename("new", "app.log")
			expect("a")
		},
		"moved away and back": func(s *scene, expect func(string)) {
			s.add("app.log", "a\n")
			expect("a")
			s.rename("app.log", "away")
			expect("")
			s.rename("away", "app.log")
			s.add("app.log", "b\nc")
			s.settle()
			expect("b")
		},
		"behind a link": func(s *scene, expect func(string)) {
			Equal(s.t, "error", os.Mkdir(s.path("pod"), 0o700), nil)
			Equal(s.t, "error", os.Symlink(s.path("pod/0.log"), s.path("app.log")), nil)
			s.add("pod/0.log", "a\n")
			expect("a")
			s.add("pod/0.log", "b\n")
			s.rename("pod/0.log", "pod/0.log.20260102-030405")
			s.add("pod/0.log", "c\n")
			expect("b c")
		},
		"JSON stays JSON": func(s *scene, expect func(string)) {
			s.add("app.log", "{}\n")
			expect("{}")
			s.rename("app.log", "app.log.1")
			s.add("app.log", "panic\n")
			expect("bad")
			s.add("app.log", "{}\n")
			expect("{}")
		},
	} {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", killed ", killed), func(t *testing.T) {
				t.Parallel()
				s := newScene(t)
				story(s, func(words string) {
					t.Helper()
					s.expect(words)
					if killed {
						s.stop()
					}
				})
				s.expect("")
			})
		}
	}
}

func TestAReusedInodeIsAnotherFileEvenIfItBeginsAlike(t *testing.T) {
	s := newScene(t)
	s.add("app.log", "banner\n")
	s.expect("banner")
	s.follower.Files[0].ID.Born-- // As if it had been this file's predecessor.
	Equal(t, "error", s.follower.store.save(&s.follower.state), nil)
	s.stop()
	s.add("app.log", "a\n")
	s.expect("banner a")
}

func TestRandomRotationsAndKillsLoseAndDoubleNothing(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s, rng := newScene(t), rand.New(rand.NewPCG(seed, 0))
			s.add("app.log", "")
			s.poll()
			var want []string
			rotations := 0
			for range 80 {
				switch choice := rng.IntN(12); choice {
				case 0, 1:
					for n := rotations; n > 0; n-- {
						s.rename(fmt.Sprint("app.log.", n), fmt.Sprint("app.log.", n+1))
					}
					rotations++
					if choice == 0 {
						s.rename("app.log", "app.log.1")
						s.add("app.log", "")
					} else {
						s.copyTo("app.log.1")
						s.truncate()
					}
				case 2:
					s.stop()
				case 3:
					s.settle()
				case 4:
					s.answer = func(int) (int, bool) { return http.StatusForbidden, rng.IntN(2) == 0 }
					_ = s.try() // It fails if there was something to send.
					s.stop()
					s.answer = nil
				default:
					want = append(want, fmt.Sprintf(`{"n":%d,"s":"%s"}`, len(want), long[:rng.IntN(700)]))
					s.add("app.log", want[len(want)-1]+"\n")
				}
			}
			s.poll()
			SameList(t, "events", slices.Sorted(slices.Values(s.take())), slices.Sorted(slices.Values(want)))
		})
	}
}

func TestAnUnansweredRequestIsRepeatedExactly(t *testing.T) {
	s := newScene(t)
	s.add("app.log", "a\nb\n")
	s.answer = func(int) (int, bool) { return http.StatusForbidden, true }
	Contains(t, s.try().Error(), "403")
	s.stop()

	s.answer = nil
	s.truncate()
	s.add("app.log", "c\n")
	s.expect("a b c")
}

func TestASplitRequestStaysSplit(t *testing.T) {
	s := newScene(t)
	s.add("app.log", "a\nb\nc\nd\n")
	s.answer = func(length int) (int, bool) {
		if length > 40 {
			return http.StatusRequestEntityTooLarge, false
		}
		return http.StatusForbidden, true
	}
	Contains(t, s.try().Error(), "403")
	s.stop()
	s.answer = nil // The buffer has been made larger.
	s.expect("a b c d")
}

func TestAnEndThatIsHeldBackIsNamed(t *testing.T) {
	for content, notices := range map[string]int{"a\nb": 1, "[{},\n{\n": 1, "a\n": 0, "[{}\n]\n": 0} {
		s := newScene(t)
		s.add("app.log", content)
		s.poll()
		stopped, stop := context.WithCancel(t.Context())
		stop()
		Equal(t, "error", s.follower.run(stopped), nil)
		Equal(t, content, strings.Count(fmt.Sprint(s.notices), "held back"), notices)
	}
}

func TestOldFilesAreLetGo(t *testing.T) {
	s := newScene(t)
	for i := range 2 * keepRotated {
		s.add("app.log", fmt.Sprintln(i))
		s.expect(fmt.Sprint(i))
		s.rename("app.log", fmt.Sprint("app.log.", i))
	}
	s.add("app.log", "")
	s.settle()
	Equal(t, "files open", len(s.follower.Files), keepRotated+1)
	s.remove(fmt.Sprint("app.log.", 2*keepRotated-1))
	s.add("app.log", "z\n")
	s.settle()
	s.expect("z")
	Equal(t, "files open", len(s.follower.Files), keepRotated)
}

func TestTheStateIsPrivateLockedAndVersioned(t *testing.T) {
	s := newScene(t)
	s.add("app.log", "a\n")
	s.expect("a")
	_, err := s.sender.Follow(t.Context(), s.config())
	Contains(t, err.Error(), "in use by another process")

	file := s.follower.store.path
	s.stop()
	for _, path := range append(Must(filepath.Glob(s.path("state/*"))), s.path("state")) {
		if mode := Must(os.Stat(path)).Mode(); mode.Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
	for content, want := range map[string]string{
		`{"version":2,"files":"otherwise"}`: "use a newer Weir",
		`{"version":1,"files":[null]}`:      "is damaged",
		`{"version":1,`:                     "is damaged",
		``:                                  "is damaged",
	} {
		WriteFile(t, filepath.Dir(file), filepath.Base(file), content)
		Contains(t, s.try().Error(), want)
	}

	// As this release writes it, after "a\n" and with "b" unanswered.
	h := Must(openHandle(s.path("app.log")))
	defer h.close()
	WriteFile(t, filepath.Dir(file), filepath.Base(file), fmt.Sprintf(`{"version":1,"stream":"s","path":"app.log","files":[{
		"id":{"inode":"%d","born":"%d"},"read":{"offset":2,"head":"YQo=","tail":"YQo="},
		"syntax":{"format":"text","lines":1,"in_array":false,"in_wreck":false,"in_flood":false},"rotated":false}],
		"known":[],"pending":[{"key":"k","body":"eyJtZXNzYWdlIjoiYiJ9"}]}`, h.id.Inode, h.id.Born))
	s.add("app.log", "c\n")
	s.expect("b c")
}

func TestFollowRefusesWhatItCannotDo(t *testing.T) {
	s := newScene(t)
	for want, paths := range map[string][]string{
		"would send each line twice": {s.path("app.log"), s.path("app.log.1")},
		"only a regular file":        {s.dir},
		"NUL bytes":                  {WriteFile(t, s.dir, "binary", "o\x00n\x00e\x00\n\x00")},
	} {
		cfg := s.config()
		cfg.Paths = paths
		_, err := s.sender.Follow(t.Context(), cfg)
		Contains(t, err.Error(), want)
	}
}
