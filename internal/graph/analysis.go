package graph

import "slices"

// Versioning says which of two changes to a table's key is the newer.
type Versioning int

// The values are ordered: each one uses log order in more cases than the previous one.
const (
	// ByEventTime selects the change with the later event time.
	ByEventTime Versioning = iota
	// ByLogOrderOfDeletions selects the later in the log if either is a deletion, whose time is only an estimate.
	ByLogOrderOfDeletions
	// ByLogOrder selects the later in the log, as each change was computed from the one before.
	ByLogOrder
)

// TableVersioning returns the Versioning of the stream at p, read as a table.
func (p *Port) TableVersioning() Versioning {
	versioning := p.Versioning
	p.visitUpstream(func(upstream *Port) bool {
		versioning = max(versioning, upstream.Versioning)
		// The results of a window or a join have their own event times.
		return upstream.Node.Kind != KindWindow && upstream.Node.Kind != KindJoin
	})
	return versioning
}

// MarkReadAsOf sets IsReadAsOf on p and on its upstream ports, up to the nearest window.
func (p *Port) MarkReadAsOf() {
	p.visitUpstream(func(upstream *Port) bool {
		upstream.IsReadAsOf = true
		return upstream.Node.Kind != KindWindow
	})
}

// IsOnlyAsOfTable reports whether every consumer of p is an as-of join that reads p as its table.
func (p *Port) IsOnlyAsOfTable() bool {
	return !slices.ContainsFunc(p.Node.Job.nodes, func(n *Node) bool {
		return slices.Contains(n.Inputs, p) && !n.IsAsOfJoin
	})
}

// MayBeLogOrdered reports whether a record at p can derive from a table's change.
func (p *Port) MayBeLogOrdered() bool {
	found := false
	p.visitUpstream(func(upstream *Port) bool {
		found = found || upstream.IsChangelog
		return !found
	})
	return found
}

// visitUpstream calls visit with p, and with the inputs of each port's operator for which visit returns true.
func (p *Port) visitUpstream(visit func(*Port) bool) {
	visited := map[*Port]bool{}
	for queue := []*Port{p}; len(queue) > 0; queue = queue[1:] {
		port := queue[0]
		if visited[port] {
			continue
		}
		visited[port] = true
		if !visit(port) {
			continue
		}
		inputs := port.Node.Inputs
		if port.Node.HasLookupInput {
			inputs = inputs[:1] // no record derives from the lookup input
		}
		queue = append(queue, inputs...)
	}
}

// FeedsAccumulator reports whether a node downstream of n has Accumulates set.
func (n *Node) FeedsAccumulator() bool {
	isReached := map[*Node]bool{n: true}
	for _, other := range n.Job.nodes {
		if !slices.ContainsFunc(other.Inputs, func(input *Port) bool { return isReached[input.Node] }) {
			continue
		}
		if other.Accumulates {
			return true
		}
		isReached[other] = true
	}
	return false
}
