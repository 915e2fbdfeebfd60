// Command link measures package link on a real, rate-limited link, beside Netty. It
// needs root, to make network namespaces.
package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/weirflow/weir/bench/internal/measure"
)

func main() {
	if spec := os.Getenv(senderVariable); spec != "" {
		fmt.Fprintln(os.Stderr, "sender:", runSender(spec))
		os.Exit(1)
	}
	measure.Main(func(quick bool) ([]measure.Case, error) {
		return slices.Concat(
			saturatedCases(quick),
			loopbackCases(quick),
			wireCases(quick),
		), nil
	})
}
