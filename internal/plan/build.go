package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
)

// Build splits job into stages and validates it. The first step that fails determines the error.
func Build(job *graph.Job, options Options) (*Plan, error) {
	if err := job.Complete(); err != nil {
		return nil, err
	}
	b := &builder{
		job:         job,
		plan:        &Plan{JobName: cmp.Or(options.Name, job.Name()), Options: options, declarations: job.Declarations()},
		inputs:      map[*graph.Node][]*graph.Port{},
		parallelism: map[*graph.Node]int32{},
	}
	for _, step := range []func() error{
		func() error { return b.insertRepartitions(job.Nodes()) },
		b.splitStages,
		b.applyOptions,
		b.resolveParallelism,
		b.validateOperators,
		b.limitSources,
		b.checkEdits,
		b.checkFieldEdits,
		b.nameStages,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return b.plan, nil
}

// builder holds the state of one call of Build.
type builder struct {
	job  *graph.Job
	plan *Plan
	// nodes and inputs are the job's graph with the repartitions that it implies. The job itself is not modified.
	nodes  []*graph.Node
	inputs map[*graph.Node][]*graph.Port
	// parallelism is the parallelism that the job sets for a node, or that the node inherits from its input. Zero means
	// unset.
	parallelism map[*graph.Node]int32
}

// newNodeError returns a validation error that starts with the call site and the name of n.
func newNodeError(n *graph.Node, format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", n.FormatSite(), n.Label(), fmt.Errorf(format, args...))
}

// formatOtherSite returns the call site of other, for an error about n that names both.
func formatOtherSite(n, other *graph.Node) string {
	site := other.FormatSite()
	if site == n.FormatSite() {
		return "the same call site (in a loop, or twice on one line)"
	}
	return site
}

func (b *builder) listConsumers(n *graph.Node) []*graph.Node {
	return slices.DeleteFunc(slices.Clone(b.nodes), func(r *graph.Node) bool {
		return !slices.ContainsFunc(b.inputs[r], func(p *graph.Port) bool { return p.Node == n })
	})
}
