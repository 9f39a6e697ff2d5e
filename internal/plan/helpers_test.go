package plan_test

import (
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type (
	job   = *topology.Job
	scope = *topology.KeyedContext[string, string]
)

func buildAndResolve(build func(job), partitions map[string]int32, old *plan.Manifest) (*plan.Plan, error) {
	j := topology.NewJob("job")
	build(j)
	p, err := plan.Build((*graph.Job)(j), plan.Options{})
	if err != nil {
		return nil, err
	}
	err = p.Resolve(partitions, old)
	return p, err
}

func identity[T any](v T) T       { return v }
func ignoreTimer(time.Time) error { return nil }

func readInput(j job) topology.Stream[string] { return kafkaio.Read(j, "in", codec.String) }
func readKeyedInput(j job) topology.KeyedStream[string, string] {
	return readInput(j).KeyBy(identity)
}
func writeOutput[T any](in topology.Flow[T]) { kafkaio.Write(in, "out", codec.JSON) }

// newDeclaringSetup returns a setup function that calls declare, and whose handler does nothing.
func newDeclaringSetup(declare func(scope)) func(scope) func(string) error {
	return func(c scope) func(string) error {
		declare(c)
		return func(string) error { return nil }
	}
}

func addProcess(in topology.KeyedStream[string, string], declare func(scope)) {
	writeOutput(in.Process(newDeclaringSetup(declare)))
}
