// Command broker measures consumption from real brokers, which share the machine.
package main

import "github.com/weirflow/weir/bench/internal/measure"

func main() {
	var kafka kafkaServer
	defer kafka.close()
	var rabbit rabbitServer
	defer rabbit.close()
	measure.Main(func(quick bool) ([]measure.Case, error) {
		return append([]measure.Case{
			kafka.keyedCase(quick),
			kafka.rawCase(quick),
			rabbit.drainCase(quick),
		}, kafka.bufferCases(quick)...), nil
	})
}
