package store

import (
	"bytes"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/record"
)

// TTL is how long an entry is kept after its last write. The zero TTL means no expiry.
type TTL struct {
	Millis      int64
	IsEventTime bool
}

// SetTTL gives the state a TTL.
func (st *State) SetTTL(ttl time.Duration, isEventTime bool) {
	if ttl < time.Millisecond {
		st.AddValidationError(fmt.Errorf("a TTL must be at least a millisecond, got %v", ttl))
	}
	if !st.scope.IsBatch {
		st.TTL = TTL{Millis: ttl.Milliseconds(), IsEventTime: isEventTime}
	}
}

func (st *State) now() int64 {
	if st.TTL.IsEventTime {
		return st.scope.EventClock
	}
	return *st.scope.Clock
}

func (st *State) isExpired(writtenAt int64) bool {
	return st.TTL.Millis > 0 && st.TTL.IsExpired(writtenAt, st.now())
}

// IsExpired reports whether an entry whose TTL began at writtenAt has expired by now.
func (t TTL) IsExpired(writtenAt, now int64) bool {
	return t.Millis > 0 && writtenAt != record.NoTime && record.AddTime(writtenAt, t.Millis) <= now
}

// isExpiredForRecord reports whether an entry has expired at the current record's event time, which may be far ahead
// of the watermark. The results of count windows and of batch aggregates all have the time MaxTime, and expire nothing
// that they have written.
func (st *State) isExpiredForRecord(writtenAt int64) bool {
	meta := st.scope.Meta
	return st.TTL.IsEventTime && meta != nil && meta.Time != record.NoTime &&
		writtenAt != record.NoTime && writtenAt != record.MaxTime && record.AddTime(writtenAt, st.TTL.Millis) <= meta.Time
}

// startTTL returns when the TTL of an entry written now begins, and records the write for the sweep.
func (st *State) startTTL() int64 {
	if st.TTL.Millis == 0 {
		return record.NoTime
	}
	start := st.now()
	if meta := st.scope.Meta; st.TTL.IsEventTime && meta != nil && meta.Time != record.NoTime {
		start = max(start, meta.Time)
	}
	sweep := &st.sweep
	sweep.oldestWrite = min(sweep.oldestWrite, start)
	sweep.oldestInOpenEpoch = min(sweep.oldestInOpenEpoch, start)
	sweep.extraEntries += sweepEntriesPerWrite
	if start == record.MinTime {
		return record.NoTime // there is no event time yet; a sweep will start the TTL
	}
	return start
}

// ReportExpiries calls OnCreate for each stored value that has a TTL, starting at the stored key from. If shouldYield
// stops it, it returns the key at which to resume.
func (st *State) ReportExpiries(from []byte, shouldYield func() bool) (resumeAt []byte) {
	if from == nil {
		from = st.prefix
	}
	for storedKey, entry := range st.scope.Store.Scan(st.prefix, from) {
		if shouldYield() {
			return bytes.Clone(storedKey)
		}
		// A corrupt entry is skipped here, and reported when it is read.
		key, keyErr := changelog.ParseKey(storedKey)
		e, entryErr := changelog.ParseEntry(entry)
		if keyErr == nil && entryErr == nil && e.Written != record.NoTime {
			st.OnCreate(key.Key, record.AddTime(e.Written, st.TTL.Millis))
		}
	}
	return nil
}

// One call of Sweep visits minSweepEntries, plus sweepEntriesPerWrite for each write, so that a pass keeps up with writes.
const (
	minSweepEntries      = 1024
	sweepEntriesPerWrite = 8
)

// sweepState tracks the scan that deletes expired entries, which saves an index update per write. Reads skip expired
// entries in the meantime. A pass starts only when an entry may have expired, and at most four times per TTL.
type sweepState struct {
	oldestWrite int64 // no entry was written before this
	// The same bound for the open and the sealed epoch, whose entries a pass may miss.
	oldestInOpenEpoch, oldestInSealedEpoch int64

	startedAt    int64  // when the last pass started
	resumeKey    []byte // where the pass resumes; nil between passes
	extraEntries int    // entries to visit in addition to minSweepEntries
}

func newSweepState() sweepState {
	return sweepState{
		oldestWrite:         record.MinTime,
		oldestInOpenEpoch:   record.MaxTime,
		oldestInSealedEpoch: record.MaxTime,
		startedAt:           record.MinTime,
	}
}

func (s *sweepState) rotateEpochs() {
	s.oldestInSealedEpoch = s.oldestInOpenEpoch
	s.oldestInOpenEpoch = record.MaxTime
}

// Sweep deletes a bounded number of expired entries. It returns the wall clock time at which to call it again.
func (st *State) Sweep() (nextSweepAt int64) {
	if st.TTL.Millis == 0 || st.expire == nil {
		return record.MaxTime
	}
	sweep := &st.sweep
	now := st.now()
	if sweep.resumeKey == nil {
		due := max(record.AddTime(sweep.oldestWrite, st.TTL.Millis), record.AddTime(sweep.startedAt, st.TTL.Millis/4+1))
		switch {
		case now < due && st.TTL.IsEventTime:
			return record.MaxTime
		case now < due:
			return due
		}
		sweep.resumeKey = st.prefix
		sweep.startedAt = now
		sweep.oldestWrite = min(sweep.oldestInOpenEpoch, sweep.oldestInSealedEpoch)
		sweep.extraEntries = 0
	}
	from := sweep.resumeKey
	remainingEntries := minSweepEntries + sweep.extraEntries
	sweep.resumeKey = nil
	sweep.extraEntries = 0
	for key, entry := range st.scope.Store.Scan(st.prefix, from) {
		remainingEntries--
		if remainingEntries < 0 {
			sweep.resumeKey = bytes.Clone(key)
			break
		}
		e, err := changelog.ParseEntry(entry)
		switch {
		case err != nil:
			st.failAtStoredKey(key, err)
		case e.Written == record.NoTime || st.isExpired(e.Written):
			st.expire(key, e)
		default:
			sweep.oldestWrite = min(sweep.oldestWrite, e.Written)
		}
	}
	return *st.scope.Clock
}
