package plan

import (
	"slices"
	"strconv"

	"github.com/millrace-go/millrace/internal/graph"
)

// splitStages creates a stage for each source topic, for each co-partitioned operator's inputs, and for each other
// repartition.
func (b *builder) splitStages() error {
	inputsByNode := map[*graph.Node][]*Input{}
	for _, n := range b.nodes {
		switch {
		case n.Source != nil:
			for _, topic := range n.Topics {
				in, err := b.addSourceInput(n, topic)
				if err != nil {
					return err
				}
				inputsByNode[n] = append(inputsByNode[n], in)
			}
		case n.Route != "" && !b.listConsumers(n)[0].IsCopartitioned:
			inputsByNode[n] = b.addStage(&Input{Node: n})
			if consumers := b.listConsumers(n); len(consumers) == 1 && !b.plan.NoCombiners {
				inputsByNode[n][0].OnlyConsumer = consumers[0]
			}
		case n.IsCopartitioned:
			var inputs []*Input
			for i, p := range b.inputs[n] {
				in := &Input{Node: p.Node, Side: strconv.Itoa(i + 1), IsWatermarkIgnored: n.IgnoresLookupWatermark && i == 1}
				inputsByNode[p.Node] = []*Input{in}
				inputs = append(inputs, in)
			}
			b.addStage(inputs...)
			if n.HasLookupInput {
				inputs[0].Prerequisite = inputs[1]
			}
		}
	}
	for _, s := range b.plan.Stages {
		b.assignOperators(s, inputsByNode)
	}
	return nil
}

// addSourceInput returns the input that reads topic, which is empty for a slice or files. A consumer group has one
// offset per partition, so all sources of one topic share an input.
func (b *builder) addSourceInput(n *graph.Node, topic string) (*Input, error) {
	src := b.plan.applyToSource(*n.Source, topic)
	i := slices.IndexFunc(b.plan.Stages, func(s *Stage) bool { return topic != "" && s.Source() != nil && s.Source().Name == topic })
	if i < 0 {
		return b.addStage(&Input{Source: &src})[0], nil
	}
	if *b.plan.Stages[i].Source() != src {
		firstIndex := slices.IndexFunc(b.nodes, func(other *graph.Node) bool { return slices.Contains(other.Topics, topic) })
		return nil, newNodeError(n, "topic %q is read twice with different options, first at %s; a job has one position in each topic",
			topic, formatOtherSite(n, b.nodes[firstIndex]))
	}
	return b.plan.Stages[i].Inputs[0], nil
}

func (b *builder) addStage(inputs ...*Input) []*Input {
	s := &Stage{Plan: b.plan, Inputs: inputs}
	for _, in := range inputs {
		in.Stage = s
	}
	b.plan.Stages = append(b.plan.Stages, s)
	return inputs
}

// assignOperators adds to s every node that its inputs reach. A node after a non-keyed union is in several stages.
func (b *builder) assignOperators(s *Stage, inputsByNode map[*graph.Node][]*Input) {
	operators := map[*graph.Node]*Operator{}
	for _, n := range b.nodes {
		op := &Operator{Node: n}
		if i := slices.IndexFunc(inputsByNode[n], func(in *Input) bool { return in.Stage == s }); i >= 0 {
			op.Reads = inputsByNode[n][i]
		} else {
			for _, p := range b.inputs[n] {
				op.Feeds = append(op.Feeds, Feed{operators[p.Node], p})
			}
			if !slices.ContainsFunc(op.Feeds, func(f Feed) bool { return f.From != nil }) {
				continue
			}
			if n.Route != "" {
				op.Sends = inputsByNode[n][0]
				op.Sends.Senders = append(op.Sends.Senders, s)
			}
		}
		if op.Sends == nil {
			operators[n] = op
		}
		s.Operators = append(s.Operators, op)
	}
}

// resolveParallelism sets each stage's parallelism from that of its operators, and rejects conflicts.
func (b *builder) resolveParallelism() error {
	for _, s := range b.plan.Stages {
		var first *graph.Node
		isGlobal := slices.ContainsFunc(s.Inputs, func(in *Input) bool { return in.Node != nil && in.Node.Route == graph.ToGlobal })
		for _, op := range s.Operators {
			switch n := op.Node; {
			case n.Parallelism == 0 || op.Sends != nil || n.Source != nil:
			case isGlobal && n.Parallelism != 1:
				return newNodeError(n, "a global step runs as one task, so its parallelism cannot be %d", n.Parallelism)
			case s.Source() != nil:
				return newNodeError(n, "the step runs in its source's tasks, one per partition, so it cannot set a parallelism; "+
					"repartition with .KeyBy(key) before it")
			case first != nil && first.Parallelism != n.Parallelism:
				return newNodeError(n, "parallelism %d conflicts with %d at %s; steps with no repartition between them share their tasks",
					n.Parallelism, first.Parallelism, formatOtherSite(n, first))
			default:
				first = n
				s.Parallelism = n.Parallelism
			}
		}
		if isGlobal {
			s.Parallelism = 1
		}
	}
	return nil
}
