// Package store gives operators state of any Go type on top of the bytes of package backend.
//
// Each operator has a [Scope], in which it declares its states:
//
//   - [CachedValueStore] has single values behind a write-back cache.
//   - [WindowStore] is the same with keys that sort by time.
//   - [ElementStore] has many uncached entries per key, and [ListStore] builds lists on it.
//   - [Queue] has values in time order, on top of a [TimerStore].
//
// A state goes through these steps:
//
//  1. Its constructor declares it, and the operator sets options such as the codec and the [TTL].
//  2. [Scope.Open] builds its codec and binds it to the stored field names in its [Encoding].
//  3. Callbacks read and write it. Errors are not returned: they fail the backend store, so the epoch is not committed.
//  4. [State.Flush] moves what it has cached into the open epoch, before each seal.
//
// The task's goroutine is the only one that uses a Scope and its states.
package store
