package plan

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/registry"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/state/store"
)

// streamProperties describes a node's output, as derived from the graph.
type streamProperties struct {
	isBounded         bool
	untimedSource     *graph.Node // an upstream source without event time, or nil
	isWatermarkStatic bool        // all sources are files, so the watermark does not advance before the end of input
	isRepartitioned   bool
	generators        []*graph.Node
}

// validateOperators constructs every operator once, without a task, to collect its states and its validation errors.
func (b *builder) validateOperators() error {
	var errs []error
	streams := map[*graph.Node]streamProperties{}
	for _, n := range b.nodes {
		properties, isInputBounded := b.deriveProperties(n, streams)
		streams[n] = properties
		if n.EventTime != nil && properties.isRepartitioned {
			errs = append(errs, newNodeError(n, "event time is declared after a repartition, where the disorder has no bound; "+
				"move .WithEventTime before .KeyBy, .Shuffle or .Global, to the source's stream"))
		}
		declareStates := func(drainsTimeQueue bool) ([]*store.State, error) {
			return b.validateOperator(n, properties, isInputBounded, drainsTimeQueue)
		}
		var states []*store.State
		if n.Route == "" {
			var err error
			states, err = declareStates(false)
			errs = append(errs, err)
		}
		for op := range b.plan.allOperators() {
			if op.Node != n {
				continue
			}
			op.States = states
			op.IsBounded = isInputBounded
			op.HasEventTime = properties.untimedSource == nil
			op.IsWatermarkStatic = properties.isWatermarkStatic
			op.declareStates = declareStates
		}
	}
	errs = append(errs, b.resolveInputEncodings()...)
	b.linkGenerators(streams)
	return errors.Join(errs...)
}

// resolveInputEncodings sets the Encoding of each repartition, and returns an error for each that has no codec.
func (b *builder) resolveInputEncodings() (errs []error) {
	for _, s := range b.plan.Stages {
		for _, in := range s.Inputs {
			if in.Source != nil {
				continue
			}
			port := in.Node.Ports[0]
			_, encoding, err := port.NewEncoder(nil)
			in.Encoding = encoding
			if err != nil {
				errs = append(errs, newNodeError(in.Node, "the stream cannot cross a repartition: %w", err))
			}
		}
	}
	return errs
}

// deriveProperties returns the properties of n's output, given those of its upstream nodes in streams.
func (b *builder) deriveProperties(n *graph.Node, streams map[*graph.Node]streamProperties) (properties streamProperties, isInputBounded []bool) {
	if n.Source != nil {
		isBounded := true
		readsFiles := !n.Source.IsSlice()
		for _, topic := range n.Topics {
			source := b.plan.applyToSource(*n.Source, topic)
			isBounded = isBounded && source.Bounded
			readsFiles = readsFiles && source.Topic == ""
		}
		return streamProperties{isWatermarkStatic: readsFiles, isBounded: isBounded || b.plan.MayEnd, untimedSource: n}, nil
	}
	properties = streamProperties{isWatermarkStatic: true, isBounded: true, isRepartitioned: n.Route != ""}
	for i, p := range b.inputs[n] {
		in := streams[p.Node]
		isInputBounded = append(isInputBounded, in.isBounded)
		properties.isWatermarkStatic = properties.isWatermarkStatic && in.isWatermarkStatic
		properties.isBounded = properties.isBounded && in.isBounded
		properties.isRepartitioned = properties.isRepartitioned || in.isRepartitioned
		if n.IgnoresLookupWatermark && i == 1 {
			continue
		}
		properties.generators = append(properties.generators, in.generators...)
		if properties.untimedSource == nil {
			properties.untimedSource = in.untimedSource
		}
	}
	if n.EventTime != nil {
		properties.untimedSource = nil
		properties.generators = []*graph.Node{n}
	}
	return properties, isInputBounded
}

