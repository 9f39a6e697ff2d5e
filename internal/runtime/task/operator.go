package task

import (
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/watermark"
)

// chainedOperator is one of a task's operators, with its own progress.
type chainedOperator struct {
	operator.Operator // nil until construct returns
	*operator.Context
	plan     *plan.Operator
	upstream []*chainedOperator // by input; nil where that input is in another stage
	input    *input
	// description is that of Operator.
	description operator.Description
	isOpen      bool
	recordCount int64 // input records since the task opened

	completedWatermark int64 // the last watermark for which Advance has returned true
	targetWatermark    int64 // the watermark of the Advance in progress, if isFiring
	isFiring           bool
	outputProgress     record.Progress // the progress that downstream operators see
	isIdle             bool
}

func (t *Task) newOperator(p *plan.Operator, saved map[string]changelog.Operator) *chainedOperator {
	op := &chainedOperator{plan: p, completedWatermark: record.MinTime, outputProgress: record.MinProgress}
	for _, f := range p.Feeds {
		var from *chainedOperator
		if f.From != nil {
			from = t.operators[slices.Index(t.Stage.Operators, f.From)]
		}
		op.upstream = append(op.upstream, from)
	}
	op.Context = operator.NewContext(t.newOperatorConfig(op, saved[p.ID].Saved), t.Store, &t.now)
	if p.Reads != nil {
		op.input = t.inputs[slices.Index(t.Stage.Inputs, p.Reads)]
	}
	if s, ok := saved[p.ID]; ok {
		copy(op.Ended, s.Ended)
		if op.Generator != nil {
			op.Generator.Restore(s)
		} else {
			op.completeWatermark(s.Watermark)
		}
	}
	op.Watermark = op.completedWatermark
	if p.DrainsTimeQueue {
		// A firing operator completes Advance before it receives a record, which empties the queue first.
		op.isFiring = true
		op.targetWatermark = op.completedWatermark
		t.firingCount++
	}
	return op
}

func (t *Task) newOperatorConfig(op *chainedOperator, saved []byte) operator.Config {
	p := op.plan
	c := operator.Config{
		Host: t, Node: p.Node, Logger: t.Logger.With("operator", p.Node.Label()),
		Index: len(t.operators), RunningIndex: &t.runningIndex,
		Consumers: t.listConsumers, StoredNames: p.StoredNames, Saved: saved,
		IsBatch: t.Stage.Plan.Batch, IsBrokerless: t.Stage.Plan.IsBrokerless,
		HasEventTime: p.HasEventTime, IsWatermarkStatic: p.IsWatermarkStatic,
		IsBounded: p.IsBounded, DrainsTimeQueue: p.DrainsTimeQueue,
		Stage: t.Stage.Name, Partition: t.Partition, InitialPartitionCount: t.Stage.InitialTaskCount,
		Registry: t.Stage.Plan.Registry, IsText: p.OutputDirectory != "", OutputDirectory: p.OutputDirectory,
	}
	if source := t.Stage.Source(); source != nil {
		c.Topic = source.Name
		c.IsText = c.IsText || p.Node.Source != nil && source.Local != nil
	}
	if sink, ok := t.Stage.FileSink(p); ok {
		c.Stage = sink.Label(t.Stage.Name)
	}
	if c.IsBrokerless && c.OutputDirectory != "" {
		c.OutputDirectory = files.GetStagingDirectory(c.OutputDirectory)
	}
	if len(p.Feeds) == 1 && p.Feeds[0].From != nil && p.Feeds[0].Port.Name == "" && t.isOnlyConsumer(p) {
		upstream := op.upstream[0]
		followsSource := upstream.Node.Source != nil && !upstream.Node.Source.IsSlice()
		c.ReadsSourceDirectly = followsSource || upstream.ReadsSourceDirectly && upstream.Node.EventTime != nil
	}
	if slices.Contains(t.Stage.Generators(), p) {
		c.Generator = watermark.NewGenerator(*p.Node.EventTime)
	}
	return c
}

