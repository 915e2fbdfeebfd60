// Command deliver measures delivery to real destinations. It needs Linux, and
// TMPDIR on a real disk, or fsync costs nothing.
package main

import "github.com/weirflow/weir/bench/internal/measure"

func main() { measure.Main(cases) }

func cases(quick bool) ([]measure.Case, error) {
	return []measure.Case{
		postgresCase(quick),
		inboxCase(quick),
		stuckKeyCase(quick),
		adaptiveCase(quick),
	}, nil
}
