package store

import (
	"errors"

	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/erased"
)

// MapStore is a state with a map for the current key, or a broadcast state. A Pointer that it returns or yields is valid
// until its next call.
type MapStore struct {
	*State
	elements *ElementStore
	keyType  *erased.Type
	keyCodec *keys.Codec
	subkey   []byte
	// broadcast holds all of a broadcast state, decoded, since every record may read it. It is nil for keyed state.
	broadcast       *broadcastMap
	changeCallbacks []func(mapKey erased.Pointer) error
}

// NewMapStore declares a state of maps. In a scope with IsBroadcast, it is a broadcast state.
func NewMapStore(s *Scope, name, site string, keyType *erased.Type, format serde.Format) *MapStore {
	elements := NewElementStore(s, name, "map", site, format)
	m := &MapStore{State: elements.State, elements: elements, keyType: keyType}
	m.Encoding.SubKey = typeschema.DescribeShape(keyType.Go).String()
	var err error
	m.keyCodec, err = keys.NewCodec(keyType)
	if err != nil {
		m.AddValidationError(err)
	}
	if s.IsBroadcast {
		m.broadcast = newBroadcastMap(elements, keyType)
		m.OnOpen = m.loadBroadcast
	}
	return m
}

// MapBinding ties a statestore.Map to its MapStore without exposing the store to users.
type MapBinding struct{ store *MapStore }

func (b *MapBinding) bind(m *MapStore) { b.store = m }

// BindMap makes handle, which embeds a MapBinding, use m.
func BindMap(handle interface{ bind(*MapStore) }, m *MapStore) { handle.bind(m) }

// MapOf returns the store that b is bound to.
func MapOf(b MapBinding) *MapStore { return b.store }

// encodeSubkey encodes mapKey into m.subkey, and returns that.
func (m *MapStore) encodeSubkey(mapKey erased.Pointer) []byte {
	m.subkey = m.keyCodec.Append(m.subkey[:0], mapKey)
	return m.subkey
}

// Lookup returns a copy of the value under mapKey, or nil.
func (m *MapStore) Lookup(mapKey erased.Pointer) erased.Pointer {
	if m.broadcast != nil {
		return m.broadcast.getCopy(m.encodeSubkey(mapKey))
	}
	if key, ok := m.CurrentKey(); ok {
		return m.elements.Lookup(key, m.encodeSubkey(mapKey))
	}
	return nil
}

// Set stores a copy of value under mapKey.
func (m *MapStore) Set(mapKey, value erased.Pointer) {
	key, ok := m.CurrentKey()
	if !ok {
		return
	}
	m.elements.Replace(key, m.encodeSubkey(mapKey), value)
	if m.broadcast != nil {
		m.broadcast.set(m.subkey, mapKey, m.broadcast.cloner.Clone(value))
		m.queueChangeCallbacks(mapKey)
	}
}

// Delete removes mapKey.
func (m *MapStore) Delete(mapKey erased.Pointer) {
	key, ok := m.CurrentKey()
	if !ok {
		return
	}
	m.elements.Delete(key, m.encodeSubkey(mapKey))
	if m.broadcast == nil {
		return
	}
	if existed := m.broadcast.delete(m.subkey); existed {
		m.queueChangeCallbacks(mapKey)
	}
}

// Clear removes every entry.
func (m *MapStore) Clear() {
	if m.broadcast != nil {
		for mapKey := range m.Scan {
			m.Delete(mapKey)
		}
	} else if key, ok := m.CurrentKey(); ok {
		m.elements.Clear(key, nil)
	}
}

// Scan yields copies of the entries, in the order of their encoded keys. yield may change the map.
func (m *MapStore) Scan(yield func(mapKey, value erased.Pointer) bool) {
	if m.broadcast != nil {
		m.broadcast.scanCopies(yield)
	} else if key, ok := m.CurrentKey(); ok {
		m.scanStored(key, yield)
	}
}

func (m *MapStore) scanStored(key []byte, yield func(mapKey, value erased.Pointer) bool) {
	m.elements.visitAll(key, func(subkey []byte, value erased.Pointer) bool {
		mapKey, err := m.keyCodec.Decode(subkey)
		if err != nil {
			m.Fail(key, err)
			return false
		}
		return yield(mapKey, value)
	})
}

// LookupView is Lookup for a reader. The readers of a read-only broadcast state share the value.
func (m *MapStore) LookupView(mapKey erased.Pointer) erased.Pointer {
	if m.broadcast == nil {
		return m.Lookup(mapKey)
	}
	return m.broadcast.getView(m.encodeSubkey(mapKey))
}

// ScanView is Scan for a reader, as LookupView is Lookup.
func (m *MapStore) ScanView(yield func(mapKey, value erased.Pointer) bool) {
	if m.broadcast == nil {
		m.Scan(yield)
		return
	}
	m.broadcast.scanViews(yield)
}

// AddChangeCallback registers a function to be queued in Scope.ChangeCallbacks for each changed key of a broadcast state.
func (m *MapStore) AddChangeCallback(callback func(mapKey erased.Pointer) error) {
	if m.broadcast == nil {
		m.AddValidationError(errors.New("OnChange is only for broadcast state"))
	}
	m.changeCallbacks = append(m.changeCallbacks, callback)
}

func (m *MapStore) queueChangeCallbacks(mapKey erased.Pointer) {
	if len(m.changeCallbacks) == 0 {
		return
	}
	changedKey := m.keyType.New()
	m.keyType.Assign(changedKey, mapKey)
	for _, callback := range m.changeCallbacks {
		m.scope.ChangeCallbacks = append(m.scope.ChangeCallbacks, func() error { return callback(changedKey) })
	}
}

func (m *MapStore) loadBroadcast() error {
	if m.TTL != (TTL{}) {
		return errors.New("broadcast state cannot have a TTL")
	}
	if m.HasBackend() {
		m.scanStored(nil, func(mapKey, value erased.Pointer) bool {
			m.broadcast.set(m.encodeSubkey(mapKey), mapKey, value)
			return true
		})
	}
	return nil
}
