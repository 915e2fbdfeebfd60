package send

import (
	"bytes"
	"time"
)

const (
	excerptSize = 512 << 10
	// settleAfter is how long a rotated file must be still before its last line is
	// taken to be finished without a line ending.
	settleAfter = time.Minute
	// noEvent is what may be left after the last event: space, byte order marks and the end of an array.
	noEvent = "\x00\t\n\r \uFEFF\xff]"
)

func (f *logFile) settled() bool { return f.Rotated && time.Since(f.active) >= settleAfter }

// readOn turns the next of a file's events into pending requests.
func (f *follower) readOn(file *logFile) (moved bool, _ error) {
	h, at := file.handle, file.Read.Offset
	if h.size <= at || h.size == file.drained && !file.settled() {
		return false, nil
	}
	if time.Since(f.namedFrom) > time.Minute {
		f.liner.bad, f.namedFrom = 0, time.Now()
	}
	for length := int64(excerptSize); ; length = min(4*length, maxLetter) {
		raw, err := h.read(at, min(length, h.size-at))
		if err != nil {
			return false, err
		}
		// Only now, since the file may have been truncated and filled again since it was looked at.
		if same, err := h.has(file.Read); !same || err != nil {
			return true, err
		}
		x := excerpt{raw: raw, head: file.Read.Head, more: h.size-at > length}
		x.last, x.full = !x.more && file.settled(), x.more && length == maxLetter

		lines, used := [][]byte(nil), holeIn(x, file.Read)
		if used == 0 {
			if lines, used, err = file.Syntax.parse(x, &f.liner, f.cfg.Format); err != nil {
				return false, err
			}
		}
		if x.last {
			used = len(raw)
		}
		if used > 0 {
			file.Read.extend(raw[:used])
			f.Pending, f.unsaved, file.held = requestsOf(lines), true, false
			f.cfg.Progress(used)
			return true, nil
		}
		if !x.more || x.full {
			file.drained, file.held = h.size, len(bytes.Trim(raw, noEvent)) > 0
			return false, nil
		}
	}
}

// holeIn returns how many NUL bytes to pass at the start of a file. They are left by
// a writer that keeps its place when its file is truncated.
func holeIn(x excerpt, read marks) int {
	n := len(x.raw) - len(bytes.TrimLeft(x.raw, "\x00"))
	if len(bytes.TrimLeft(read.Tail, "\x00")) > 0 || read.Offset+int64(n) < 2 {
		return 0
	}
	return n
}

func requestsOf(lines [][]byte) (requests []request) {
	for len(lines) > 0 {
		n, size := 1, len(lines[0])
		for ; n < min(len(lines), batchLimit.Count) && size+len(lines[n]) <= batchLimit.Bytes; n++ {
			size += len(lines[n])
		}
		requests, lines = append(requests, requestOf(lines[:n])), lines[n:]
	}
	return requests
}
