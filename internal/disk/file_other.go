//go:build !linux

package disk

func (osFile) Allocate(_, _ int64) error { return nil }

func (osFile) Uncache(int64) {}
