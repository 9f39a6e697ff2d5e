package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/state/store"
)

// checkEdits rejects a rename or a drop that contradicts the job or another declaration.
func (b *builder) checkEdits() error {
	for _, edit := range b.plan.declarations.Edits {
		if err := b.plan.checkEdit(edit); err != nil {
			return fmt.Errorf("%s: %w", b.job.FormatSite(edit.Stack), err)
		}
	}
	return nil
}

func (p *Plan) checkEdit(edit graph.Edit) error {
	isConflicting := func(other graph.Edit) bool {
		isSameStep := other.Step == edit.Step || edit.State != "" && p.isSameStep(other.Step, edit.Step)
		return isSameStep && other.State == edit.State && other.To != edit.To
	}
	if slices.ContainsFunc(p.declarations.Edits, isConflicting) {
		return fmt.Errorf("%q is renamed or dropped twice; keep one declaration, or use the name that the first gives it",
			cmp.Or(edit.State, edit.Step))
	}
	isRename := edit.To != ""
	stepName := p.resolveRenames("", edit.Step)
	step := p.findStatefulOperator(stepName)
	if edit.State == "" {
		if p.findStatefulOperator(edit.Step) != nil {
			return fmt.Errorf("the job still has a step with state named %q; a later release can use that name again", edit.Step)
		}
		if isRename && step == nil && !p.isDropped(stepName, "") {
			return fmt.Errorf("the job has no step with state named %q", edit.To)
		}
		return nil
	}
	if step.hasState(edit.State) {
		return fmt.Errorf("step %q still has state %q; a later release can use that name again", edit.Step, edit.State)
	}
	stateName := p.resolveRenames(edit.Step, edit.State)
	if isRename && !step.hasState(stateName) && !p.isDropped(edit.Step, stateName) {
		return fmt.Errorf("the job has no step %q with state %q", edit.Step, edit.To)
	}
	return nil
}

// findStatefulOperator returns the stateful operator with that name, or nil.
func (p *Plan) findStatefulOperator(name string) *Operator {
	for op := range p.allOperators() {
		if len(op.States) > 0 && op.Node.Label() == name {
			return op
		}
	}
	return nil
}

func (op *Operator) hasState(state string) bool {
	return op != nil && slices.ContainsFunc(op.States, func(st *store.State) bool { return st.Name == state })
}

// resolveRenames returns name after all declared renames. name is a state of step, or a step if step is empty.
func (p *Plan) resolveRenames(step, name string) string {
	edits := p.declarations.Edits
	renamesName := func(edit graph.Edit) bool {
		switch {
		case edit.To == "":
			return false
		case step == "":
			return edit.State == "" && edit.Step == name
		}
		return edit.State == name && p.isSameStep(edit.Step, step)
	}
	for range edits { // the bound ends a cycle of renames
		if i := slices.IndexFunc(edits, renamesName); i >= 0 {
			name = edits[i].To
		}
	}
	return name
}

func (p *Plan) isSameStep(a, b string) bool {
	return p.resolveRenames("", a) == p.resolveRenames("", b)
}

// isDropped reports whether the job drops one of a step's states, or the whole step.
func (p *Plan) isDropped(step, state string) bool {
	return slices.ContainsFunc(p.declarations.Edits, func(e graph.Edit) bool {
		return e.To == "" && p.isSameStep(e.Step, step) && (e.State == "" || e.State == state)
	})
}

// applyEdits returns a copy of old with the job's renames and drops applied.
func (p *Plan) applyEdits(old *Manifest) *Manifest {
	m := old.Clone()
	taken := map[[2]string]bool{} // by step and state
	for _, s := range m.Stages {
		for _, op := range s.Operators {
			taken[[2]string{op.Name}] = true
			for _, st := range op.States {
				taken[[2]string{op.Stored, st.Name}] = true
			}
		}
	}
	// If the new name is taken, the old name was reused after the rename, or two names are renamed to it.
	// CheckCompatibility reports that.
	rename := func(name *string, to string, key [2]string) {
		if !taken[key] {
			*name = to
			taken[key] = true
		}
	}
	for i := range m.Stages {
		s := &m.Stages[i]
		var kept []OperatorEntry
		for _, op := range s.Operators {
			to := p.resolveRenames("", op.Name)
			rename(&op.Name, to, [2]string{to})
			var states []StateEntry
			for _, st := range op.States {
				to := p.resolveStateRenames(op.Name, st.Name)
				rename(&st.Name, to, [2]string{op.Stored, to})
				if p.isDropped(op.Name, st.Name) || p.isObsoleteIndex(op.Name, st.Name) {
					s.Dropped = append(s.Dropped, DroppedState{op.Stored, st.Stored, st.Kind})
				} else {
					states = append(states, st)
				}
			}
			op.States = states
			if len(states) > 0 {
				kept = append(kept, op)
			}
		}
		// A stage is removable if all its state is dropped, or if it had none and is dropped by its own name or a sink's.
		names := append([]string{s.Name, trimNameNumber(s.Name)}, s.Sinks...)
		isDroppedByName := slices.ContainsFunc(names, func(name string) bool { return p.isDropped(name, "") })
		s.isRemovable = len(kept) == 0 && (len(s.Operators) > 0 || isDroppedByName)
		s.Operators = kept
	}
	return m
}
