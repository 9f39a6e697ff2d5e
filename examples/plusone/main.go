// Plusone adds one to each number in the topic "numbers", in as many tasks as it has partitions,
// and writes the results to "results" from a single task, through a global stream.
//
//	go run ./examples/plusone -dev -feed numbers=examples/plusone/numbers.txt
package main

import (
	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func main() { millrace.Main("plus-one", build) }

func build(job *topology.Job) {
	results := kafkaio.Read(job, "numbers", codec.JSON[int64]).Process(plusOne).Global()
	kafkaio.Write(results, "results", codec.JSON)
}

// plusOne is the smallest process function; Map would do as well.
func plusOne(c *topology.Context[int64]) func(int64) error {
	return func(n int64) error {
		c.Emit(n + 1)
		return nil
	}
}
