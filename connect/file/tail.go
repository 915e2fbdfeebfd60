package file

import (
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// mendTail makes f, which is size bytes long, end at the end of a line, and
// returns its new size.
func mendTail(f handle, size int64) (int64, error) {
	// A power cut can leave zeros where the last blocks should be.
	end, err := afterLast(f, size, func(b byte) bool { return b != 0 })
	if err != nil {
		return 0, err
	}
	start, err := afterLast(f, end, func(b byte) bool { return b == '\n' })
	if err != nil {
		return 0, err
	}
	if start < end && isTorn(io.NewSectionReader(f, start, end-start)) {
		end = start
	}
	if end < size {
		if err := f.Truncate(end); err != nil {
			return 0, err
		}
	}
	if end == start {
		return end, nil
	}
	_, err = f.Write([]byte{'\n'})
	return end + 1, err
}

// afterLast returns the position after the last byte before end that matches,
// or zero if none does.
func afterLast(r io.ReaderAt, end int64, match func(byte) bool) (int64, error) {
	// The first byte read nearly always settles it.
	for size := int64(1); end > 0; size = min(16*size, chunkSize) {
		block := make([]byte, min(size, end))
		end -= int64(len(block))
		if _, err := r.ReadAt(block, end); errors.Is(err, io.EOF) {
			return 0, errRotated
		} else if err != nil {
			return 0, err
		}
		for i, b := range slices.Backward(block) {
			if match(b) {
				return end + int64(i) + 1, nil
			}
		}
	}
	return 0, nil
}

// isTorn reports whether line is the beginning of a JSON object and no more.
// Nothing else is surely not a whole line of somebody's.
func isTorn(line io.Reader) bool {
	dec := jsontext.NewDecoder(line, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return dec.PeekKind() == '{' && errors.Is(dec.SkipValue(), io.ErrUnexpectedEOF)
}
