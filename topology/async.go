package topology

import (
	"cmp"
	"time"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
)

// Async limits the calls of [Stream.MapAsync].
type Async struct {
	// InFlight is how many calls each task may have running. The default is 100.
	InFlight int
	// Timeout ends a call's context, and counts as a transient error. The default is 30 seconds.
	Timeout time.Duration
	// Attempts is how often a record is tried before a transient error counts as a failure. The default is without end.
	Attempts int
	// OverlapKeys lets the calls for one key run at once, which suits lookups; a global stream has one key. By default
	// each waits until the one before it has succeeded or is dead-lettered, so that writes take effect in order.
	OverlapKeys bool
}

func addMapAsync(in handle, f asyncFunction, o Async) handle {
	f.validate(getJob(in), "MapAsync")
	if o.InFlight < 0 || o.Timeout < 0 || o.Attempts < 0 {
		getJob(in).AddValidationError("the limits of MapAsync cannot be negative, got %+v", o)
	}
	o.InFlight, o.Timeout = cmp.Or(o.InFlight, 100), cmp.Or(o.Timeout, 30*time.Second)
	n := addNode("map-async", func(c *operator.Context) operator.Operator {
		a := &asyncOperator{Context: c, Async: o, function: f, emit: c.BindOutput(), inputType: getPort(in).Type}
		a.cloner = clone.For(a.inputType)
		a.completions = make(chan *asyncCall, max(o.InFlight, 1))
		if input := c.Node.Inputs[0]; (input.Key != nil || input.IsGlobal) && !o.OverlapKeys {
			a.lastCallByKey = map[string]*asyncCall{}
		}
		a.Description = operator.Description{Handlers: []graph.Handler{a.add}, IsCheckpointed: true}
		return a
	}, getPort(in))
	n.CanReject = true
	return addOutput(n, f.output)
}
