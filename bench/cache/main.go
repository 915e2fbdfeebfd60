// Command cache measures the cache beside its peers. It needs Linux, and TMPDIR
// on a real disk, or fsync costs nothing.
package main

import "github.com/weirflow/weir/bench/internal/measure"

func main() { measure.Main(cases) }

func cases(quick bool) ([]measure.Case, error) {
	return []measure.Case{hitCase(quick), sharedHitCase(quick), writeBehindCase(quick), invalidateCase(quick)}, nil
}
