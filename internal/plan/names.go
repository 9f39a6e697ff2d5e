package plan

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/graph"
)

var topicNamePattern = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// isValidTopicName reports whether Kafka allows a topic's name.
func isValidTopicName(name string) bool {
	return topicNamePattern.MatchString(name) && name != "." && name != ".."
}

const topicNameRule = "may hold only letters, digits, '.', '_' and '-', up to 249 of them, and cannot be '.' or '..'"

// nameStages validates the job's names, and gives each stage a default name that does not depend on its position.
func (b *builder) nameStages() error {
	if !isValidTopicName(b.plan.JobName) {
		return fmt.Errorf("the job's name %q is a prefix of topic names, so it %s", b.plan.JobName, topicNameRule)
	}
	if !isValidTopicName(b.plan.TopicPrefix()) {
		return fmt.Errorf("the prefix %q is part of topic names, so it %s", b.plan.Prefix, topicNameRule)
	}
	statefulNodes := map[string]*graph.Node{}
	for i, s := range b.plan.Stages {
		for _, op := range s.Operators {
			n := op.Node
			for _, name := range append([]string{n.Name, n.SinkTopic}, n.Topics...) {
				if name != "" && !isValidTopicName(name) {
					return newNodeError(n, "the name %q %s", name, topicNameRule)
				}
			}
			if len(op.States) == 0 {
				continue
			}
			if other := statefulNodes[n.Label()]; other != nil {
				return newNodeError(n, "the step at %s has the same name, and state is found by name; %s",
					formatOtherSite(n, other), formatRenameAdvice(n, other))
			}
			statefulNodes[n.Label()] = n
		}
		s.Name, _ = s.chooseDefaultName()
		s.inheritStoredNames(StageEntry{})
		// A brokerless run stores nothing for later runs, so its names can depend on position.
		if b.plan.IsBrokerless && b.plan.Stage(s.Name) != s {
			s.Name += strconv.Itoa(i + 1)
		}
	}
	return b.plan.checkNames()
}

// formatRenameAdvice returns the remedy for a name that n and other share.
func formatRenameAdvice(n, other *graph.Node) string {
	// The stage of an implicit shuffle may have no operator that WithName can name: after KeyBy, it names the next stage.
	if n.Kind == graph.KindParallelism {
		return fmt.Sprintf("WithParallelism adds a shuffle that has no name, so replace that call with "+
			".Shuffle().WithName(name).WithParallelism(%d) before this step, with a different name for each shuffle", n.Parallelism)
	}
	if n.Site == other.Site {
		return `chain .WithName(name) to the call at ` + n.Site + `, with a different name for each call, such as a parameter of the helper function`
	}
	return `give one of them another name by chaining .WithName("NAME") to its call`
}

// getSourceTopic returns the topic that op is declared to read, or "" if op is not a source.
func getSourceTopic(op *Operator) string {
	if op.Node.Source == nil {
		return ""
	}
	return op.Reads.Source.Name
}

// chooseDefaultName returns the name of a new stage, and the node that it is taken from. The first rule that
// matches any operator applies.
func (s *Stage) chooseDefaultName() (string, *graph.Node) {
	ownOperators := slices.DeleteFunc(slices.Clone(s.Operators), func(op *Operator) bool { return op.Sends != nil })
	for _, rule := range []func(*Operator) (string, bool){
		func(op *Operator) (string, bool) { return op.Node.Label(), len(op.States) > 0 },
		func(op *Operator) (string, bool) {
			return op.Node.Name, op.Node.Name != "" && op.Reads != nil && len(op.Node.Topics) < 2
		},
		func(op *Operator) (string, bool) { return getSourceTopic(op), getSourceTopic(op) != "" },
		func(op *Operator) (string, bool) { return op.Node.Kind, op.Node.Source != nil },
		func(op *Operator) (string, bool) { return op.Node.Name, op.Node.Name != "" },
		func(op *Operator) (string, bool) { return op.Node.SinkTopic, op.Node.SinkTopic != "" },
		func(op *Operator) (string, bool) {
			return op.Node.Kind, op.Node.IsCopartitioned || op.OutputDirectory != ""
		},
	} {
		for _, op := range ownOperators {
			if name, ok := rule(op); ok {
				return name, op.Node
			}
		}
	}
	return ownOperators[0].Node.Kind, ownOperators[0].Node
}

// checkStateIDs checks that no two of a stage's states share an id.
func (s *Stage) checkStateIDs() error {
	ids := map[changelog.StateID]string{}
	for _, d := range s.Dropped {
		ids[changelog.ID(d.Operator, d.State)] = "a state that was dropped"
	}
	for _, op := range s.Operators {
		for _, st := range op.States {
			id := op.StoredNames.ID(st.Name)
			if other, isTaken := ids[id]; isTaken {
				return newNodeError(op.Node, "the name of state %q hashes like that of %s; rename one of them", st.Name, other)
			}
			ids[id] = fmt.Sprintf("state %q of %q", st.Name, op.Node.Label())
		}
	}
	return nil
}

// checkNames checks that no two stages, topics or states share a name.
func (p *Plan) checkNames() error {
	stages := map[changelog.StateID]*Stage{}
	for _, s := range p.Stages {
		// Pebble keys identify a stage by this hash.
		id := changelog.ID(s.Name, "")
		if other := stages[id]; other != nil {
			_, n := s.chooseDefaultName()
			_, first := other.chooseDefaultName()
			return newNodeError(n, "this step and the one at %s would both have topics named after %q; %s",
				formatOtherSite(n, first), s.Name, formatRenameAdvice(n, first))
		}
		stages[id] = s
		if err := s.checkStateIDs(); err != nil {
			return err
		}
	}
	var errs []error
	isSeen := map[string]bool{}
	for _, t := range p.InternalTopics() {
		switch {
		case !isValidTopicName(t.Name):
			errs = append(errs, fmt.Errorf("the internal topic %q is too long for Kafka; shorten the name of the job or of the step", t.Name))
		case isSeen[t.Name] || slices.Contains(p.Sinks(), t.Name) || t.Role != DeadLetters && slices.Contains(p.Sources(), t.Name):
			errs = append(errs, fmt.Errorf("the job needs %q as an internal topic and uses it for something else too; rename the topic or the step",
				t.Name))
		}
		isSeen[t.Name] = true
	}
	return errors.Join(errs...)
}

// CheckOutputTopic returns an error if the job may not write to name, a topic that a sink has chosen at run time.
func (p *Plan) CheckOutputTopic(name string) error {
	switch {
	case !isValidTopicName(name):
		return fmt.Errorf("the topic's name is %q, and %s", name, topicNameRule)
	case slices.ContainsFunc(p.InternalTopics(), func(t Topic) bool { return t.Name == name }):
		return fmt.Errorf("topic %q is one of the job's internal topics", name)
	}
	return nil
}