// isOnlyConsumer reports whether p is the only consumer of its input. Another consumer would receive a replayed dead
// letter a second time.
func (t *Task) isOnlyConsumer(p *plan.Operator) bool {
	return !slices.ContainsFunc(t.Stage.Operators, func(o *plan.Operator) bool { return o != p && slices.Contains(o.Feeds, p.Feeds[0]) })
}

// listConsumers returns the handlers in this task that read p.
func (t *Task) listConsumers(p *graph.Port) []graph.Handler {
	var handlers []graph.Handler
	for _, op := range t.operators {
		for i, f := range op.plan.Feeds {
			if f.Port == p && f.From != nil {
				handler := op.description.Handlers[i].WithCounter(&op.recordCount)
				if since := t.getSince(op, i); since > 0 {
					handler = handler.WithTimestampFilter(since)
				}
				handlers = append(handlers, handler)
			}
		}
	}
	return handlers
}

// getSince returns the Kafka timestamp before which one input of op skips records, or zero.
func (t *Task) getSince(op *chainedOperator, input int) int64 {
	if slices.Contains(op.plan.LimitedInputs, input) {
		return t.Stage.Plan.Since
	}
	return 0
}

// construct creates the operator. The consumers of its outputs must be constructed already.
func (op *chainedOperator) construct(t *Task) (err error) {
	switch {
	case op.plan.Sends != nil:
		op.Operator, err = t.newSender(op)
	case op.Node.Route != "":
		op.Operator, err = t.newReceiver(op)
	default:
		op.Operator, err = operator.New(op.Context)
	}
	if err != nil {
		return err
	}
	op.description = op.Describe()
	if op.plan.Node.Route != "" {
		return nil
	}
	if addPartial := op.description.AddPartial; addPartial != nil {
		t.partialHandlers[partialID(op.StoredNames.Operator)] = func(m *record.Meta, value []byte) error {
			op.recordCount++
			return addPartial(m, value)
		}
	}
	if op.input != nil {
		emit := op.description.Handlers[0]
		if since := t.getSince(op, 0); since > 0 {
			emit = emit.WithTimestampFilter(since)
		}
		op.input.sources = slices.Insert(op.input.sources, 0, sourceHandler{emit, &op.recordCount})
	}
	before := len(t.states)
	for _, s := range op.Scopes {
		t.states = append(t.states, s.States...)
	}
	if !slices.EqualFunc(t.states[before:], op.plan.States, func(a, b *store.State) bool { return a.Name == b.Name }) {
		op.AddValidationError(fmt.Errorf("the setup function declared other state for task %v than when the job was built; "+
			"it must declare the same every time", t.ID()))
	}
	return op.Err()
}

// newReceiver connects the frames of a repartition to the operators that read it.
func (t *Task) newReceiver(op *chainedOperator) (operator.Operator, error) {
	port := op.Node.Ports[0]
	decode, encoding, err := port.NewDecoder(graph.FanOut(t.listConsumers(port)))
	encoding.Bind(op.input.plan.Encoding)
	op.input.decode = decode
	op.input.receiver = op
	return new(operator.Base), err
}

func (op *chainedOperator) runCloseHook() {
	defer func() {
		if r := recover(); r != nil {
			op.Logger.Error("a close hook panicked", "panic", r)
		}
	}()
	op.Scope.Meta = nil
	if err := op.Close(); err != nil {
		op.Logger.Error("a close hook failed", "error", err)
	}
}

// buildCheckpoint returns the operator's progress, and false if that can be derived from its inputs and need not be stored.
func (op *chainedOperator) buildCheckpoint() (changelog.Operator, bool) {
	c := changelog.Operator{Watermark: op.completedWatermark}
	if op.Generator != nil {
		c = op.Generator.Save()
	} else if slices.Contains(op.Ended, true) {
		c.Ended = op.Ended
	}
	c.Saved = op.Save()
	return c, op.Generator != nil || op.description.IsCheckpointed
}
