package graph

import (
	"errors"
	"fmt"
	"slices"
)

// Lateness identifies which records a window or a join finds late.
type Lateness struct {
	// Condition is equal for two operators that find the same records of an input late, apart from AllowedMillis. It is
	// empty if the operator has no output for late records.
	Condition     string
	AllowedMillis int64
	// IsPlaceholder says that the job reads the late records of a window or a join that has no function.
	IsPlaceholder bool
}

// Complete ends the job's declaration, and returns its validation errors. The late records of each placeholder come from
// the operator that has the same inputs and condition.
func (j *Job) Complete() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	var errs []error
	for _, declaration := range j.errs {
		errs = append(errs, fmt.Errorf("%s: %w", j.FormatSite(declaration.stack), declaration.err))
	}
	for _, n := range slices.Clone(j.nodes) {
		// Late has already added a validation error for a placeholder without a Condition.
		if !n.Lateness.IsPlaceholder || n.Lateness.Condition == "" {
			continue
		}
		target, err := j.findLateTarget(n)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %s: %w", n.FormatSite(), n.Label(), err))
			continue
		}
		j.replacePlaceholder(n, target)
	}
	return errors.Join(errs...)
}

func (j *Job) findLateTarget(placeholder *Node) (*Node, error) {
	var candidates []*Node
	for _, n := range j.nodes {
		if n.Lateness.IsPlaceholder || n.Lateness.Condition != placeholder.Lateness.Condition || !slices.Equal(n.Inputs, placeholder.Inputs) {
			continue
		}
		if n.Lateness.AllowedMillis == placeholder.Lateness.AllowedMillis {
			return n, nil
		}
		candidates = append(candidates, n)
	}
	if len(candidates) == 0 {
		return nil, errors.New("its late records are read, but no function is applied to it without DropLate; " +
			"call Late and the function on the same stream, with the same assigner or join condition")
	}
	first := candidates[0]
	isAmbiguous := slices.ContainsFunc(candidates, func(n *Node) bool { return n.Lateness != first.Lateness })
	if isAmbiguous || placeholder.Lateness.AllowedMillis != 0 {
		return nil, fmt.Errorf("its late records are read, but the windows that have a function, such as the one at %s, have another lateness; "+
			"call Late after the same WithLateness", first.FormatSite())
	}
	return first, nil
}

// replacePlaceholder moves the outputs of placeholder to target, and target before their consumers.
func (j *Job) replacePlaceholder(placeholder, target *Node) {
	for _, port := range placeholder.Ports[1:] {
		existing := target.Port(port.Name)
		if existing == nil {
			port.Node = target
			target.Ports = append(target.Ports, port)
			continue
		}
		existing.IsReadAsOf = existing.IsReadAsOf || port.IsReadAsOf
		for _, n := range j.nodes {
			for i, input := range n.Inputs {
				if input == port {
					n.Inputs[i] = existing
				}
			}
		}
	}
	placeholderIndex := slices.Index(j.nodes, placeholder)
	targetIndex := slices.Index(j.nodes, target)
	j.nodes[min(placeholderIndex, targetIndex)] = target
	lastIndex := max(placeholderIndex, targetIndex)
	j.nodes = slices.Delete(j.nodes, lastIndex, lastIndex+1)
}
