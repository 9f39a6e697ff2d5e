package store

import (
	"bytes"
	"iter"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// ElementStore is an uncached state with many entries per key, each of which is its own changelog record.
// A Pointer that it returns or yields is valid until its next read.
type ElementStore struct{ *State }

// NewElementStore declares a state of elements.
func NewElementStore(s *Scope, name, kind, site string, format serde.Format) *ElementStore {
	e := &ElementStore{s.declareValues(name, kind, site, format)}
	e.appendKeys = e.appendLiveKeys
	e.expire = e.expireElement
	e.discard = func(key []byte) { e.Clear(key, nil) }
	return e
}

// BeforeSeal registers a function that runs before each seal.
func (e *ElementStore) BeforeSeal(callback func()) { e.flush = func(bool) { callback() } }

// EncodedSize returns the number of bytes that value takes in the store.
func (e *ElementStore) EncodedSize(value erased.Pointer) int {
	e.entryBuffer, _ = e.Codec.Append(e.entryBuffer[:0], value) // Set reports errors
	return len(e.entryBuffer)
}

// Lookup returns one element, or nil.
func (e *ElementStore) Lookup(key, subkey []byte) erased.Pointer {
	storedKey := e.encodeKey(key, subkey)
	value, writtenAt, ok := e.decodeEntry(storedKey, e.scope.Store.Get(storedKey))
	if ok && !e.isExpiredForRecord(writtenAt) {
		return value
	}
	return nil
}

// Set writes one element. isNew says that it is known to be absent.
func (e *ElementStore) Set(key, subkey []byte, value erased.Pointer, isNew bool) {
	e.set(e.encodeKey(key, subkey), value, e.startTTL(), isNew)
}

// Replace is Set for an element that may exist. An older record does not shorten its TTL.
func (e *ElementStore) Replace(key, subkey []byte, value erased.Pointer) {
	storedKey := e.encodeKey(key, subkey)
	writtenAt := e.startTTL()
	if e.TTL.IsEventTime && writtenAt != record.NoTime {
		if old, err := changelog.ParseEntry(e.scope.Store.Get(storedKey)); err == nil {
			writtenAt = max(writtenAt, old.Written)
		}
	}
	e.set(storedKey, value, writtenAt, false)
}

func (e *ElementStore) set(storedKey []byte, value erased.Pointer, writtenAt int64, isNew bool) {
	if entry := e.encodeEntry(storedKey, value, writtenAt); entry != nil {
		e.scope.EffectCount++
		e.scope.Store.Write(storedKey, entry, isNew)
	}
}

// Delete removes one element.
func (e *ElementStore) Delete(key, subkey []byte) {
	e.scope.EffectCount++
	e.scope.Store.Put(e.encodeKey(key, subkey), nil)
}

// All yields the elements of key whose subkeys begin with namespace, with the rest of each subkey, in that order.
func (e *ElementStore) All(key, namespace []byte) iter.Seq2[[]byte, erased.Pointer] {
	prefix := bytes.Clone(e.encodeKey(key, namespace))
	return e.scanRange(prefix, backend.PrefixEnd(prefix), len(prefix))
}

// Range yields the elements of key whose subkeys are in [lower, upper), in order.
func (e *ElementStore) Range(key, lower, upper []byte) iter.Seq2[[]byte, erased.Pointer] {
	bounds := append(make([]byte, 0, 2*len(key)+len(lower)+len(upper)+16), e.encodeKey(key, lower)...)
	lowerLen := len(bounds)
	bounds = append(bounds, e.encodeKey(key, upper)...)
	return e.scanRange(bounds[:lowerLen], bounds[lowerLen:], lowerLen-len(lower))
}

// scanRange yields the unexpired elements whose stored keys are in [lower, upper), without the first prefixLen bytes of each key.
func (e *ElementStore) scanRange(lower, upper []byte, prefixLen int) iter.Seq2[[]byte, erased.Pointer] {
	return func(yield func([]byte, erased.Pointer) bool) { e.visitRange(lower, upper, prefixLen, yield) }
}

// visitAll is All without a namespace. Unlike a returned iterator, it does not make yield escape to the heap.
func (e *ElementStore) visitAll(key []byte, yield func(subkey []byte, value erased.Pointer) bool) {
	prefix := bytes.Clone(e.encodeKey(key, nil))
	e.visitRange(prefix, backend.PrefixEnd(prefix), len(prefix), yield)
}

// visitRange is the iterator of scanRange.
func (e *ElementStore) visitRange(lower, upper []byte, prefixLen int, yield func([]byte, erased.Pointer) bool) {
	for storedKey, entry := range e.scope.Store.ScanRange(lower, upper) {
		value, writtenAt, ok := e.decodeEntry(storedKey, entry)
		if ok && !e.isExpiredForRecord(writtenAt) && !yield(storedKey[prefixLen:], value) {
			return
		}
	}
}

// ScanAll yields the elements of every key, with their stored keys. It starts at the stored key from, unless that is empty.
func (e *ElementStore) ScanAll(from []byte) iter.Seq2[[]byte, erased.Pointer] {
	if len(from) == 0 {
		from = e.prefix
	}
	return e.scanRange(from, backend.PrefixEnd(e.prefix), 0)
}

// Clear removes the elements that All would yield.
func (e *ElementStore) Clear(key, namespace []byte) {
	e.scope.EffectCount++
	for storedKey := range e.scope.Store.Scan(e.encodeKey(key, namespace), nil) {
		e.scope.Store.Put(storedKey, nil)
	}
}

func (e *ElementStore) expireElement(key []byte, entry changelog.Entry) {
	if e.isExpired(entry.Written) {
		e.scope.Store.Put(key, nil)
		return
	}
	entry.Written = e.startTTL()
	e.scope.Store.Put(key, entry.Append(nil))
}

func (e *ElementStore) appendLiveKeys(keys []string) []string {
	for storedKey, value := range e.scope.Store.Scan(e.prefix, nil) {
		k, _ := changelog.ParseKey(storedKey)
		entry, err := changelog.ParseEntry(value)
		if err != nil || e.isExpired(entry.Written) {
			continue
		}
		if len(keys) == 0 || keys[len(keys)-1] != string(k.Key) {
			keys = append(keys, string(k.Key))
		}
	}
	return keys
}
