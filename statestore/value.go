// Package statestore has the state that a keyed or global process function can keep: [Value], [List] and [Map].
//
// Declare state in the function's setup, and use it in the handler that the setup returns:
//
//	func tally(c *topology.KeyedContext[string, int64]) func(Event) error {
//		count := statestore.NewValue[int64](c, "count")
//		return func(Event) error {
//			count.Set(count.Get() + 1)
//			c.Emit(count.Get())
//			return nil
//		}
//	}
//
// A handle uses the key of the current record or timer, and must stay on the handler's goroutine. Its
// changes commit together with the job's output. Handles return no errors: if the store fails, nothing
// of the epoch is committed and the job stops with the cause.
//
// State holds copies: changing a value that was passed to a handle, or returned by one, changes no state.
//
// A state is stored under its name and its operator's name, so both must stay the same between releases.
package statestore

import (
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/state/store"
)

// KeyScope is where state can be declared: a *topology.KeyedContext or a *topology.GlobalContext.
type KeyScope interface{ store.Scoped }

// Value holds one value per key, of up to 8 MiB when encoded.
type Value[T any] struct {
	_     [0]*T
	state *valueState
}

// NewValue declares a value state.
func NewValue[T any](c KeyScope, name string) *Value[T] {
	return &Value[T]{state: newValueState(c, name, erased.TypeFor[T]())}
}

// WithCodec stores the values in format f, in place of the default codec.
func (v *Value[T]) WithCodec(f codec.Format[T]) *Value[T] {
	v.state.Format = serde.Erase(f)
	return v
}

// WithTTL deletes a value once the clock is ttl past its last Set.
func (v *Value[T]) WithTTL(ttl time.Duration) *Value[T] {
	v.state.SetTTL(ttl, false)
	return v
}

// WithEventTTL deletes a value once the watermark is ttl past the latest event time at which it was Set.
func (v *Value[T]) WithEventTTL(ttl time.Duration) *Value[T] {
	v.state.SetTTL(ttl, true)
	return v
}

// Get returns a copy of the current key's value, or the zero value if it has none.
func (v *Value[T]) Get() T {
	value, _ := v.Lookup()
	return value
}

// Lookup is like Get, and also reports whether there is a value.
func (v *Value[T]) Lookup() (value T, ok bool) {
	if found := v.state.getCopy(); found != nil {
		return *found.(*T), true
	}
	return value, false
}

// Set replaces the current key's value with a copy of value.
func (v *Value[T]) Set(value T) {
	if cell, ok := v.state.getCurrentCell(); ok {
		*cell.Value.(*T) = value
		v.state.markCopied(cell)
	}
}

// Update replaces the current key's value with what change returns for it, or for the zero value if it has none.
// Unlike Get and Set it copies nothing, so it costs the same however large a map or slice is. change may modify its
// argument. It must not keep the argument or the result, which belong to the state.
func (v *Value[T]) Update(change func(T) T) {
	shared, ok := v.state.getSharedOrZero()
	if !ok {
		return
	}
	value := change(*shared.(*T))
	if cell, ok := v.state.getCurrentCell(); ok {
		*cell.Value.(*T) = value
		v.state.MarkSet(cell)
	}
}

// Clear deletes the current key's value.
func (v *Value[T]) Clear() { v.state.clearCurrent() }

// valueState is the part of a Value that does not depend on its type.
type valueState struct {
	*store.CachedValueStore
	cloner *clone.Cloner
}

func newValueState(c KeyScope, name string, valueType *erased.Type) *valueState {
	values := store.NewCachedValueStore(store.ScopeOf(c), name, "value", callsite.Get(), serde.Format{Type: valueType})
	return &valueState{values, clone.ForStored(valueType)}
}

// getCopy returns a copy of the current key's value, or nil.
func (s *valueState) getCopy() erased.Pointer {
	key, ok := s.CurrentKey()
	if !ok {
		return nil
	}
	shared := s.GetShared(key)
	if shared == nil {
		return nil
	}
	return s.cloner.Clone(shared)
}

// getSharedOrZero returns false if there is no current key.
func (s *valueState) getSharedOrZero() (erased.Pointer, bool) {
	key, ok := s.CurrentKey()
	if !ok {
		return nil, false
	}
	if shared := s.GetShared(key); shared != nil {
		return shared, true
	}
	return s.Format.Type.Zero(), true
}

// getCurrentCell returns false if there is no current key.
func (s *valueState) getCurrentCell() (store.Cell, bool) {
	key, ok := s.CurrentKey()
	if !ok {
		return store.Cell{}, false
	}
	return s.At(key, nil), true
}

// markCopied is MarkSet for a value that the caller still holds.
func (s *valueState) markCopied(cell store.Cell) {
	s.cloner.Detach(cell.Value)
	s.MarkSet(cell)
}

func (s *valueState) clearCurrent() {
	if cell, ok := s.getCurrentCell(); ok {
		s.Clear(cell)
	}
}
