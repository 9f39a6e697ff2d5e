package store

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/statetest"
	"github.com/millrace-go/millrace/internal/testutil"
)

const ttlMillis = 100

// expiringState wraps a CachedValueStore or an ElementStore that has a TTL.
type expiringState struct {
	*State
	set func(key []byte)
	has func(key []byte) bool
}

func newExpiringState(t *testing.T, scope *Scope, kind string, eventTime bool) (state expiringState) {
	if kind == "cells" {
		c := newStringStore(t, scope)
		state = expiringState{c.State, func(k []byte) { c.Set(c.At(k, nil), "v") }, func(k []byte) bool {
			_, ok := c.At(k, nil).Lookup[string]()
			return ok
		}}
	} else {
		e := NewElementStore(scope, "state", "map", "here", serde.Erase(codec.String))
		testutil.NoError(t, scope.Open())
		state = expiringState{e.State, func(k []byte) { e.Set(k, nil, new("v"), false) }, func(k []byte) bool {
			return e.Lookup(k, nil) != nil
		}}
	}
	state.SetTTL(ttlMillis*time.Millisecond, eventTime)
	return state
}

func forEachKind(t *testing.T, f func(t *testing.T, kind string)) {
	for _, kind := range []string{"cells", "elements"} {
		t.Run(kind, func(t *testing.T) { f(t, kind) })
	}
}

func TestTTLAgainstModel(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind string) {
		statetest.ForEachSeed(t, 12, func(t *testing.T, random *rand.Rand) {
			scope := newScope(newTestStore(t), new(int64))
			state := newExpiringState(t, scope, kind, random.IntN(2) == 0)
			written := map[string]int64{}
			keyCount := 10 << random.IntN(6)
			driver := &epochDriver{store: scope.Store, states: scope.States, changelog: map[string]string{}}
			advanceClocks := func(d int64) {
				*scope.Clock += d
				scope.EventClock = *scope.Clock
			}
			advanceClocks(0)
			isLive := func(key string) bool {
				at, ok := written[key]
				return ok && *scope.Clock < at+ttlMillis
			}
			for range 2000 {
				key := fmt.Sprint(random.IntN(keyCount))
				switch n := random.IntN(100); {
				case n < 40:
					state.set([]byte(key))
					written[key] = *scope.Clock
				case n < 70:
					if state.has([]byte(key)) != isLive(key) {
						t.Fatalf("at %d, key %s written at %d: found = %v", *scope.Clock, key, written[key], !isLive(key))
					}
				case n < 85:
					advanceClocks(random.Int64N(15))
				case n < 93:
					state.Sweep()
				case n < 96:
					driver.commit()
				default:
					driver.seal(random.IntN(2) == 0)
					logged := driver.decodeChangelog(t)
					for key := range written {
						if isLive(key) && logged[key] == "" {
							t.Fatalf("live key %s is not in the changelog", key)
						}
					}
				}
			}
			for range 6 {
				advanceClocks(ttlMillis / 2)
				state.Sweep()
				driver.seal(false)
			}
			if len(driver.changelog) > 0 {
				t.Errorf("expired entries are left in the changelog: %v", driver.decodeChangelog(t))
			}
			if nextSweepAt := state.Sweep(); nextSweepAt != record.MaxTime {
				t.Errorf("with nothing stored, a sweep is due at %d", nextSweepAt)
			}
		})
	})
}

// Entries written before the state had a TTL get a full one. There are more of them than one call of Sweep visits.
func TestSweepStartsTheTTLOfOlderEntries(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind string) {
		const entries = 2500
		scope := newScope(newTestStore(t), new(int64(1000)))
		state := newExpiringState(t, scope, kind, false)
		driver := &epochDriver{store: scope.Store, states: scope.States, changelog: map[string]string{}}
		state.TTL = TTL{}
		for i := range entries {
			state.set(statetest.NewKey(i))
		}
		driver.seal(true)
		driver.commit()
		state.TTL = TTL{Millis: ttlMillis}
		for _, step := range []struct {
			at   int64
			left int
		}{{5000, entries}, {5000 + ttlMillis - 1, entries}, {5000 + 2*ttlMillis, 0}} {
			for *scope.Clock = step.at; state.Sweep() <= step.at; {
				driver.seal(true)
			}
			driver.seal(true)
			if len(driver.changelog) != step.left {
				t.Fatalf("at %d, %d entries are left, want %d", step.at, len(driver.changelog), step.left)
			}
		}
	})
}
