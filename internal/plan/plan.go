// Package plan splits a job into stages, names them, validates the job, and checks it against the manifest of its
// previous release.
//
// [Build] needs only the job and its options. [Plan.Resolve] then takes the cluster's partition counts and the previous
// [Manifest], and fixes the stages' names and task counts. [Plan.NextManifest] returns the manifest to store.
//
// Stages, operators, states and fields keep their stored names across releases, so a rename moves no data. A step, in the
// public API and in messages, is an operator.
package plan

import (
	"iter"
	"slices"
	"sync/atomic"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// Plan is a job split into stages. It can run after Resolve.
type Plan struct {
	JobName string
	Stages  []*Stage // in topological order
	// MaxBytes is the maximum record size of each output topic, where that is known.
	MaxBytes map[string]int
	// FrameCleanup says how consumed frames are deleted, by repartition topic. An absent topic is Trimmed.
	FrameCleanup map[string]FrameCleanup
	// IsBrokerless says that the job uses no topic, and runs without a broker.
	IsBrokerless bool
	// RegistryUser is a source or sink whose format needs the schema registry, if there is one. The caller must then
	// set Registry.
	RegistryUser *graph.Node
	Registry     *codec.Registry
	Options

	declarations *graph.Declarations
	fieldEdits   []typeschema.Edit
}

// Stage is the operators between repartitions, which run fused in one task per partition.
type Stage struct {
	Plan      *Plan
	Name      string
	Inputs    []*Input
	Operators []*Operator // in topological order
	// Parallelism is the number of tasks that the job sets, or zero.
	Parallelism int32
	// InitialTaskCount is how many tasks the stage had at the job's first start.
	InitialTaskCount int32
	// Files has the size of each file that the stage reads.
	Files map[string]int64
	// Dropped lists the states that earlier releases had and this one does not.
	Dropped []DroppedState
	// Since is the Kafka timestamp before which the stage's source skipped records at its first start, or zero.
	Since int64
	// FileSinks has the operators that write files, and RemovedSinkIDs the ids of those that earlier releases had.
	FileSinks      []FileSink
	RemovedSinkIDs []string

	taskCount atomic.Int32
}

// Input is a topic, a slice or a set of files that a stage reads.
type Input struct {
	Stage  *Stage
	Source *graph.Source // nil for a repartition

	// The remaining fields describe a repartition.
	Node     *graph.Node
	Side     string // distinguishes the stage's inputs in their topic names
	Senders  []*Stage
	Encoding store.Encoding
	// OnlyConsumer is the only operator that reads the input, if there is just one. It may combine records before they
	// are sent.
	OnlyConsumer *graph.Node
	// Prerequisite is an input that must be loaded before this one is read, or nil.
	Prerequisite *Input
	// IsWatermarkIgnored says that the input does not hold back the watermark.
	IsWatermarkIgnored bool
}

// Operator is a node's occurrence in one stage.
type Operator struct {
	Node *graph.Node
	// ID identifies the operator in a checkpoint, and is unique in its stage.
	ID string
	// StoredNames has the names under which it keeps its state.
	StoredNames store.Names
	// Feeds has an element for each of the node's inputs, which is zero if that input is in another stage.
	Feeds []Feed
	// Reads is set on an operator that reads a stage's input, and Sends on one that writes frames.
	Reads, Sends *Input
	// IsBounded says, by input, whether it is bounded.
	IsBounded []bool
	// HasEventTime says that its input has event time, and IsWatermarkStatic that its watermark does not
	// advance before the end of input.
	HasEventTime, IsWatermarkStatic bool
	// OutputDirectory is the directory that it writes, if any.
	OutputDirectory string
	States          []*store.State
	// LimitedInputs lists the inputs at which the operator skips what precedes Options.Since, because its stage reads
	// the whole topic for a table. A source has the one input 0.
	LimitedInputs []int
	// MergedGenerators lists, for a watermark generator, the other generators whose watermarks are merged with its own
	// downstream.
	MergedGenerators []Generator
	// DrainsTimeQueue says that an earlier release queued records in event-time order for an as-of join that the job no
	// longer has.
	DrainsTimeQueue bool

	// declareStates opens the operator without a task, and returns its states.
	declareStates func(drainsTimeQueue bool) ([]*store.State, error)
}

// Feed is an output of an earlier operator in the same stage.
type Feed struct {
	From *Operator
	Port *graph.Port
}

// Generator is a watermark generator in a source stage.
type Generator struct {
	Stage    *Stage
	Operator *Operator
}

// TaskCount returns the stage's number of tasks.
func (s *Stage) TaskCount() int32 { return s.taskCount.Load() }

// GrowTaskCount raises the number of a source stage's tasks, as its topic gains partitions.
func (s *Stage) GrowTaskCount(n int32) { s.taskCount.Store(max(n, s.TaskCount())) }

// Source returns the stage's source, or nil if it reads repartitions.
func (s *Stage) Source() *graph.Source { return s.Inputs[0].Source }

// IsStateful reports whether any of the stage's operators keeps state.
func (s *Stage) IsStateful() bool {
	return slices.ContainsFunc(s.Operators, func(op *Operator) bool { return len(op.States) > 0 })
}

// FeedsLookup reports whether some input waits for the stage to emit all that its sources held at the job's first start.
func (s *Stage) FeedsLookup() bool {
	return slices.ContainsFunc(s.Operators, func(op *Operator) bool {
		return op.Sends != nil && (op.Sends.Stage.Inputs[0].Prerequisite == op.Sends || op.Sends.Stage.FeedsLookup())
	})
}

// Generators returns the stage's watermark generators. There are none in batch mode, or for files, which have no
// event-time order between them. In both cases the watermark does not advance before the end of input.
func (s *Stage) Generators() []*Operator {
	source := s.Source()
	if source == nil || s.Plan.Batch {
		return nil
	}
	if source.Local != nil && !source.IsSlice() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Operators), func(op *Operator) bool { return op.Node.EventTime == nil })
}

