package store

import (
	"fmt"
	"reflect"

	"github.com/tidwall/btree"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// broadcastMap is a broadcast state in memory. Each read copies its value, unless the job has declared its readers
// read-only. They then share one copy, which is compared with the original before each seal.
type broadcastMap struct {
	entries  any // a *broadcastTree, which a typed field would have compiled again in each job's package
	elements *ElementStore
	cloner   *clone.Cloner
	// pairType is a struct of the fields key and value, so that an entry takes one allocation.
	pairType   *erased.Type
	key, value erased.Field
	// viewed lists the shared values that were read in the open epoch.
	viewed []*sharedValue
}

type broadcastTree = btree.Map[string, broadcastEntry]

func getEntries(m *broadcastMap) *broadcastTree { return m.entries.(*broadcastTree) }

type broadcastEntry struct {
	pair   erased.Pointer
	shared *sharedValue // nil if each read copies
}

type sharedValue struct {
	pair, copied erased.Pointer
	isViewed     bool
}

func newBroadcastMap(elements *ElementStore, keyType *erased.Type) *broadcastMap {
	valueType := elements.Format.Type
	pairType := erased.TypeOf(reflect.StructOf([]reflect.StructField{{Name: "Key", Type: keyType.Go}, {Name: "Value", Type: valueType.Go}}))
	m := &broadcastMap{
		entries: new(broadcastTree), elements: elements, cloner: clone.ForStored(valueType),
		pairType: pairType, key: pairType.Field(0), value: pairType.Field(1),
	}
	elements.BeforeSeal(m.verifyViewed)
	return m
}

// set takes ownership of the memory that value refers to.
func (m *broadcastMap) set(encodedKey []byte, key, value erased.Pointer) {
	// An entry is updated in place, unless its readers share the value, whose original verifyViewed still needs.
	entry, exists := getEntries(m).Get(backend.UnsafeString(encodedKey))
	isReused := exists && entry.shared == nil
	if !isReused {
		entry = broadcastEntry{pair: m.pairType.New()}
	}
	m.key.Type.Assign(m.key.In(entry.pair), key)
	m.value.Type.Assign(m.value.In(entry.pair), value)
	switch scope := m.elements.scope; {
	case m.cloner == nil:
	case scope.IsReadOnly:
		entry.shared = &sharedValue{pair: entry.pair, copied: m.value.Type.New()}
		m.value.Type.Assign(entry.shared.copied, value)
		m.cloner.Detach(entry.shared.copied)
	case scope.OnCopiedValue != nil:
		scope.OnCopiedValue(m.elements.EncodedSize(value))
	}
	if !isReused {
		getEntries(m).Set(string(encodedKey), entry)
	}
}

func (m *broadcastMap) delete(encodedKey []byte) (existed bool) {
	_, existed = getEntries(m).Delete(backend.UnsafeString(encodedKey))
	return existed
}

// getCopy is for the function that builds the state, which may modify the result.
func (m *broadcastMap) getCopy(encodedKey []byte) erased.Pointer {
	entry, ok := getEntries(m).Get(backend.UnsafeString(encodedKey))
	if !ok {
		return nil
	}
	return m.cloner.Clone(m.value.In(entry.pair))
}

// scanCopies allows yield to change the map.
func (m *broadcastMap) scanCopies(yield func(key, value erased.Pointer) bool) {
	getEntries(m).Copy().Scan(func(encodedKey string, _ broadcastEntry) bool {
		entry, ok := getEntries(m).Get(encodedKey)
		return !ok || yield(m.key.In(entry.pair), m.cloner.Clone(m.value.In(entry.pair)))
	})
}

func (m *broadcastMap) getView(encodedKey []byte) erased.Pointer {
	entry, ok := getEntries(m).Get(backend.UnsafeString(encodedKey))
	if !ok {
		return nil
	}
	return m.viewEntry(entry)
}

func (m *broadcastMap) scanViews(yield func(key, value erased.Pointer) bool) {
	getEntries(m).Scan(func(_ string, entry broadcastEntry) bool { return yield(m.key.In(entry.pair), m.viewEntry(entry)) })
}

func (m *broadcastMap) viewEntry(entry broadcastEntry) erased.Pointer {
	shared := entry.shared
	if shared == nil {
		return m.cloner.Clone(m.value.In(entry.pair))
	}
	if !shared.isViewed {
		shared.isViewed = true
		m.viewed = append(m.viewed, shared)
	}
	return shared.copied
}

func (m *broadcastMap) verifyViewed() {
	scope := m.elements.scope
	for _, shared := range m.viewed {
		shared.isViewed = false
		if !clone.Equal(shared.copied, m.value.In(shared.pair)) {
			scope.Store.Fail(fmt.Errorf("operator %q changed the broadcast value of key %v, although the state is declared ReadOnly; remove that call to give each lookup a copy",
				scope.Operator, reflect.ValueOf(m.key.In(shared.pair)).Elem()))
		}
	}
	clear(m.viewed)
	m.viewed = m.viewed[:0]
}
