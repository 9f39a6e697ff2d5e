package backend

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/millrace-go/millrace/changelog"
)

// DB is an instance's one Pebble database. It has no write-ahead log, because the changelog is the source of truth.
// After a crash, each task finds only committed entries, and the changelog position from which to restore the rest.
type DB struct {
	// pebble is a *pebble.DB. The compiler instantiates each generic type that a job's package can reach through
	// fields, which would include Pebble's.
	pebble        any
	memoryBytes   int64
	maxBatchBytes int // the size limit of a Pebble batch
	health        *healthMonitor
	// writeSemaphore is a semaphore that limits how many batches are built at once, since all of them wait in a write stall.
	writeSemaphore chan struct{}
	memFS          *vfs.MemFS // nil for a database on disk

	mu             sync.Mutex // guards recents
	recents        map[TaskPrefix]*recentCommits
	recentBytes    atomic.Int64 // the total size of recents
	maxRecentBytes int64        // above this total, the largest task's recent commits are spilled
	spillMu        sync.Mutex   // lets one goroutine at a time spill to get below the limit
}

// Open opens or creates the database in dir. Its recent commits, memtables and block cache stay within memoryBytes.
func Open(dir string, memoryBytes int64, logger *slog.Logger) (*DB, error) {
	return openOnFS(dir, vfs.Default, memoryBytes, logger)
}

// OpenInMemory returns an empty database that never touches the disk.
func OpenInMemory(memoryBytes int64) (*DB, error) {
	return openOnMemFS(vfs.NewCrashableMem(), memoryBytes)
}

func openOnMemFS(memFS *vfs.MemFS, memoryBytes int64) (*DB, error) {
	db, err := openOnFS("", memFS, memoryBytes, slog.New(slog.DiscardHandler))
	if err != nil {
		return db, err
	}
	db.memFS = memFS
	return db, nil
}

func getPebble(db *DB) *pebble.DB { return db.pebble.(*pebble.DB) }

func newPebbleOptions(fileSystem vfs.FS, memoryBytes int64) *pebble.Options {
	opts := &pebble.Options{
		FS:                    fileSystem,
		DisableWAL:            true,
		FormatMajorVersion:    pebble.FormatValueSeparation,
		CacheSize:             memoryBytes, // memtables are charged to it
		MemTableSize:          uint64(min(memoryBytes/10, 64<<20)),
		L0CompactionThreshold: 16,
		L0StopWritesThreshold: 48,
		LBaseMaxBytes:         256 << 20,
	}
	// Reads of random keys would trigger compactions that cost more than they save.
	opts.Experimental.ReadSamplingMultiplier = -1
	// Windows and timers delete so many entries that every file would be compacted immediately.
	opts.Experimental.TombstoneDenseCompactionThreshold = -1
	// Large values go to blob files, which compactions need not copy.
	opts.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled:               true,
			MinimumSize:           512,
			MaxBlobReferenceDepth: 40,
			RewriteMinimumAge:     time.Second,
			TargetGarbageRatio:    0.25,
		}
	}
	for i := range opts.Levels {
		opts.TargetFileSizes[i] = 32 << 20
		opts.Levels[i].FilterPolicy = pebble.NoFilterPolicy
		opts.Levels[i].Compression = func() *sstable.CompressionProfile { return sstable.FastestCompression }
	}
	// Pebble reads a file's whole Bloom filter, which is very slow unless it stays in the block cache. So only the
	// overlapping files of level 0 have one, and each task's keyFilter covers the other levels.
	opts.TargetFileSizes[0] = 4 << 20
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	return opts
}

func openOnFS(dir string, fileSystem vfs.FS, memoryBytes int64, logger *slog.Logger) (*DB, error) {
	db := &DB{
		memoryBytes:    memoryBytes,
		maxRecentBytes: memoryBytes / 2,
		recents:        map[TaskPrefix]*recentCommits{},
		writeSemaphore: make(chan struct{}, max(runtime.GOMAXPROCS(0), 2)),
	}
	opts := newPebbleOptions(fileSystem, memoryBytes-db.maxRecentBytes)
	db.health = installHealthMonitor(opts, logger)
	// Pebble flushes a batch of over half a memtable directly, without inserting its entries.
	db.maxBatchBytes = int(opts.MemTableSize * 3 / 4)
	opened := make(chan error, 1)
	go func() {
		var err error
		db.pebble, err = pebble.Open(dir, opts)
		opened <- err
	}()
	// Pebble may call Fatalf in place of returning an error.
	for failed := db.FailureContext().Done(); ; failed = nil {
		select {
		case err := <-opened:
			return db, classifyOpenError(err)
		case <-failed:
			if db.health.isBlocked.Load() {
				return nil, context.Cause(db.FailureContext())
			}
		}
	}
}

