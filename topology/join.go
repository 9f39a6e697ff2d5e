package topology

import (
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/join"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// Pairs is a join condition on two inputs, such as [KeyedStream.Interval], to which Join, LeftJoin or OuterJoin is
// applied. A late record goes to [Pairs.Late] if the job reads that stream, and otherwise to the operator's Failures or
// the dead-letter topic.
type Pairs[K comparable, A, B any] struct {
	_       [0]*K
	_       [0]*A
	_       [0]*B
	pairing *pairing
}

// DropLate discards late records.
func (p Pairs[K, A, B]) DropLate() Pairs[K, A, B] {
	return Pairs[K, A, B]{pairing: p.pairing.withDroppedLate()}
}

// Late returns the late records of each input. The job must also join the same streams by the same condition, without
// DropLate. If the job does not read one of the two streams, those records go to the join's Failures or the dead-letter
// topic.
func (p Pairs[K, A, B]) Late() (KeyedStream[K, A], KeyedStream[K, B]) {
	left, right := p.pairing.getLateOutputs()
	return KeyedStream[K, A]{handle: left}, KeyedStream[K, B]{handle: right}
}

// Join emits the result of f for each pair of matching records.
func (p Pairs[K, A, B]) Join[Out any](f func(A, B) Out) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: p.pairing.addJoin(join.Outer{}, eraseBinary(f))}
}

// LeftJoin is Join that also calls f with nil for each unmatched left record, once no match can arrive. That result has
// the event time of the record or of its window, and holds back the watermark until it is emitted.
func (p Pairs[K, A, B]) LeftJoin[Out any](f func(A, *B) Out) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: p.pairing.addJoin(leftOuter, eraseOptionalSecond(f))}
}

// OuterJoin is LeftJoin for both inputs. It is for [KeyedStream.Interval] and [KeyedStream.SameWindow].
func (p Pairs[K, A, B]) OuterJoin[Out any](f func(*A, *B) Out) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: p.pairing.addJoin(bothOuter, eraseOptionalBoth(f))}
}

var (
	leftOuter = join.Outer{Left: true}
	bothOuter = join.Outer{Left: true, Right: true}
)

// pairing is the declaration behind a Pairs.
type pairing struct {
	pendingNode
	newJoin      func(join.Config) join.Join
	allowedOuter join.Outer
	isLookup     bool // the second input is loaded first, and does not hold the watermark back
	isAsOf       bool
	dropsLate    bool
}

// newPairing takes lateCondition, which describes the join if it can have late records, and is empty otherwise.
func newPairing(left, right handle, lateCondition string, allowedOuter join.Outer, newJoin func(join.Config) join.Join) *pairing {
	inputs := []*graph.Port{getPort(left), getPort(right)}
	pending := pendingNode{kind: graph.KindJoin, inputs: inputs, lateness: graph.Lateness{Condition: lateCondition}}
	return &pairing{pendingNode: pending, newJoin: newJoin, allowedOuter: allowedOuter}
}

func newIntervalPairing(left, right handle, lower, upper time.Duration) *pairing {
	if lower > upper || lower%time.Millisecond != 0 || upper%time.Millisecond != 0 {
		getJob(left).AddValidationError("an interval's bounds must be whole milliseconds, the lower first, got %v and %v", lower, upper)
	}
	return newPairing(left, right, fmt.Sprint("interval ", lower, " ", upper), bothOuter, func(config join.Config) join.Join {
		return join.Interval(config, lower.Milliseconds(), upper.Milliseconds())
	})
}

func newWindowPairing(left, right handle, assigner Assigner) *pairing {
	assigner.validate(getJob(left))
	if assigner.spec.Unit == window.Records {
		getJob(left).AddValidationError("two streams have no order between them, so they cannot share a count window")
	}
	return newPairing(left, right, assigner.getLateCondition(), bothOuter, func(config join.Config) join.Join {
		return join.SameWindow(config, assigner.spec)
	})
}

