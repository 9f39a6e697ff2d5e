package backend

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// recentCommits holds a task's committed changes that are not yet in Pebble. Most state is short-lived or often
// rewritten. Merging here reduces a key's writes to the last one, or to none, before Pebble sorts, writes and compacts them.
//
// Invariants:
//   - The runs are sorted, and each is under half the size of the previous one, up to the size at which merging stops.
//   - The last run holds only the checkpoint and the position.
//   - A runSet is immutable, so reading needs no lock.
//   - A spill writes the runs to Pebble and then drops them, so a reader must load them before it opens its iterator.
type recentCommits struct {
	prefix TaskPrefix
	mu     sync.Mutex // held while the runs are replaced
	runs   atomic.Pointer[runSet]
}

type runSet struct {
	list  []*Changes // oldest first
	bytes int64
}

var emptyRunSet = new(runSet)

// all yields the net effect of the runs, in key order.
func (rs *runSet) all(yield func(key, value []byte) bool) {
	var m merger
	m.reset(nil, rs.list...)
	for key, value, _ := m.nextEffective(); key != nil && yield(key, value); {
		key, value, _ = m.nextEffective()
	}
}

func (db *DB) getRecentCommits(prefix TaskPrefix) *recentCommits {
	db.mu.Lock()
	defer db.mu.Unlock()
	r := db.recents[prefix]
	if r == nil {
		r = &recentCommits{prefix: prefix}
		r.runs.Store(emptyRunSet)
		db.recents[prefix] = r
	}
	return r
}

// listNonEmptyRecents returns the recent commits of the tasks that have any, sorted by prefix.
func (db *DB) listNonEmptyRecents() (recents []*recentCommits) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, r := range db.recents {
		if r.runs.Load().bytes > 0 {
			recents = append(recents, r)
		}
	}
	slices.SortFunc(recents, func(a, b *recentCommits) int { return bytes.Compare(a.prefix[:], b.prefix[:]) })
	return recents
}

// replaceRuns publishes list as r's runs, and updates db.recentBytes. r.mu must be held.
func (db *DB) replaceRuns(r *recentCommits, list []*Changes) {
	next := &runSet{list: list}
	for _, run := range list {
		next.bytes += int64(run.allocatedBytes())
	}
	previous := r.runs.Swap(next)
	db.recentBytes.Add(next.bytes - previous.bytes)
}

// appendRun adds sorted changes to a task's recent commits, and replaces their last run with trailer.
func (db *DB) appendRun(r *recentCommits, changes, trailer *Changes) {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := r.runs.Load().list
	list = append(slices.Clone(list[:max(len(list)-1, 0)]), changes)

	// Merge list[first:]. A merge allocates its result, so its size is limited to a quarter of the budget.
	first := len(list) - 1
	mergedBytes := changes.Size()
	for ; first > 0; first-- {
		olderBytes := list[first-1].Size()
		if olderBytes > 2*mergedBytes || int64(mergedBytes+olderBytes) > db.maxRecentBytes/4 {
			break
		}
		mergedBytes += olderBytes
	}
	if first < len(list)-1 || !changes.isCompact() {
		changes = mergeRuns(list[first:])
	}
	list = slices.Clone(list[:first])
	if changes.Len() > 0 {
		list = append(list, changes)
	}
	db.replaceRuns(r, append(list, trailer))
}

// enforceRecentLimit spills the largest recent commits until their total is within db.maxRecentBytes.
func (db *DB) enforceRecentLimit() error {
	if db.recentBytes.Load() <= db.maxRecentBytes {
		return nil
	}
	db.spillMu.Lock()
	defer db.spillMu.Unlock()
	for db.recentBytes.Load() > db.maxRecentBytes {
		candidates := db.listNonEmptyRecents()
		if len(candidates) == 0 {
			break
		}
		largest := slices.MaxFunc(candidates, func(a, b *recentCommits) int { return int(a.runs.Load().bytes - b.runs.Load().bytes) })
		if err := db.spill(largest); err != nil {
			return err
		}
	}
	return nil
}

// mergeRuns merges sorted runs into one that has little spare capacity.
func mergeRuns(list []*Changes) *Changes {
	var dataBytes, writeCount int
	for _, run := range list {
		dataBytes += len(run.data)
		writeCount += len(run.index)
	}
	merged := newChanges(dataBytes, writeCount)
	merged.merge(list...)
	if !merged.isCompact() {
		merged.data = slices.Clone(merged.data)
		merged.index = slices.Clone(merged.index)
	}
	return merged
}

// spill moves a task's recent commits to Pebble.
func (db *DB) spill(r *recentCommits) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.runs.Load()
	if current.bytes == 0 {
		return nil
	}
	if err := db.writeBatches(r.prefix, int(current.bytes), current.all); err != nil {
		return err
	}
	db.replaceRuns(r, nil)
	return nil
}

// writeBatches writes about sizeHint bytes of sorted writes to Pebble, in batches small enough to leave it a block cache.
// The position record sorts last, so a crash between batches leaves only entries that a restore from the old position rewrites.
func (db *DB) writeBatches(prefix TaskPrefix, sizeHint int, writes iter.Seq2[[]byte, []byte]) (err error) {
	db.writeSemaphore <- struct{}{}
	defer func() { <-db.writeSemaphore }()
	batch := getPebble(db).NewBatchWithSize(min(sizeHint, db.maxBatchBytes))
	for key, value := range writes {
		entryBytes := len(prefix) + len(key) + len(value) + 16
		if batch.Len()+entryBytes > db.maxBatchBytes && !batch.Empty() {
			sizeHint -= batch.Len()
			err = errors.Join(err, commitBatch(batch))
			if err != nil {
				return err
			}
			batch = getPebble(db).NewBatchWithSize(min(max(sizeHint, entryBytes), db.maxBatchBytes))
		}
		var op *pebble.DeferredBatchOp
		if value == nil {
			op = batch.DeleteDeferred(len(prefix) + len(key))
		} else {
			op = batch.SetDeferred(len(prefix)+len(key), len(value))
			copy(op.Value, value)
		}
		copy(op.Key, prefix[:])
		copy(op.Key[len(prefix):], key)
		err = errors.Join(err, op.Finish())
	}
	return errors.Join(err, commitBatch(batch))
}

func commitBatch(batch *pebble.Batch) error {
	return errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

// deleteTaskState deletes a task's recent commits and its keys in Pebble.
func (db *DB) deleteTaskState(r *recentCommits) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	db.replaceRuns(r, nil)
	return getPebble(db).DeleteRange(r.prefix[:], PrefixEnd(r.prefix[:]), pebble.NoSync)
}
