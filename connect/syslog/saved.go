package syslog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/weirflow/weir/internal/disk"
)

// closeTime is how long Close goes on reading from senders that do not stop.
const closeTime = 2 * time.Second

// A savedFile is what an earlier source left: an event a line.
type savedFile struct {
	// read is set once all of it is in hand, and end is then the offset after its last message.
	read bool
	end  uint64
	// failed is why it could not be read. It is then left alone.
	failed error
}

func (s *Source) savedPath() string { return filepath.Join(s.cfg.Dir, "unsent.ndjson") }

// openSaved returns nil if there is no file.
func (s *Source) openSaved() (*os.File, error) {
	file, err := os.Open(s.savedPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return file, err
}

func (s *Source) restore(file *os.File) {
	if file == nil {
		return
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, 16*maxMessage)
	for lines.Scan() {
		s.add(func(to []byte) []byte { return append(to, lines.Bytes()...) })
	}
	file.Close()
	s.change(func() {
		s.saved = savedFile{true, s.committed + uint64(len(s.held)), lines.Err()}
		_ = s.forgetSaved() // The next commit tries again.
	})
}

// forgetSaved removes the file once all of it is committed. It needs mu.
func (s *Source) forgetSaved() error {
	if !s.saved.read || s.committed < s.saved.end || s.saved.failed != nil || s.closed {
		return nil
	}
	if err := os.Remove(s.savedPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.saved.read = false
	return disk.OS.SyncDir(s.cfg.Dir)
}

// save needs mu. An error comes again from Flush.
func (s *Source) save(event []byte) {
	_, _ = s.saving.Write(event)
	_ = s.saving.WriteByte('\n')
}

// Close stops the source, reads what senders have already sent, and saves in Dir all that
// is uncommitted. Call it after the last Commit.
func (s *Source) Close() error {
	s.Stop()
	var finished bool
	s.change(func() { finished, s.closed = s.closed || s.ended && len(s.held) == 0, true })
	if finished {
		s.stopReading()
		return nil
	}
	err := disk.MakeDir(disk.OS, s.cfg.Dir)
	if err == nil {
		err = disk.WriteFile(disk.OS, s.savedPath(), s.saveAll)
	}
	if err != nil {
		_ = s.saveAll(io.Discard) // The readers must end, even with nowhere to write.
		return fmt.Errorf("syslog: cannot save the messages that were read: %w", err)
	}
	return nil
}

func (s *Source) saveAll(w io.Writer) error {
	s.change(func() {
		s.saving = bufio.NewWriterSize(w, 64<<10)
		for _, event := range s.held {
			s.save(event)
		}
	})
	defer s.stopReading()
	defer time.AfterFunc(closeTime, s.stopReading).Stop()
	s.readers.Wait()
	return errors.Join(s.saving.Flush(), s.saved.failed)
}
