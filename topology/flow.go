// Package topology has the streams and operators that a job is made of.
//
// A job reads a stream from a source, passes it through operators and writes it to a sink:
//
//	lines := kafkaio.Read(job, "lines", codec.String)
//	counts := lines.FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower).Count()
//	kafkaio.Write(counts, "counts", codec.JSON)
//
// These calls only declare the job; package millrace runs it. A stream's type says how it is partitioned, so
// an operator that needs a key, such as [KeyedStream.Count], does not compile on a [Stream]. Other mistakes
// are reported with their file and line when the job is built.
//
// Each task calls the functions that you pass from one goroutine, but several tasks run at once, and after a crash
// a record is processed again.
//
// A function owns the record that it is given, and may change it. Where another operator or a state holds the same
// pointers, maps or slices, the function gets a deep copy.
package topology

// A job's package compiles every non-generic method of each stream type that it names, and every generic function that it
// calls. So the methods are one line each, the generic functions only wrap the user's function in a closure over
// erased.Pointer, and the operators are not generic.

import (
	"math"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
)

// Job is a graph of operators.
type Job graph.Job

// NewJob returns an empty job. Its name is its consumer group, and begins the names of its internal topics.
func NewJob(name string) *Job { return (*Job)(graph.NewJob(name)) }

// Flow is a [Stream], a [KeyedStream] or a [GlobalStream] of T. Sinks take any of the three.
type Flow[T any] interface{ element(T) }

// onDemand is the constraint of a type parameter that is always inferred. A method that has one is compiled, together with
// the types that it returns, only where it is called.
type onDemand interface{ struct{} }

// handle is embedded in each stream type, where other packages of the library reach it through package graph.
type handle = graph.Handle

func getPort(h handle) *graph.Port { return graph.GetRef(h).Port }

func getJob(h handle) *graph.Job { return graph.GetRef(h).Node.Job }

// addNode appends an operator that reads in.
func addNode(kind string, factory operator.Factory, in ...*graph.Port) *graph.Node {
	return in[0].Node.Job.Add(&graph.Node{Kind: kind, Inputs: in, Definition: operator.Define(factory)})
}

// addOutput gives n its main output, partitioned like its first input.
func addOutput(n *graph.Node, valueType *erased.Type) handle {
	return graph.NewHandle(n.AddPort("", valueType, n.Inputs[0]))
}

// newSideOutputHandle returns the handle of a stream that comes from a secondary output of node.
func newSideOutputHandle(port *graph.Port, node *graph.Node) handle {
	return graph.Ref{Port: port, Node: node, IsSideOutput: true}.ToHandle()
}

// getOwnNode returns the operator that the option called method applies to.
func getOwnNode(h handle, method string) *graph.Node {
	ref := graph.GetRef(h)
	if ref.IsSideOutput {
		ref.Node.Job.AddValidationError("%s is called on a side output, which has no operator of its own; "+
			"call it on the main output of %s at %s, or on the operator or the sink that reads the side output", method, ref.Node.Label(), ref.Node.FormatSite())
	}
	return ref.Node
}

func setName(h handle, name string) handle {
	node := getOwnNode(h, "WithName")
	if name == "" {
		node.Job.AddValidationError("the name is empty")
	}
	node.Name = name
	return h
}

func setParallelism(h handle, taskCount int) handle {
	node := getOwnNode(h, "WithParallelism")
	if taskCount < 1 || taskCount > math.MaxInt16 {
		node.Job.AddValidationError("parallelism must be from 1 to %d, got %d", math.MaxInt16, taskCount)
		return h
	}
	node.Parallelism = int32(taskCount)
	return h
}

//go:noinline
func setFormat(h handle, format serde.Format) handle {
	port := getPort(h)
	if mainPort := port.Node.Ports[0]; mainPort.TablePort == port {
		port = mainPort // the aggregate's state and its table both take the format of its main output
	}
	port.Format = &format
	return h
}

// Sink is an operator that writes a stream.
type Sink struct{ handle }

// WithName names the sink in metrics, logs, dead letters and the dashboard.
func (s Sink) WithName(name string) Sink { return Sink{setName(s.handle, name)} }
