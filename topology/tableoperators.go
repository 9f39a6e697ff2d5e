package topology

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// The indexes of the fields of Change.
const changeValueField, changeDeletedField = 0, 1

func getTable(stream handle) handle {
	ref := graph.GetRef(stream)
	return ref.WithPort(cmp.Or(ref.Port.TablePort, ref.Port))
}

func addChanges(table handle, changeType *erased.Type) handle {
	in := getPort(table)
	if in.NeedsRepartition {
		in = addRepartition("key-by", graph.ByKey, in)
	}
	out := addNode("changes", func(c *operator.Context) operator.Operator {
		var outputMeta record.Meta
		emit := c.BindOutput()
		change := changeType.New()
		changeValue := changeType.Field(changeValueField).In(change)
		isDeleted := changeType.Field(changeDeletedField).In(change).(*bool)
		return operator.FromHandlers(func(m *record.Meta, value erased.Pointer) {
			outputMeta = *m
			outputMeta.IsTombstone = false
			if c.IsBatch {
				outputMeta.Flags |= record.LogOrdered
			}
			in.Type.Assign(changeValue, value)
			*isDeleted = m.IsTombstone
			emit(&outputMeta, change)
		})
	}, in).AddPort("", changeType, in)
	out.TransfersOwnership = true
	out.IsChangelog = true
	return graph.NewHandle(out)
}

func addFromChanges(changes handle) handle {
	in := getPort(changes)
	valueField := in.Type.Field(changeValueField)
	deletedField := in.Type.Field(changeDeletedField)
	out := addNode(graph.KindTable, func(c *operator.Context) operator.Operator {
		var outputMeta record.Meta
		emit := c.BindOutput()
		return operator.FromHandlers(func(m *record.Meta, change erased.Pointer) {
			outputMeta = *m
			outputMeta.IsTombstone = *deletedField.In(change).(*bool)
			emit(&outputMeta, valueField.In(change))
		})
	}, in).AddPort("", valueField.Type, in)
	out.TransfersOwnership = true
	return graph.NewHandle(out)
}

func getStateTable(of handle, state string, valueType *erased.Type) handle {
	ref := graph.GetRef(of)
	n := ref.Node
	if n.Route != "" {
		n.Job.AddValidationError("%s has no state", n.Label())
	}
	if out := n.Ports[0]; out.State == state && out.Type == valueType {
		return graph.NewHandle(out)
	}
	port := n.Port(formatStatePortName(state))
	if port == nil {
		port = addStatePort(n, state, valueType, ref.Port)
	}
	if port.Type != valueType {
		n.Job.AddValidationError("state %q is read as both %v and %v", state, port.Type, valueType)
	}
	return graph.NewHandle(port)
}

func formatStatePortName(state string) string { return "#state " + state }

// addStatePort gives n an output with the changes of one of its value states.
func addStatePort(n *graph.Node, state string, valueType *erased.Type, partitionedLike *graph.Port) *graph.Port {
	port := n.AddPort(formatStatePortName(state), valueType, partitionedLike)
	port.State = state
	port.Versioning = graph.ByLogOrder
	if n.Route == "" {
		definition := operator.GetDefinition(n)
		definition.StateObservers = append(definition.StateObservers, func(c *operator.Context) error { return observeState(c, port) })
	}
	return port
}

// observeState emits each change of the state that port mirrors.
func observeState(c *operator.Context, port *graph.Port) error {
	if c.Node.Ports[0].TablePort == port {
		return nil // a rolling aggregate emits its own results and deletions
	}
	index := slices.IndexFunc(c.Scope.States, func(st *store.State) bool {
		return st.Name == port.State && st.Kind == "value" && st.Format.Type == port.Type
	})
	if index < 0 {
		return fmt.Errorf("StateTable needs a value state %q of type %v, and the operator has none", port.State, port.Type)
	}
	if consumers := c.Consumers(port); len(consumers) > 0 {
		c.Scope.States[index].OnChange = newChangeEmitter(c, consumers)
	}
	return nil
}

// newChangeEmitter returns the function that passes a change of a value state to consumers.
func newChangeEmitter(c *operator.Context, consumers []graph.Handler) func(key []byte, value erased.Pointer, isPresent bool) {
	var outputMeta record.Meta
	emit := graph.FanOut(consumers)
	return func(key []byte, value erased.Pointer, isPresent bool) {
		outputMeta = record.Meta{Key: key, Time: record.NoTime, IsTombstone: !isPresent}
		if c.Scope.Meta != nil {
			outputMeta.Time = c.Scope.Meta.Time
			outputMeta.Origin = c.Scope.Meta.Origin
		} else if c.Watermark != record.MinTime {
			outputMeta.Time = record.AddTime(c.Watermark, 1) // an expiry happens now
		}
		emit(&outputMeta, value)
		c.EnterUserCode()
	}
}

func addTableEventTime(table handle, at timeFunction, disorder time.Duration, options []TimeOption) handle {
	ref := graph.GetRef(table)
	if !ref.Port.NeedsRepartition {
		ref.Node.Job.AddValidationError("the table has the event time of the stream that it was made from; declare it there")
	}
	if at.isNil {
		return ref.WithPort(addEventTimeNode(ref.Port, disorder, options, openKafkaTimestamper))
	}
	deletionLag, options := cutDeletionLag(ref.Node.Job, options)
	port := addEventTimeNode(ref.Port, disorder, options, func(c *operator.Context) (timestamper, operator.Operator) {
		return openDeletionTimestamper(c, at, deletionLag)
	})
	port.Versioning = graph.ByLogOrderOfDeletions
	return ref.WithPort(port)
}

func openKafkaTimestamper(*operator.Context) (timestamper, operator.Operator) {
	return func(m *record.Meta, _ erased.Pointer) (int64, bool) {
		if m.KafkaTime() < 0 {
			return record.NoTime, false
		}
		return m.KafkaTime(), false
	}, new(operator.Base)
}
