package statestore

import (
	"errors"
	"iter"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/state/store"
)

// Map holds a map per key. Each entry is stored on its own. K may be any type that KeyBy accepts.
type Map[K comparable, V any] struct {
	mapBinding
	// These hold a call's arguments, which would otherwise escape to the heap.
	scratchKey   K
	scratchValue V
}

type mapBinding = store.MapBinding

// NewMap declares a map state.
func NewMap[K comparable, V any](c KeyScope, name string) *Map[K, V] {
	m := new(Map[K, V])
	store.BindMap(m, store.NewMapStore(store.ScopeOf(c), name, callsite.Get(), erased.TypeFor[K](), serde.DefaultFor[V]()))
	return m
}

// WithCodec stores the values in format f, in place of the default codec.
func (m *Map[K, V]) WithCodec(f codec.Format[V]) *Map[K, V] {
	store.MapOf(m.mapBinding).Format = serde.Erase(f)
	return m
}

// WithTTL deletes each entry once the clock is ttl past its last Set.
func (m *Map[K, V]) WithTTL(ttl time.Duration) *Map[K, V] {
	store.MapOf(m.mapBinding).SetTTL(ttl, false)
	return m
}

// WithEventTTL deletes each entry once the watermark is ttl past the latest event time at which it was Set.
func (m *Map[K, V]) WithEventTTL(ttl time.Duration) *Map[K, V] {
	store.MapOf(m.mapBinding).SetTTL(ttl, true)
	return m
}

// Get returns the value under k, or the zero value. Changing the value changes no state until it is Set.
func (m *Map[K, V]) Get(k K) V {
	v, _ := m.Lookup(k)
	return v
}

// Lookup is like Get, and also reports whether there is a value.
func (m *Map[K, V]) Lookup(k K) (v V, ok bool) {
	m.scratchKey = k
	if found := store.MapOf(m.mapBinding).Lookup(&m.scratchKey); found != nil {
		return *found.(*V), true
	}
	return v, false
}

// Set puts v under k.
func (m *Map[K, V]) Set(k K, v V) {
	m.scratchKey = k
	m.scratchValue = v
	store.MapOf(m.mapBinding).Set(&m.scratchKey, &m.scratchValue)
}

// Delete removes k.
func (m *Map[K, V]) Delete(k K) {
	m.scratchKey = k
	store.MapOf(m.mapBinding).Delete(&m.scratchKey)
}

// Clear removes every entry.
func (m *Map[K, V]) Clear() { store.MapOf(m.mapBinding).Clear() }

// All yields the entries, in an order that depends only on their keys. As with a Go map, the loop may change them.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		store.MapOf(m.mapBinding).Scan(func(k, v erased.Pointer) bool { return yield(*k.(*K), *v.(*V)) })
	}
}

// View is a read-only map, through which a function reads broadcast state. Changing a value that it returns
// changes no state.
type View[K comparable, V any] struct{ m *Map[K, V] }

// View returns a view of m.
func (m *Map[K, V]) View() View[K, V] { return View[K, V]{m} }

// Lookup returns the value under k, if there is one.
func (v View[K, V]) Lookup(k K) (value V, ok bool) {
	v.m.scratchKey = k
	if found := store.MapOf(v.m.mapBinding).LookupView(&v.m.scratchKey); found != nil {
		return *found.(*V), true
	}
	return value, false
}

// All yields the entries, in an order that depends only on their keys.
func (v View[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		store.MapOf(v.m.mapBinding).ScanView(func(k, v erased.Pointer) bool { return yield(*k.(*K), *v.(*V)) })
	}
}

// OnChange registers f to run for each key that a broadcast record sets or deletes, in every task. On a non-keyed
// stream f may emit. On a keyed one it has no current key, and reaches the keys through the context's EachKey.
// An error from f stops the job.
func (v View[K, V]) OnChange(f func(K) error) {
	state := store.MapOf(v.m.mapBinding)
	if f == nil {
		state.AddValidationError(errors.New("OnChange: the function is nil"))
	}
	state.AddChangeCallback(func(k erased.Pointer) error { return f(*k.(*K)) })
}
