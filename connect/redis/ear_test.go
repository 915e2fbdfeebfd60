package redis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

// FuzzNotices takes any text for a notice, and then for the keys of one.
func FuzzNotices(f *testing.F) {
	f.Add("1 0 G 7 sender 1:72:42")
	f.Fuzz(func(t *testing.T, text string) {
		if n, ok := parseNotice(text); ok && (n.shard < 0 || n.shard >= maxShards) {
			t.Errorf("%q is of shard %d", text, n.shard)
		}
		keys, notice := strings.Split(text, ","), []byte("1 0 G 7 sender ")
		for _, key := range keys {
			notice = fmt.Appendf(notice, "%d:%s", len(key), key)
		}
		if n, ok := parseNotice(string(notice)); !ok || !slices.Equal(n.keys, keys) {
			t.Errorf("%q gives %q", notice, n.keys)
		}
	})
}

func TestCountSlots(t *testing.T) {
	own, all := readSlots("a 10.0.0.1:1@2 myself,master - 0 0 1 connected 0-9 12 [12->-b]\n" +
		"b 10.0.0.2:1@2 master,fail - 0 0 2 disconnected 10-11 13-99\nc 10.0.0.3:1@2 slave b 0 0 2 connected\n")
	Equal(t, "slots", []int{countSlots(own), countSlots(all)}, []int{11, 100})
}