// validateOperator constructs the operator of n without a task, and returns the states that it declares.
func (b *builder) validateOperator(
	n *graph.Node, properties streamProperties, isInputBounded []bool, drainsTimeQueue bool,
) (states []*store.State, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = newNodeError(n, "the setup panicked: %v", r)
		}
	}()
	host := new(validationHost)
	offlineRegistry := new(registry.Client)
	config := operator.Config{
		Host: host, Node: n, StoredNames: store.Names{Operator: n.Label()}, Logger: slog.New(slog.DiscardHandler),
		RunningIndex: new(int), Consumers: func(*graph.Port) []graph.Handler { return nil }, Registry: (*codec.Registry)(offlineRegistry),
		IsValidating: true, IsBatch: b.plan.Batch, IsBounded: isInputBounded, DrainsTimeQueue: drainsTimeQueue,
		HasEventTime: properties.untimedSource == nil, IsWatermarkStatic: properties.isWatermarkStatic,
	}
	config.IsText = b.plan.WriteTo[n.SinkTopic] != ""
	if n.Source != nil {
		config.Topic = n.Topics[0]
		config.IsText = config.IsText || !slices.ContainsFunc(n.Topics, func(topic string) bool { return b.plan.ReadFrom[topic] == "" })
	}
	c := operator.NewContext(config, backend.NewValidationStore(), new(int64))
	op, err := operator.New(c)
	if err != nil {
		return nil, addOperatorSite(n, err)
	}
	description := op.Describe()
	if offlineRegistry.IsRequired() {
		b.plan.RegistryUser = n
	}
	if host.err != nil {
		return nil, newNodeError(n, "in the setup function: %w", host.err)
	}
	for _, scope := range c.Scopes {
		states = append(states, scope.States...)
	}
	for _, st := range states {
		if st.TTL.IsEventTime {
			description.EventTimeUser = fmt.Sprintf("the TTL of state %q", st.Name)
		}
	}
	if description.EventTimeUser != "" && properties.untimedSource != nil {
		return nil, newNodeError(n, "%s needs event time, and the source at %s has none; chain .WithEventTime(at, disorder) to that source",
			description.EventTimeUser, properties.untimedSource.FormatSite())
	}
	return states, b.checkSideOutputs(n, description.SideOutputs)
}

// addOperatorSite adds the call site of n to err, unless err starts with it. An error about a state starts with a line
// of the setup function, which several operators can share.
func addOperatorSite(n *graph.Node, err error) error {
	site := n.FormatSite()
	if strings.HasPrefix(err.Error(), site+": ") {
		return err
	}
	return fmt.Errorf("%w; the operator is declared at %s", err, site)
}

// checkSideOutputs checks that the side outputs that n writes, boundTags, are exactly those that the job reads.
func (b *builder) checkSideOutputs(n *graph.Node, boundTags []string) error {
	for _, tag := range boundTags {
		if p := n.Port(tag); p == nil || !b.isConsumed(p) {
			return newNodeError(n, "nothing reads side output %q, so its records would be lost; "+
				"call .Side(tag) on this step's output, and chain an operator to the result or pass it to a sink", tag)
		}
	}
	for _, p := range n.Ports {
		if p.Name != "" && p.Name[0] != '#' && !slices.Contains(boundTags, p.Name) {
			return newNodeError(n, "side output %q is read, but this step does not bind it", p.Name)
		}
	}
	return nil
}

// isConsumed reports whether an operator consumes p's records. An Unkeyed operator, which Side can add implicitly,
// counts only if its own output is consumed.
func (b *builder) isConsumed(p *graph.Port) bool {
	return slices.ContainsFunc(b.nodes, func(r *graph.Node) bool {
		return slices.Contains(b.inputs[r], p) && (r.Kind != graph.KindUnkeyed || b.isConsumed(r.Ports[0]))
	})
}

// linkGenerators sets each watermark generator's MergedGenerators.
func (b *builder) linkGenerators(streams map[*graph.Node]streamProperties) {
	var generators []Generator
	for _, s := range b.plan.Stages {
		for _, op := range s.Generators() {
			generators = append(generators, Generator{s, op})
		}
	}
	areMerged := func(first, second Generator) bool {
		return slices.ContainsFunc(b.nodes, func(n *graph.Node) bool {
			upstream := streams[n].generators
			return slices.Contains(upstream, first.Operator.Node) && slices.Contains(upstream, second.Operator.Node)
		})
	}
	for _, generator := range generators {
		for _, other := range generators {
			if other != generator && areMerged(generator, other) {
				generator.Operator.MergedGenerators = append(generator.Operator.MergedGenerators, other)
			}
		}
	}
}

// validationHost replaces the task during validation. A setup function can reach only its Stop method.
type validationHost struct {
	operator.Host
	err error
}

func (h *validationHost) Stop(_ *operator.Context, err error) { h.err = err }