// classifyOpenError wraps err in ErrCorrupt, unless it is nil or an I/O error that a rebuilt database would hit too.
func classifyOpenError(err error) error {
	_, isIOError := errors.AsType[syscall.Errno](err)
	if err == nil || isIOError && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}

// SimulateCrash closes a database made by OpenInMemory, and returns what a restart after kill -9 would find.
func (db *DB) SimulateCrash() (*DB, error) {
	memFS := db.memFS.CrashClone(vfs.CrashCloneCfg{})
	if err := getPebble(db).Close(); err != nil {
		return nil, err
	}
	return openOnMemFS(memFS, db.memoryBytes)
}

// Flush makes all committed state durable.
func (db *DB) Flush() error {
	if db.FailureContext().Err() != nil {
		return context.Cause(db.FailureContext())
	}
	err := db.spillAll()
	var flushed <-chan struct{}
	if err == nil {
		flushed, err = getPebble(db).AsyncFlush()
	}
	if err != nil {
		return cmp.Or(context.Cause(db.FailureContext()), wrapPebbleError(err))
	}
	select {
	case <-flushed:
	case <-db.FailureContext().Done():
	}
	return context.Cause(db.FailureContext())
}

// spillAll writes every task's recent commits to Pebble. It does not hang if Pebble has failed.
func (db *DB) spillAll() error {
	done := make(chan error, 1)
	go func() {
		var err error
		for _, r := range db.listNonEmptyRecents() {
			err = cmp.Or(err, db.spill(r))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-db.FailureContext().Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Second):
		db.health.isBlocked.Store(true) // the write waits for a flush that cannot succeed
		return context.Cause(db.FailureContext())
	}
}

// Close flushes and closes the database. Every Store must be closed first.
func (db *DB) Close() error { return cmp.Or(db.Flush(), db.CloseWithoutFlush()) }

// CloseWithoutFlush closes the database without a flush. It is for a database that will not be opened again.
func (db *DB) CloseWithoutFlush() error {
	if db.health.isBlocked.Load() {
		return context.Cause(db.FailureContext())
	}
	return getPebble(db).Close()
}

// TaskPrefix is the prefix of one task's keys.
type TaskPrefix [8]byte

// NewTaskPrefix returns a task's prefix.
func NewTaskPrefix(stage string, partition int32) (prefix TaskPrefix) {
	binary.BigEndian.PutUint64(prefix[:], uint64(changelog.ID(stage, ""))<<32|uint64(partition))
	return prefix
}

// NewStore returns the store of one task. Only one may be in use for a task at a time.
func (db *DB) NewStore(stage string, partition int32) *Store {
	s := newStore()
	s.db = db
	s.recent = db.getRecentCommits(NewTaskPrefix(stage, partition))
	s.prefix = s.recent.prefix[:]
	return s
}

// ListTaskPrefixes returns the prefixes that have local state and for which isIncluded is true.
func (db *DB) ListTaskPrefixes(isIncluded func(TaskPrefix) bool) (prefixes []TaskPrefix, err error) {
	for _, r := range db.listNonEmptyRecents() {
		if isIncluded(r.prefix) {
			prefixes = append(prefixes, r.prefix)
		}
	}
	iter, err := getPebble(db).NewIter(nil)
	if err != nil {
		return nil, wrapPebbleError(err)
	}
	for valid := iter.First(); valid; {
		prefix := TaskPrefix(iter.Key())
		if isIncluded(prefix) && !slices.Contains(prefixes, prefix) {
			prefixes = append(prefixes, prefix)
		}
		valid = iter.SeekGE(PrefixEnd(prefix[:]))
	}
	if err := iter.Close(); err != nil {
		return nil, wrapPebbleError(err)
	}
	return prefixes, nil
}

// Remove deletes a task's local state.
func (db *DB) Remove(prefix TaskPrefix) error {
	if err := db.deleteTaskState(db.getRecentCommits(prefix)); err != nil {
		return wrapPebbleError(err)
	}
	return nil
}

// Compact frees the disk space of a task's removed state. It may take a long time.
func (db *DB) Compact(ctx context.Context, prefix TaskPrefix) error {
	err := getPebble(db).Compact(ctx, prefix[:], PrefixEnd(prefix[:]), false)
	if err != nil && ctx.Err() == nil {
		return wrapPebbleError(err)
	}
	return nil
}

// EstimateSize estimates the bytes that a task's local state takes, on disk and in recent commits.
func (db *DB) EstimateSize(prefix TaskPrefix) uint64 {
	diskBytes, _ := getPebble(db).EstimateDiskUsage(prefix[:], PrefixEnd(prefix[:])) // Failed reports disk errors
	return diskBytes + uint64(db.getRecentCommits(prefix).runs.Load().bytes)
}