func newKeyPairing(left, right handle) *pairing {
	return newPairing(left, right, "", join.Outer{}, join.Unbounded)
}

func newLatestPairing(stream, table handle) *pairing {
	p := newPairing(stream, table, "", leftOuter, join.Latest)
	p.isLookup = true
	return p
}

func newAsOfPairing(stream, table handle) *pairing {
	getPort(table).MarkReadAsOf()
	p := newPairing(stream, table, "as of", leftOuter, join.AsOf)
	p.isAsOf = true
	return p
}

func (p *pairing) withDroppedLate() *pairing {
	dropping := *p
	dropping.dropsLate = true
	dropping.pendingNode = pendingNode{kind: p.kind, inputs: p.inputs}
	return &dropping
}

func (p *pairing) getLateOutputs() (left, right handle) {
	if p.lateness.Condition == "" {
		p.inputs[0].Node.Job.AddValidationError("the join has no late records, as it drops them or does not go by event time")
	}
	return p.getLateOutput(0), p.getLateOutput(1)
}

func (p *pairing) addJoin(outer join.Outer, f binaryFunction) handle {
	job := p.inputs[0].Node.Job
	f.validate(job, "the join")
	if outer.Left && !p.allowedOuter.Left || outer.Right && !p.allowedOuter.Right {
		job.AddValidationError("these pairs never show that a record has no partner: SameKey allows only Join, and Latest and AsOf only Join and LeftJoin")
	}
	out := p.complete(f.output, func(c *operator.Context, isRepeated bool) operator.Operator {
		joinOperator := p.newJoin(newJoinConfig(c, outer, f))
		second := newAssignHandler(c, 1, p.dropsLate, isRepeated, joinOperator.AddRight)
		if p.isLookup {
			second = operator.IsolateFromEarly(c, second)
		}
		return operator.WithHandlers(joinOperator.Operator, newAssignHandler(c, 0, p.dropsLate, isRepeated, joinOperator.AddLeft), second)
	})
	out.Node.HasLookupInput = p.isLookup
	out.Node.IgnoresLookupWatermark = p.isLookup
	out.Node.IsAsOfJoin = p.isAsOf
	out.Node.Accumulates = !p.isLookup
	return graph.NewHandle(out)
}

func newJoinConfig(c *operator.Context, outer join.Outer, f binaryFunction) join.Config {
	emit := c.BindOutput()
	out := f.output.New()
	return join.Config{
		Context: c, Outer: outer, LeftFormat: c.Node.Inputs[0].GetFormat(), RightFormat: c.Node.Inputs[1].GetFormat(),
		Emit: func(m *record.Meta, left, right erased.Pointer) {
			f.call(left, right, out)
			emit(m, out)
		},
	}
}

func addTableJoin(left, right handle, outer join.Outer, f binaryFunction) handle {
	f.validate(getJob(left), "the join of tables")
	pending := pendingNode{kind: graph.KindJoin, inputs: []*graph.Port{getPort(left), getPort(right)}}
	out := pending.complete(f.output, func(c *operator.Context, _ bool) operator.Operator {
		var tombstone record.Meta
		emit := c.BindOutput()
		joinOperator := join.Tables(newJoinConfig(c, outer, f), func(m *record.Meta) {
			tombstone = *m
			tombstone.IsTombstone = true
			emit(&tombstone, f.output.Zero())
		})
		op := operator.WithHandlers(joinOperator.Operator,
			operator.IsolateFromEarly(c, newAssignHandler(c, 0, false, false, joinOperator.AddLeft)),
			operator.IsolateFromEarly(c, newAssignHandler(c, 1, false, false, joinOperator.AddRight)),
		)
		if c.Node.Ports[0].IsReadAsOf {
			return operator.OrderByTime(c, op, true)
		}
		return op
	})
	out.Versioning = graph.ByLogOrder
	return graph.NewHandle(out)
}
