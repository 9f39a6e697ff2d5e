package conformance

import (
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

var v2Jobs = jobsByCase{
	"v2_plus_one_global": func(job *topology.Job) {
		more := readUntimed(job).Map(event.value).Process(func(c *topology.Context[int64]) func(int64) error {
			return func(x int64) error {
				c.Emit(x + 1)
				return nil
			}
		})
		writeRows(more.Global().Map(func(x int64) row { return row{"value": x} }), "main")
	},
	"v2_two_output": func(job *topology.Job) {
		first, second := readUntimed(job).ProcessTwoOutput(splitPositiveAndEven)
		writeRows(first, "main")
		writeRows(second, "second")
	},
	"v2_keyed_end_input": func(job *topology.Job) {
		writeRows(readUntimed(job).KeyBy(event.key).Process(sumUntilEnd), "main")
	},
}

func splitPositiveAndEven(c *topology.Context[row], emitSecond func(row)) func(event) error {
	return func(e event) error {
		if e.Value > 0 {
			c.Emit(row{"key": e.Key, "value": e.Value})
		}
		if e.Value%2 == 0 {
			emitSecond(row{"key": e.Key, "tag": e.Tag})
		}
		return nil
	}
}

func sumUntilEnd(c *keyedContext) func(event) error {
	sum := statestore.NewValue[int64](c, "sum")
	c.OnEnd(func() error {
		c.Emit(row{"key": c.Key(), "kind": "end", "sum": valueOrNull(sum.Lookup())})
		return nil
	})
	return func(e event) error {
		if e.Value > 0 {
			sum.Set(sum.Get() + e.Value)
			c.Emit(row{"key": e.Key, "kind": "event", "sum": sum.Get()})
		}
		return nil
	}
}
