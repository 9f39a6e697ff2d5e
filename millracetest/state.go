package millracetest

import (
	"iter"
	"reflect"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// Value returns what an operator has stored under a key in a value state, and whether there is anything.
// A rolling aggregate's state is called "value", and the key of a global stream is struct{}{}.
func Value[T any, K comparable](d *Driver, operator, state string, key K) (value T, ok bool) {
	d.t.Helper()
	for _, v := range scanState[T](d, operator, state, "value", key) {
		return v, true
	}
	return value, false
}

// List is like Value for a list state.
func List[T any, K comparable](d *Driver, operator, state string, key K) (list []T) {
	d.t.Helper()
	for _, v := range scanState[T](d, operator, state, "list", key) {
		list = append(list, v)
	}
	return list
}

// Map is like Value for a map state.
func Map[MK comparable, V any, K comparable](d *Driver, operator, state string, key K) map[MK]V {
	d.t.Helper()
	m := map[MK]V{}
	codec, err := keys.NewCodec(erased.TypeFor[MK]())
	d.failOnError(err)
	for subkey, v := range scanState[V](d, operator, state, "map", key) {
		k, err := codec.Decode(subkey)
		d.failOnError(err)
		m[*k.(*MK)] = v
	}
	return m
}

// StateSize returns how many entries the job has stored in all: values, elements and timers.
// Use it to check that a job deletes the state that it no longer needs.
func (d *Driver) StateSize() (entries int) {
	for _, id := range d.sim.Plan.Tasks() {
		s := d.sim.Store(id)
		for _, layout := range []changelog.Layout{changelog.ByKey, changelog.ByTime} {
			for range s.Scan([]byte{byte(layout)}, nil) {
				entries++
			}
		}
		s.ReleaseIterator()
	}
	return entries
}

// scanState yields the subkey and the value of each entry that a state has under key, in any task.
func scanState[T any, K comparable](d *Driver, operator, state, kind string, key K) iter.Seq2[[]byte, T] {
	d.t.Helper()
	stage, op, st := d.findState(operator, state)
	keyShape := typeschema.DescribeShape(reflect.TypeFor[struct{}]()).String()
	if k := op.Node.Inputs[0].Key; k != nil {
		keyShape = k.Shape
	}
	switch {
	case st.Kind != kind:
		d.t.Fatalf("state %q of operator %q is a %s, not a %s", state, operator, st.Kind, kind)
	case st.Format.Type != erased.TypeFor[T]():
		d.t.Fatalf("state %q of operator %q holds values of type %v, not %v",
			state, operator, st.Format.Type, reflect.TypeFor[T]())
	case typeschema.DescribeShape(reflect.TypeFor[K]()).String() != keyShape:
		d.t.Fatalf("the keys of operator %q are %s, and %#v is of type %T", operator, keyShape, key, key)
	}
	codec, err := keys.NewCodec(erased.TypeFor[K]())
	d.failOnError(err)
	prefix := (&changelog.Key{Layout: changelog.ByKey, State: op.StoredNames.ID(state), Key: codec.Append(nil, &key)}).Append(nil)
	return func(yield func([]byte, T) bool) {
		for i := range stage.TaskCount() {
			s := d.sim.Store(record.TaskID{Stage: stage.Name, Partition: i})
			defer s.ReleaseIterator() //nolint:gocritic // there are few tasks
			for k, b := range s.Scan(prefix, nil) {
				entry, err := changelog.ParseEntry(b)
				d.failOnError(err)
				v, err := st.Codec.Decode(entry.Value)
				d.failOnError(err)
				if !yield(k[len(prefix):], *v.(*T)) {
					return
				}
			}
		}
	}
}

func (d *Driver) findState(operator, state string) (*plan.Stage, *plan.Operator, *store.State) {
	d.t.Helper()
	var knownStates []string
	for _, stage := range d.sim.Plan.Stages {
		for _, op := range stage.Operators {
			for _, st := range op.States {
				if op.Node.Label() == operator && st.Name == state {
					return stage, op, st
				}
				knownStates = append(knownStates, op.Node.Label()+": "+st.Name)
			}
		}
	}
	d.t.Fatalf("operator %q has no state %q; the job has %q", operator, state, knownStates)
	return nil, nil, nil
}
