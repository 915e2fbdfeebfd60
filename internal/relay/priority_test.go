package relay

import (
	"net/http"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/disk"
	. "github.com/weirflow/weir/internal/testenv"
)

// A crampedDisk has little free under any path that contains a word.
type crampedDisk struct {
	disk.FS
	word string
	free int64
}

func (d crampedDisk) Space(dir string) (disk.Space, error) {
	if strings.Contains(dir, d.word) {
		return disk.Space{Free: d.free, Total: 1 << 40}, nil
	}
	return disk.Space{Free: 1 << 39, Total: 1 << 40}, nil
}

// It replaces the process's disk, and so is not parallel.
func TestLowerPriorityIsRefusedDiskFirst(t *testing.T) {
	actual := disk.OS
	defer func() { disk.OS = actual }()
	body := ndjson(numbered(0, 300, 1000)) // Too much to stay in this relay's memory.
	for _, c := range []struct {
		cramped     crampedDisk
		refused, ok string
	}{
		{crampedDisk{actual, "journal", 400 << 20}, "low", "normal"},
		{crampedDisk{actual, "spool", 200 << 20}, "normal", "high"},
	} {
		disk.OS = c.cramped
		f := start(t, t.TempDir(), "memory: 1MiB\nstreams: {low: {priority: low}, high: {priority: high}}")
		Contains(t, f.Do(http.StatusServiceUnavailable, http.MethodPost, "/v1/streams/"+c.refused, body).Body, "disk")
		Equal(t, "accepted", f.Post(c.ok, body).Accepted, 300)
		f.stop()
	}
}
