package plan

import (
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
)

// insertRepartitions copies nodes into the builder, with the repartitions that co-partitioning and parallelism require.
func (b *builder) insertRepartitions(nodes []*graph.Node) error {
	for _, n := range nodes {
		inputs := slices.Clone(n.Inputs)
		for i, in := range inputs {
			// A source has one task per partition, so its parallelism takes a shuffle, placed after its event-time operator.
			if src := findDirectSource(in); src != nil && src.Parallelism > 0 && n.EventTime == nil && n.Route == "" {
				in = b.insertShuffle(n, in, src.Parallelism)
			}
			switch {
			case n.IsCopartitioned:
				in = b.insertPrivateRepartition(n, in)
			case n.Parallelism > 0 && n.Route == "" && in.Key == nil && !in.IsGlobal && b.parallelism[in.Node] != n.Parallelism:
				in = b.insertShuffle(n, in, n.Parallelism)
			}
			inputs[i] = in
		}
		if n.Source == nil {
			b.parallelism[n] = n.Parallelism
			if n.Parallelism == 0 && n.Route == "" && len(inputs) == 1 {
				b.parallelism[n] = b.parallelism[inputs[0].Node]
			}
		}
		b.nodes = append(b.nodes, n)
		b.inputs[n] = inputs
	}
	// A repartition needs no topic if it has no consumer, as when each consumer got a private copy.
	for _, n := range slices.Backward(slices.Clone(b.nodes)) {
		if n.Route != "" && len(b.listConsumers(n)) == 0 {
			b.nodes = slices.DeleteFunc(b.nodes, func(o *graph.Node) bool { return o == n })
		}
	}
	if len(b.nodes) == 0 {
		return fmt.Errorf("job %q has no source; start it with one, such as kafkaio.Read", b.plan.JobName)
	}
	return nil
}

// findDirectSource returns the source whose records p carries unchanged except for their event time, or nil.
func findDirectSource(p *graph.Port) *graph.Node {
	if p.Node.EventTime != nil {
		p = p.Node.Inputs[0]
	}
	if p.Node.Source != nil && p.Name == "" {
		return p.Node
	}
	return nil
}

// insertShuffle returns in, shuffled over parallelism tasks. Consumers with equal parallelism share one topic.
func (b *builder) insertShuffle(siteNode *graph.Node, in *graph.Port, parallelism int32) *graph.Port {
	for _, repartition := range b.nodes {
		if repartition.Kind == graph.KindParallelism && repartition.Parallelism == parallelism && b.inputs[repartition][0] == in {
			return repartition.Ports[0]
		}
	}
	repartition := graph.Repartition(graph.KindParallelism, graph.RoundRobin, in)
	repartition.Parallelism = parallelism
	return b.insertNode(siteNode, repartition)
}

// insertPrivateRepartition returns in, sent through a repartition topic that only n reads.
func (b *builder) insertPrivateRepartition(n *graph.Node, in *graph.Port) *graph.Port {
	if shared := in.Node; shared.Route != "" {
		repartition := graph.Repartition(shared.Kind, shared.Route, b.inputs[shared][0])
		repartition.Parallelism = shared.Parallelism
		repartition.Ports[0].FormatSource = in
		return b.insertNode(shared, repartition)
	}
	route := graph.Forward
	switch {
	case in.Key != nil:
		route = graph.ByKey
	case in.IsGlobal:
		route = graph.ToGlobal
	case n.Parallelism > 0:
		route = graph.RoundRobin
	}
	return b.insertNode(n, graph.Repartition(n.Kind, route, in))
}

// insertNode adds repartition to the graph, with the call site of siteNode, and returns its output.
func (b *builder) insertNode(siteNode, repartition *graph.Node) *graph.Port {
	repartition.Site = siteNode.Site
	repartition.Stack = siteNode.Stack
	b.nodes = append(b.nodes, repartition)
	b.inputs[repartition] = repartition.Inputs
	b.parallelism[repartition] = repartition.Parallelism
	return repartition.Ports[0]
}
