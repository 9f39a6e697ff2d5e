package topology

import (
	"path/filepath"
	"reflect"
	"slices"

	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/graph"
)

// RenameStep says that the operator now named to was named from in an earlier release, so that it keeps its state and topics.
// Like the other declarations, it does nothing once it has taken effect, and can then be removed.
func (j *Job) RenameStep(from, to string) { j.addEdit(graph.Edit{Step: from, To: to}, from, to) }

// RenameState says that an operator's state or timer now named to was named from in an earlier release.
func (j *Job) RenameState(step, from, to string) {
	j.addEdit(graph.Edit{Step: step, State: from, To: to}, step, from, to)
}

// DropStep allows this release to lack an operator that had state or a repartition. Its state is deleted permanently, and
// if no operator is left to read the repartition, so are the records in flight there.
func (j *Job) DropStep(name string) { j.addEdit(graph.Edit{Step: name}, name) }

// DropState allows an operator to lack a state or timer that it had. What that held is deleted permanently.
func (j *Job) DropState(step, state string) {
	j.addEdit(graph.Edit{Step: step, State: state}, step, state)
}

// RenameField says that the field of the struct T now named to was named from in an earlier release, so that it keeps its values:
//
//	job.RenameField[Account]("Balance", "BalanceCents")
//
// It covers T wherever the job stores it with the default codec or as JSON: in every operator's state and every repartition,
// at any depth, and embedded in other structs. The names are Go's, not those of tags. Declarations apply in their order,
// and two that exchange a pair of names swap the fields.
func (j *Job) RenameField[T any](from, to string) {
	j.addFieldEdit(typeschema.Edit{Type: reflect.TypeFor[T](), From: from, To: to}, from, to)
}

// DropField discards the stored values of a field of the struct T, wherever [Job.RenameField] would rename it.
// If T has a field of that name, now or in a later release, that is a new field and starts at zero.
func (j *Job) DropField[T any](name string) {
	j.addFieldEdit(typeschema.Edit{Type: reflect.TypeFor[T](), From: name}, name)
}

// ReplaceSource says that the job reads topic to instead of topic from, and that the operators after it keep their state.
func (j *Job) ReplaceSource(from, to string) {
	if j.checkNames(from, to) {
		d := (*graph.Job)(j).Declarations()
		d.ReplacedSources = append(d.ReplacedSources, [2]string{from, to})
	}
}

// DropSink allows the job to start although it cannot find the unpublished parts of a file sink that was removed,
// whose records are then lost. Removing a sink whose directory is still there needs no declaration.
func (j *Job) DropSink(directory string) {
	if j.checkNames(directory) {
		d := (*graph.Job)(j).Declarations()
		d.DroppedSinks = append(d.DroppedSinks, filepath.Clean(directory))
	}
}

func (j *Job) addEdit(e graph.Edit, names ...string) {
	if j.checkNames(names...) {
		d := (*graph.Job)(j).Declarations()
		e.Stack = callsite.Capture()
		d.Edits = append(d.Edits, e)
	}
}

func (j *Job) addFieldEdit(e typeschema.Edit, names ...string) {
	g := (*graph.Job)(j)
	switch {
	case e.Type.Kind() != reflect.Struct:
		g.AddValidationError("the type argument is %v; give the struct type that has field %q", e.Type, e.From)
	case e.From == e.To && e.From != "":
		g.AddValidationError("RenameField: from and to are both %q; give the earlier name and then the current one", e.From)
	case j.checkNames(names...):
		d := g.Declarations()
		d.FieldEdits = append(d.FieldEdits, graph.FieldEdit{Edit: e, Stack: callsite.Capture()})
	}
}

func (j *Job) checkNames(names ...string) bool {
	hasEmptyName := slices.Contains(names, "")
	if hasEmptyName {
		(*graph.Job)(j).AddValidationError("a name is empty")
	}
	return !hasEmptyName
}
