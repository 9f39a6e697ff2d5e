package store

import (
	"cmp"
	"fmt"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
)

// State is one named state of an operator. The stores embed it and set its hooks.
type State struct {
	Name, Kind string
	Site       string // the user's file and line
	Layout     Layout // set by the declaring operator, unless it is LayoutPlain
	Encoding   Encoding
	TTL        TTL
	// Format has the type of the state's values, and the user's choice of codec. It is zero for a state without values.
	Format serde.Format
	// Codec is set when the state is opened. Queries and the test driver decode its values with it.
	Codec erased.Codec
	// OnChange, if set, is called for each change of a CachedValueStore. The value is zero unless isPresent.
	OnChange func(key []byte, value erased.Pointer, isPresent bool)
	// ExpireKey deletes a key's value if it has expired. OnCreate is called when a value first gets a TTL.
	// Both apply only to a CachedValueStore.
	ExpireKey func(key []byte) (expiresAt int64, isAlive bool)
	OnCreate  func(key []byte, expiresAt int64)
	// OnOpen runs when the declaration is complete. It may read the store only if HasBackend is true.
	OnOpen func() error

	scope       *Scope
	stack       callsite.Stack // of the call to Declare
	id          changelog.StateID
	err         error
	prefix      []byte // of the state's ByKey entries
	keyBuffer   []byte
	entryBuffer []byte
	sweep       sweepState

	prepare    func() error
	flush      func(evict bool)
	discard    func(key []byte)
	appendKeys func([]string) []string
	// expire deletes the stored entry at key if it has expired, or starts its TTL if it has none.
	expire func(key []byte, e changelog.Entry)
}

// Declare adds a state to the scope.
func (s *Scope) Declare(name, kind, site string) *State {
	st := &State{Name: name, Kind: kind, Site: site, scope: s, stack: callsite.Capture(), id: s.StoredNames.ID(name)}
	st.prefix = (&changelog.Key{Layout: changelog.ByKey, State: st.id}).AppendPrefix(nil)
	st.sweep = newSweepState()
	if s.IsBroadcast {
		st.Layout = LayoutBroadcast
	}
	if s.isOpen {
		s.Store.Fail(fmt.Errorf("%s: state %q is declared while records are handled; declare it in the setup function", site, name))
	} else {
		s.States = append(s.States, st)
	}
	return st
}

// formatSite returns Site for an error message, with the callers that identify the call if a helper function declares
// several of the scope's states.
func (st *State) formatSite() string {
	if st.stack.GetSite() != st.Site {
		return st.Site // a built-in operator's state has the site of the operator
	}
	var stacks []callsite.Stack
	for _, state := range st.scope.States {
		stacks = append(stacks, state.stack)
	}
	return st.stack.Format(stacks)
}

// ID returns the state's id.
func (st *State) ID() changelog.StateID { return st.id }

// HasBackend reports whether the state belongs to a running task, and not to a job being built.
func (st *State) HasBackend() bool { return st.scope.Store.HasDB() }

// AddValidationError makes the job fail to build.
func (st *State) AddValidationError(err error) { st.err = err }

func (st *State) open() error {
	for _, step := range []func() error{st.prepare, st.OnOpen} {
		if st.err == nil && step != nil {
			st.err = step()
			// prepare makes the codec, which OnOpen may use or replace.
			st.Encoding.Bind(st.scope.StoredNames.Encodings[st.Name])
		}
	}
	return st.err
}

// Flush writes the state's dirty cache entries to the open epoch. Call it before a seal. With evict, it also drops the
// entries that were not used since the previous eviction.
func (st *State) Flush(evict bool) {
	if st.flush != nil {
		st.flush(evict)
	}
	st.sweep.rotateEpochs()
}

// CurrentKey returns the key of the running callback. If there is none, it fails the task.
func (st *State) CurrentKey() ([]byte, bool) {
	if meta := st.scope.Meta; meta != nil && st.scope.Store.Err() == nil {
		return meta.Key, true
	}
	st.failNoKey()
	return nil, false
}

func (st *State) failNoKey() {
	st.scope.Store.Fail(fmt.Errorf("%s: %q of operator %q was used where there is no current key; use it in a record handler, a timer or an end hook",
		st.formatSite(), st.Name, st.scope.Operator))
}

// encodeKey returns the changelog key of an entry. It is valid until the next call.
func (st *State) encodeKey(key, subkey []byte) []byte {
	k := changelog.Key{Layout: changelog.ByKey, State: st.id, Key: key, Sub: subkey}
	st.keyBuffer = k.Append(st.keyBuffer[:0])
	return st.keyBuffer
}

// Fail aborts the epoch with an error that names the state and the user's key.
func (st *State) Fail(key []byte, err error) {
	st.scope.Store.Fail(fmt.Errorf("state %q of operator %q, key %s: %w", st.Name, st.scope.Operator, st.scope.FormatKey(key), err))
}

func (st *State) failAtStoredKey(storedKey []byte, err error) {
	k, _ := changelog.ParseKey(storedKey)
	st.Fail(k.Key, err)
}

// declareValues is Declare for a state whose entries hold values in format.
func (s *Scope) declareValues(name, kind, site string, format serde.Format) *State {
	st := s.Declare(name, kind, site)
	st.Format = format
	st.prepare = func() (err error) {
		subKey := st.Encoding.SubKey
		st.Codec, st.Encoding, err = NewCodec(st.Format)
		st.Encoding.SubKey = subKey
		return err
	}
	return st
}

// encodeEntry returns the entry to store under key, valid until the next call, or nil after a failure.
func (st *State) encodeEntry(key []byte, value erased.Pointer, writtenAt int64) []byte {
	entry, err := st.Codec.Append(changelog.Entry{Written: writtenAt}.Append(st.entryBuffer[:0]), value)
	limit := cmp.Or(st.scope.Store.MaxEntryBytes, record.MaxRecordBytes)
	if err == nil && len(key)+len(entry) > limit {
		err = fmt.Errorf("the value takes %d bytes, and the limit is %d; keep its parts in list or map state", len(key)+len(entry), limit)
	}
	if err != nil {
		st.failAtStoredKey(key, err)
		return nil
	}
	st.entryBuffer = entry
	return entry
}

// decodeEntry decodes the entry stored under key. The Pointer is valid until the next call. It returns the zero value
// and false if entry is nil, expired or corrupt.
func (st *State) decodeEntry(key, entry []byte) (value erased.Pointer, writtenAt int64, ok bool) {
	zero := st.Format.Type.Zero()
	if entry == nil {
		return zero, record.NoTime, false
	}
	e, err := changelog.ParseEntry(entry)
	if err == nil && st.isExpired(e.Written) {
		return zero, e.Written, false
	}
	if err == nil {
		value, err = st.Codec.Decode(e.Value)
	}
	if err != nil {
		st.failAtStoredKey(key, fmt.Errorf("the stored value cannot be read as %v: %w", st.Format.Type, err))
		return zero, e.Written, false
	}
	return value, e.Written, true
}
