// Limit measures the limit package beside x/time/rate, failsafe-go and
// go-concurrency-limits: the cost of a call in real time, and how well each
// protects a simulated server in virtual time.
package main

import (
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/weirflow/weir/bench/internal/measure"
)

// The peers read the clock themselves, so only synctest can give them virtual
// time, and it needs a *testing.T. The suite therefore runs as a test.
func main() {
	args := os.Args
	os.Args = args[:1]
	suite := func(t *testing.T) {
		os.Args, flag.CommandLine = args, flag.NewFlagSet(args[0], flag.ExitOnError)
		measure.Main(func(quick bool) ([]measure.Case, error) {
			return slices.Concat(callCases(quick), goodputCases(t, quick), convergeCases(t)), nil
		})
		if !t.Failed() {
			os.Exit(0) // Before "PASS" is printed among the results.
		}
	}
	testing.Main(func(string, string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "limit", F: suite}}, nil, nil)
}
