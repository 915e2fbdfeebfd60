package relay

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/internal/ingest"
)

// fileHeader names the file that holds a dead letter too large to be a message.
const fileHeader = "weir-file"

var errDeadLettersFull = errors.New("the request has bad events, and the stream's dead letters are full")

const oversizedDir = "oversized"

func (b *localBuffer) oversizedDir() string { return filepath.Join(b.dir, oversizedDir) }

// localRejects are the dead letters of intake, some of which are in files.
type localRejects struct {
	*localDead
	buffer *localBuffer
}

func (r localRejects) Purge(ctx context.Context) (uint64, error) {
	r.buffer.oversized.Lock()
	defer r.buffer.oversized.Unlock()
	purged, err := r.localDead.Purge(ctx)
	if err != nil {
		return 0, err
	}
	return purged, os.RemoveAll(r.buffer.oversizedDir())
}

func (b *localBuffer) checkRoomForRejects(request *ingest.Request) error {
	held, oversized := request.RejectedBytes()
	used := b.dead[""].stats().size
	if oversized > 0 {
		files, _ := os.ReadDir(b.oversizedDir()) // It is made with the first file.
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				used += info.Size()
			}
		}
	}
	if used+held+oversized > maxDeadBytes {
		return weir.Busy(10*time.Second, errDeadLettersFull)
	}
	return ingest.CheckDisk(b.dir, b.priority, held+oversized)
}

func (b *localBuffer) storeRejects(ctx context.Context, request *ingest.Request, key string) error {
	var files []string
	if _, oversized := request.RejectedBytes(); oversized > 0 {
		b.oversized.Lock()
		defer b.oversized.Unlock()
		var contents []*io.SectionReader
		for reject, err := range request.Rejects() {
			if err != nil {
				return err
			}
			if reject.Oversized != nil {
				contents = append(contents, reject.Oversized)
			}
		}
		for _, content := range contents {
			name, err := b.storeOversized(content)
			if err != nil {
				return err
			}
			files = append(files, name)
		}
	}

	letters := func(yield func(weir.Message, error) bool) {
		files := files
		for reject, err := range request.Rejects() {
			m := weir.Message{Body: reject.Data}
			if reject.Oversized != nil {
				m.Headers, files = []weir.Header{{Name: fileHeader, Value: files[0]}}, files[1:]
			}
			if !yield(deliver.DeadLetter{Message: m, Error: reject.Fault}.Pack(), err) {
				return
			}
		}
	}
	_, err := b.dead[""].Append(ctx, weir.Batch{Messages: letters, Producer: key})
	return err
}

// storeOversized names a file after its content, so that a retry adds nothing.
func (b *localBuffer) storeOversized(content *io.SectionReader) (name string, err error) {
	copyTo := func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(content, 0, content.Size()))
		return err
	}
	hash := sha256.New()
	if err := errors.Join(copyTo(hash), disk.MakeDir(disk.OS, b.oversizedDir())); err != nil {
		return "", err
	}
	name = hex.EncodeToString(hash.Sum(nil)[:16])
	return name, disk.WriteFile(disk.OS, filepath.Join(b.oversizedDir(), name), copyTo)
}
