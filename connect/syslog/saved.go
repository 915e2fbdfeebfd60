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

const (
	// closeTime is the longest that Close goes on reading, however many senders there are.
	closeTime = 15 * time.Second
	// savedHeader is the first line of a saved file. Each of the others is an event.
	savedHeader = `{"version":1}`
)

// A savedFile is what an earlier source left.
type savedFile struct {
	// read is set once all of it is in hand, and end is then the offset after its last message.
	read bool
	end  uint64
	// failed is why it could not be read. It is then left alone.
	failed error
}

func (s *Source) savedPath() string { return filepath.Join(s.cfg.Dir, "unsent.ndjson") }

type savedReader struct {
	*bufio.Scanner
	io.Closer
}

// openSaved returns nil if there is no file.
func openSaved(path string) (*savedReader, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, 16*maxMessage)
	if !lines.Scan() || lines.Text() != savedHeader {
		err = fmt.Errorf("%s begins with %.40q and not %s: use the Weir that wrote it, or move it away", path, lines.Text(), savedHeader)
		return nil, errors.Join(err, lines.Err(), file.Close())
	}
	return &savedReader{lines, file}, nil
}

func (s *Source) restore(saved *savedReader) {
	defer close(s.restored)
	if saved == nil {
		return
	}
	var end uint64
	for saved.Scan() {
		end = s.add(func(to []byte) []byte { return append(to, saved.Bytes()...) })
	}
	saved.Close()
	s.change(func() {
		s.saved = savedFile{true, end, saved.Err()}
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

// Close ends Serve, reads what senders have already sent, and saves in Dir all that is
// uncommitted. Call it after the last Commit. An error means that messages may be lost.
func (s *Source) Close() error { return s.close() }

func (s *Source) saveAndClose() (err error) {
	defer s.link.Close()
	defer s.stopReading()
	var finished bool
	s.change(func() { finished, s.closed = s.workers == 0 && len(s.held) == 0, true })
	s.advanced.Broadcast()
	s.beginClosing()
	if !finished {
		if err = disk.MakeDir(disk.OS, s.cfg.Dir); err == nil {
			err = disk.WriteFile(disk.OS, s.savedPath(), s.saveAll)
		}
	}
	if err != nil {
		_ = s.saveAll(io.Discard) // The readers must end, even with nowhere to write.
		return fmt.Errorf("syslog: cannot save the messages that were read: %w", err)
	}
	if n := s.cutOff.Load(); n > 0 {
		return fmt.Errorf("syslog: %d of the senders went on after they were told to stop, and were cut off", n)
	}
	return nil
}

func (s *Source) saveAll(w io.Writer) error {
	defer time.AfterFunc(closeTime, s.stopReading).Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saving = bufio.NewWriterSize(w, 64<<10)
	s.save([]byte(savedHeader))
	for _, event := range s.held {
		s.save(event)
	}
	for s.changed.Broadcast(); s.workers > 0; {
		s.changed.Wait()
	}
	return errors.Join(s.saving.Flush(), s.saved.failed)
}
