package plan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/state/store"
)

// UsageError reports an option that would have no effect on the job.
type UsageError struct{ error }

// The kind of the state in which a join keeps a table, and that state's name for the first input.
const (
	tableStateKind = "table"
	leftTableState = "left"
)

// edge is one input of a node.
type edge struct {
	node  *graph.Node
	input int
}

// tableAnalysis finds what feeds a table or broadcast state. Options.Since does not apply to that, since a row that was
// written before a time is still in the table after it.
type tableAnalysis struct {
	*builder
	states     map[*graph.Node][]*store.State
	feedsTable map[*graph.Node]bool
	// limitedEdges holds the edges at which a branch that feeds no table leaves a stream that does.
	limitedEdges map[edge]bool
}

// limitSources applies Options.Since to every Kafka source, and every branch of one, that feeds no table.
func (b *builder) limitSources() error {
	p := b.plan
	a := &tableAnalysis{
		builder:      b,
		states:       map[*graph.Node][]*store.State{},
		feedsTable:   map[*graph.Node]bool{},
		limitedEdges: map[edge]bool{},
	}
	for op := range p.allOperators() {
		a.states[op.Node] = op.States
	}
	for _, n := range slices.Backward(b.nodes) {
		for i, in := range b.inputs[n] {
			a.feedsTable[in.Node] = a.feedsTable[in.Node] || a.feedsTable[n] || a.isTableInput(edge{n, i})
		}
	}
	hasEffect := false
	for _, s := range p.Stages {
		if src := s.Source(); src != nil && src.Topic != "" {
			isLimited, err := a.limitStage(s)
			if err != nil && p.Since != 0 {
				return err
			}
			hasEffect = hasEffect || isLimited
		}
	}
	if p.Since != 0 && !hasEffect {
		return UsageError{errors.New("-since would have no effect: every topic that the job reads feeds a table or broadcast state, and those are read from their beginning; " +
			"remove -since, or read a topic with kafkaio.FromTime")}
	}
	return nil
}

// limitStage applies Options.Since to a source stage, and reports whether it limits any operator there.
func (a *tableAnalysis) limitStage(s *Stage) (isLimited bool, err error) {
	readsTable := false
	for _, op := range s.Operators {
		switch n := op.Node; {
		case n.Source == nil:
		case n.Ports[0].NeedsRepartition:
			readsTable = true
		case a.feedsTable[n]:
			readsTable = true
			err = cmp.Or(err, a.findBranches(n, nil))
		default:
			op.LimitedInputs = []int{0}
		}
	}
	for _, op := range s.Operators {
		for i, f := range op.Feeds {
			if f.From != nil && a.limitedEdges[edge{op.Node, i}] {
				op.LimitedInputs = append(op.LimitedInputs, i)
			}
		}
		isLimited = isLimited || op.LimitedInputs != nil
	}
	if !readsTable {
		// The source can seek, and its own filter is enough.
		s.Source().Start = cmp.Or(a.plan.Since, s.Source().Start)
		for _, op := range s.Operators {
			op.LimitedInputs = nil
		}
	}
	return isLimited, err
}

// findBranches walks from n, which feeds a table, to the branches that do not. barrier is the first repartition or
// stateful operator on the way, after which a record no longer corresponds to one Kafka record.
func (a *tableAnalysis) findBranches(n, barrier *graph.Node) (err error) {
	if barrier == nil && (n.Route != "" || len(a.states[n]) > 0) {
		barrier = n
	}
	for _, consumer := range a.listConsumers(n) {
		for i, in := range a.inputs[consumer] {
			e := edge{consumer, i}
			switch {
			case in.Node != n || a.isTableInput(e):
			case a.feedsTable[consumer]:
				err = cmp.Or(err, a.findBranches(consumer, barrier))
			case barrier == nil:
				a.limitedEdges[e] = true
			case in.Name == "":
				err = cmp.Or(err, newNodeError(consumer, "-since cannot apply to this step: its input also feeds a table or broadcast state, which needs the whole topic, and the two share %s at %s; "+
					"give the table its own call of kafkaio.Read, or remove -since",
					barrier.Label(), formatOtherSite(consumer, barrier)))
			}
		}
	}
	return err
}

// isTableInput reports whether an edge carries the updates of a table or of broadcast state.
func (a *tableAnalysis) isTableInput(e edge) bool {
	if e.node.Route == graph.Broadcast || e.node.Kind == graph.KindTable || e.node.HasLookupInput && e.input == 1 {
		return true
	}
	// A join keeps its first input as a table only if both are tables.
	return slices.ContainsFunc(a.states[e.node], func(st *store.State) bool {
		return st.Kind == tableStateKind && (e.input == 1 || st.Name == leftTableState)
	})
}
