package statestore

import (
	"iter"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/state/store"
)

// List holds a sequence per key. Each element is stored on its own, so Append costs the same at any length.
type List[T any] struct {
	lists *store.ListStore
	// scratch holds the element to append, which would otherwise escape to the heap.
	scratch T
}

// NewList declares a list state.
func NewList[T any](c KeyScope, name string) *List[T] {
	return &List[T]{lists: store.NewListStore(store.ScopeOf(c), name, callsite.Get(), serde.DefaultFor[T]())}
}

// WithCodec stores the elements in format f, in place of the default codec.
func (l *List[T]) WithCodec(f codec.Format[T]) *List[T] {
	l.lists.Format = serde.Erase(f)
	return l
}

// WithTTL deletes each element once the clock is ttl past its Append.
func (l *List[T]) WithTTL(ttl time.Duration) *List[T] {
	l.lists.SetTTL(ttl, false)
	return l
}

// WithEventTTL deletes each element once the watermark is ttl past the event time of its Append.
func (l *List[T]) WithEventTTL(ttl time.Duration) *List[T] {
	l.lists.SetTTL(ttl, true)
	return l
}

// Append adds v to the end of the current key's list.
func (l *List[T]) Append(v T) {
	if key, ok := l.lists.CurrentKey(); ok {
		l.scratch = v
		l.lists.Append(key, &l.scratch)
	}
}

// All yields copies of the current key's elements, oldest first. It does not yield those appended during the loop.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		l.lists.ScanCurrent(func(element erased.Pointer) bool { return yield(*element.(*T)) })
	}
}

// Clear deletes the current key's list.
func (l *List[T]) Clear() {
	if key, ok := l.lists.CurrentKey(); ok {
		l.lists.Clear(key)
	}
}
