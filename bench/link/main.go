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
		if err := runSender(spec); err != nil {
			fmt.Fprintln(os.Stderr, "sender:", err)
			os.Exit(1)
		}
		return
	}
	measure.Main(func(quick bool) ([]measure.Case, error) {
		return slices.Concat(
			saturatedCases(quick),
			loopbackCases(quick),
			wireCases(quick),
		), nil
	})
}
