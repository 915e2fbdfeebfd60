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

func (s *stream) oversizedDir() string { return filepath.Join(s.dir, "oversized") }

// checkRoomForRejects comes before the good events are stored, so that a request
// whose bad ones have nowhere to go is refused whole.
func (s *stream) checkRoomForRejects(request *ingest.Request) error {
	held, oversized := request.RejectedBytes()
	used := s.rejected.stats().size
	if oversized > 0 {
		files, _ := os.ReadDir(s.oversizedDir()) // It is made with the first file.
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				used += info.Size()
			}
		}
	}
	if used+held+oversized > maxDeadBytes {
		return weir.Busy(10*time.Second, errDeadLettersFull)
	}
	return ingest.CheckDisk(s.dir, held+oversized)
}

// storeRejects makes a request's bad events dead letters, once for each key.
func (s *stream) storeRejects(ctx context.Context, request *ingest.Request, key string) error {
	var files []string
	if _, oversized := request.RejectedBytes(); oversized > 0 {
		s.oversized.Lock()
		defer s.oversized.Unlock()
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
			name, err := s.storeOversized(content)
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
	_, err := s.rejected.Append(ctx, weir.Batch{Messages: letters, Producer: key})
	return err
}

// storeOversized names a file after its content, so that a retry adds nothing.
func (s *stream) storeOversized(content *io.SectionReader) (name string, err error) {
	copyTo := func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(content, 0, content.Size()))
		return err
	}
	hash := sha256.New()
	if err := errors.Join(copyTo(hash), disk.MakeDir(disk.OS, s.oversizedDir())); err != nil {
		return "", err
	}
	name = hex.EncodeToString(hash.Sum(nil)[:16])
	return name, disk.WriteFile(disk.OS, filepath.Join(s.oversizedDir(), name), copyTo)
}
