//go:build !linux

package disk

func (osFile) Allocate(_, _ int64) error { return nil }