// OffsetCommitPartitions returns the partitions on which one of the stage's tasks commits offsets: its inputs, or its
// changelog if it reads nothing from Kafka.
func (s *Stage) OffsetCommitPartitions(partition int32) []record.Partition {
	var partitions []record.Partition
	for _, in := range s.Inputs {
		topic := in.Topic()
		if topic == "" {
			topic = s.ChangelogTopic()
		}
		partitions = append(partitions, record.Partition{Topic: topic, Index: partition})
	}
	return partitions
}

// Stage returns the stage of that name, or nil.
func (p *Plan) Stage(name string) *Stage {
	for _, s := range p.Stages {
		if s.Name == name {
			return s
		}
	}
	return nil
}

// Tasks returns all the job's tasks.
func (p *Plan) Tasks() []record.TaskID {
	var ids []record.TaskID
	for _, s := range p.Stages {
		for i := range s.TaskCount() {
			ids = append(ids, record.TaskID{Stage: s.Name, Partition: i})
		}
	}
	return ids
}

// IsStateful reports whether any operator of the job keeps state.
func (p *Plan) IsStateful() bool { return slices.ContainsFunc(p.Stages, (*Stage).IsStateful) }

// IsBounded reports whether all of the job's sources can end.
func (p *Plan) IsBounded() bool {
	return p.MayEnd || !slices.ContainsFunc(p.Stages, func(s *Stage) bool { return s.Source() != nil && !s.Source().Bounded })
}

// allOperators yields the operators of every stage.
func (p *Plan) allOperators() iter.Seq[*Operator] {
	return func(yield func(*Operator) bool) {
		for _, s := range p.Stages {
			for _, op := range s.Operators {
				if !yield(op) {
					return
				}
			}
		}
	}
}
