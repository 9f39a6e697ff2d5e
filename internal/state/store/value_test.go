package store

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/state/statetest"
	"github.com/millrace-go/millrace/internal/testutil"
)

func newScope(s *backend.Store, clock *int64) *Scope {
	return &Scope{Store: s, Operator: "op", Clock: clock, EventClock: record.MinTime, FormatKey: func(k []byte) string { return string(k) }}
}

func newStringStore(t *testing.T, scope *Scope) *CachedValueStore {
	c := NewCachedValueStore(scope, "state", "value", "here", serde.Erase(codec.String))
	testutil.NoError(t, scope.Open())
	return c
}

// decodeChangelog returns the changelog's values as text, by the user's key.
func (driver *epochDriver) decodeChangelog(t *testing.T) map[string]string {
	values := map[string]string{}
	for key, value := range driver.changelog {
		k, err := changelog.ParseKey([]byte(key))
		testutil.NoError(t, err)
		entry, err := changelog.ParseEntry([]byte(value))
		testutil.NoError(t, err)
		values[string(k.Key)] = string(entry.Value)
	}
	return values
}

func TestCachedValueStoreAgainstModel(t *testing.T) {
	statetest.ForEachSeed(t, 12, func(t *testing.T, random *rand.Rand) {
		s := newTestStore(t)
		s.IsStrict = random.IntN(4) == 0
		s.SetFilterLimit(random.IntN(2) << 20)
		scope := newScope(s, new(int64))
		cells := newStringStore(t, scope)
		model := map[string]string{}
		keyCount := 4 << random.IntN(7)
		driver := &epochDriver{store: s, states: scope.States, changelog: map[string]string{}}
		for range 4000 {
			key := fmt.Sprint(random.IntN(keyCount))
			switch n := random.IntN(100); {
			case n < 35:
				model[key] = strings.Repeat(key, random.IntN(4))
				cells.Set(cells.At([]byte(key), nil), model[key])
			case n < 50:
				cells.Clear(cells.At([]byte(key), nil))
				delete(model, key)
			case n < 92:
				want, exists := model[key]
				if got, ok := cells.At([]byte(key), nil).Lookup[string](); got != want || ok != exists {
					t.Fatalf("key %s holds %q, %v; want %q, %v", key, got, ok, want, exists)
				}
			case n < 96:
				driver.seal(random.IntN(3) > 0)
				if !maps.Equal(driver.decodeChangelog(t), model) {
					t.Fatalf("the changelog gives %v, want %v", driver.decodeChangelog(t), model)
				}
			case n < 99:
				driver.commit()
			default:
				if got, want := scope.ListKeys(), slices.Sorted(maps.Keys(model)); !slices.Equal(got, want) {
					t.Fatalf("Keys() = %v, want %v", got, want)
				}
			}
		}
		driver.seal(true)
		driver.seal(true)
		if cachedCount := cells.young.cells.Len() + cells.old.cells.Len(); cachedCount > 0 {
			t.Errorf("%d cells are still cached after two evictions", cachedCount)
		}
	})
}

func TestOversizedValueNamesItsStateAndKey(t *testing.T) {
	s := newDB(t).NewStore("stage", 0)
	defer s.ReleaseIterator()
	cells := newStringStore(t, newScope(s, new(int64)))
	cells.Set(cells.At([]byte("big"), nil), strings.Repeat("x", record.MaxRecordBytes))
	cells.Flush(false)
	if got := fmt.Sprint(s.Err()); !strings.Contains(got, `state "state" of operator "op", key big: the value takes`) {
		t.Errorf("got %s", got)
	}
}

func TestValuesThatGrowOverEpochsCountTowardsTheCache(t *testing.T) {
	s := newTestStore(t)
	scope := newScope(s, new(int64))
	cells := newStringStore(t, scope)
	driver := &epochDriver{store: s, states: scope.States, changelog: map[string]string{}}
	// Each epoch adds keys and extends the values of the last ten epochs, so the mean size of a write stays constant.
	valueBytes := 0
	for epoch := range 40 {
		for key := 50 * max(epoch-10, 0); key < 50*(epoch+1); key++ {
			cell := cells.At(statetest.NewKey(key), nil)
			value, _ := cell.Lookup[string]()
			cells.Set(cell, value+strings.Repeat("x", 500))
			valueBytes += 500
		}
		driver.seal(false)
	}
	if s.CachedBytes < valueBytes || s.CachedBytes > valueBytes*5/4 {
		t.Errorf("%d bytes are counted, for %d in values", s.CachedBytes, valueBytes)
	}
}

func TestAValueIsCountedOnceInEachGeneration(t *testing.T) {
	for _, size := range []int{5000, 600_000, 4 << 20} {
		s := newTestStore(t)
		scope := newScope(s, new(int64))
		cells := newStringStore(t, scope)
		driver := &epochDriver{store: s, states: scope.States, changelog: map[string]string{}}
		for i := range 3 {
			cells.Set(cells.At([]byte("k"), nil), strings.Repeat("x", size))
			driver.seal(i == 2)
		}
		written := s.CachedBytes
		s.ResetCachedBytes()
		cells.At([]byte("k"), nil)
		if min(written, s.CachedBytes) < size-512 || max(written, s.CachedBytes) > size+512 {
			t.Errorf("%d bytes count as %d when written three times, and as %d when read after an eviction", size, written, s.CachedBytes)
		}
	}
}
