package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// Scope is what one operator's state handles share: their operator, and the current key and time.
type Scope struct {
	Store       *backend.Store // without a DB while the job is being built
	Operator    string
	StoredNames Names
	States      []*State
	// Meta describes the running callback's record. It is nil outside callbacks, and in those that have no key.
	Meta *record.Meta
	// FormatKey renders an encoded key for a message.
	FormatKey func(key []byte) string
	// Clock is the task's wall clock. EventClock is the last event time that the operator has fully processed.
	Clock      *int64
	EventClock int64
	// EffectCount counts the operator's state changes and emissions. A record can be dead-lettered only if its handler made none.
	EffectCount int
	// IsBatch says that the job runs in batch mode, where nothing expires.
	IsBatch bool
	// IsBroadcast says that maps declared here are broadcast state, which is kept entirely in memory.
	IsBroadcast bool
	// IsReadOnly says that the readers of the broadcast state share its values. Otherwise OnCopiedValue, if not nil, is called
	// for each new value that every read will copy.
	IsReadOnly    bool
	OnCopiedValue func(encodedBytes int)
	// ChangeCallbacks holds the OnChange callbacks queued by broadcast-state writes.
	ChangeCallbacks []func() error

	isOpen bool
}

// Binding ties a context to its Scope without exposing the scope to users.
type Binding struct{ scope *Scope }

// Scoped is implemented only by embedding a Binding. The method's name appears in the compiler's error for other contexts.
type Scoped interface{ keyedOrGlobalOnly() *Scope }

func (b Binding) keyedOrGlobalOnly() *Scope { return b.scope }

// Bind returns a Binding for s.
func Bind(s *Scope) Binding { return Binding{s} }

// ScopeOf returns the scope that c is bound to.
func ScopeOf(c Scoped) *Scope { return c.keyedOrGlobalOnly() }

// Open initializes the declared states. Call it once their options are set.
func (s *Scope) Open() error {
	var errs []error
	for i, state := range s.States {
		duplicateIndex := slices.IndexFunc(s.States[:i], func(earlier *State) bool { return earlier.Name == state.Name })
		if duplicateIndex >= 0 {
			errs = append(errs, fmt.Errorf("%s: operator %q declares %q twice, first at %s; give each state and timer its own name",
				state.formatSite(), s.Operator, state.Name, s.States[duplicateIndex].formatSite()))
			continue
		}
		if err := state.open(); err != nil {
			errs = append(errs, fmt.Errorf("%s: state %q of operator %q: %w", state.formatSite(), state.Name, s.Operator, err))
		}
	}
	s.isOpen = true
	return errors.Join(append(errs, s.Store.Err())...)
}

// ListKeys returns, sorted, every key that has state in the scope.
func (s *Scope) ListKeys() []string {
	var keys []string
	for _, state := range s.States {
		if state.appendKeys != nil {
			keys = state.appendKeys(keys)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// DeleteKey deletes a key's values, lists and maps, without calling State.OnChange.
func (s *Scope) DeleteKey(key []byte) {
	for _, state := range s.States {
		if state.discard != nil {
			state.discard(key)
		}
	}
}
