// Package graph holds a job as the user declared it: its nodes (operators), and the ports (outputs) that connect them.
// Package plan splits the graph into stages, and package operator defines how a node runs.
package graph

import (
	"fmt"
	"sync"

	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/watermark"
)

// Job is a graph of operators.
type Job struct {
	name  string
	nodes []*Node // in topological order
	errs  []declarationError

	declarations Declarations
	// mu guards Complete, since several instances in one process may run the same job.
	mu sync.Mutex
}

// declarationError is a validation error and the call that caused it. Its site is formatted once all nodes are known.
type declarationError struct {
	stack callsite.Stack
	err   error
}

// NewJob returns an empty job.
func NewJob(name string) *Job { return &Job{name: name} }

// Name returns the job's name.
func (j *Job) Name() string { return j.name }

// Nodes returns the operators in topological order.
func (j *Job) Nodes() []*Node { return j.nodes }

// AddValidationError records an error in the job's declaration, prefixed with the user's file and line.
func (j *Job) AddValidationError(format string, args ...any) {
	j.errs = append(j.errs, declarationError{stack: callsite.Capture(), err: fmt.Errorf(format, args...)})
}

// Add appends n to the job, and records the user's call site in it.
func (j *Job) Add(n *Node) *Node {
	n.Job = j
	n.RecordSite()
	for _, input := range n.Inputs {
		other := input.Node.Job
		if other == j {
			continue
		}
		message := fmt.Sprintf("%s joins streams of the jobs %q and %q; a stream can be used only in the job that made it",
			n.Kind, j.name, other.name)
		j.AddValidationError("%s", message)
		other.AddValidationError("%s", message)
	}
	j.nodes = append(j.nodes, n)
	return n
}

// The values of [Node.Kind] that the graph and the plan depend on. The manifest stores kinds, so they cannot change.
const (
	KindProcess = "process"
	KindWindow  = "window"
	KindJoin    = "join"
	KindTable   = "table"
	KindUnkeyed = "unkeyed"
	// KindParallelism is a shuffle that the plan inserts where the parallelism changes.
	KindParallelism = "parallelism"
)

// Handler receives one record of a stream. value is valid only during the call, and must not be written. A source's
// handler receives a *record.Record.
type Handler func(m *record.Meta, value erased.Pointer)

// Node is one operator.
type Node struct {
	Job         *Job
	Kind        string // the API function that created the node; also its default name
	Name        string
	Site        string         // the user's file and line; an error message uses FormatSite
	Stack       callsite.Stack // the call at Site, and its callers
	Inputs      []*Port
	Ports       []*Port // the main output comes first
	Parallelism int32

	// IsCopartitioned says that the inputs must be partitioned alike, so the operator starts a stage.
	IsCopartitioned bool
	// HasLookupInput says that the second input is loaded before the first is read.
	HasLookupInput bool
	// IgnoresLookupWatermark says that the second input does not hold back the watermark.
	IgnoresLookupWatermark bool
	// IsAsOfJoin says that the operator is an as-of join, whose table is the second input.
	IsAsOfJoin bool
	// Accumulates says that the operator skips early results, which it would count in addition to the final one.
	Accumulates bool
	// WritesNullKeys says that no record of a sink has a key.
	WritesNullKeys bool
	// CanReject says that the operator can reject a record.
	CanReject bool
	// IsPrepartitioned says that the operator relies on its source topic's partitioning, so its stage must never gain tasks.
	IsPrepartitioned bool

	Source          *Source
	Topics          []string // the topics that a source reads, each in a separate stage
	Serdes          *Serdes  // a source's or sink's formats
	SinkTopic       string   // the topic written, if it is fixed
	Route           Route    // set on a repartition
	EventTime       *watermark.Policy
	OutputDirectory string // the directory that a file sink writes
	// AccumulatorFormat has the type and the format of a window function's accumulators.
	AccumulatorFormat serde.Format
	// Lateness is set on a window or a join that has late records.
	Lateness Lateness

	// Definition is an *operator.Definition, which says how the node runs. A repartition has none.
	Definition any
}

// Label returns the operator's name.
func (n *Node) Label() string {
	if n.Name != "" {
		return n.Name
	}
	return n.Kind
}

// StreamCount returns the number of leading inputs that are record streams, which excludes a lookup input.
func (n *Node) StreamCount() int {
	if n.HasLookupInput {
		return 1
	}
	return len(n.Inputs)
}
