package window

import (
	"encoding/binary"
	"iter"
	"sort"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// sessionWindows implements session windows. Each key has one stored sessionList and one timer.
//
// Steps:
//  1. add creates the session [timestamp, timestamp+gap) for a record, and merges it with the key's sessions that
//     overlap or touch it. If the watermark has passed the merged session, it fires at once.
//  2. advance calls fireDueSessions for each timer that the watermark has reached.
//  3. fireDueSessions fires the key's sessions that are due, deletes those whose allowed lateness has expired, and
//     sets the timer for the earliest remaining one.
//
// Invariants:
//   - A key's sessions are sorted by time, and neither overlap nor touch.
//   - A key with sessions has exactly one timer, at sessionList.Timer. A key without sessions has no state.
//   - The timer is never later than the due time of any of the key's sessions. It may be earlier: a record that only
//     extends a session does not move the timer, which is set again when it fires.
//   - The result of a session that includes the records of a fired session is flagged record.Revised.
type sessionWindows struct {
	base
	listType *sessionListType
	lists    *store.CachedValueStore
	timers   *store.TimerStore
	early    earlyTrigger
	cloner   *clone.Cloner // set if the accumulator is still used after a result was emitted
	// mergeDelay postpones firing by 1 ms in event time. A record at a session's End merges with that session, and is
	// still on time when the watermark is End-1.
	mergeDelay int64

	// With CollectsRecords, records are stored by key and time, so a session's records are one range.
	records   *store.ElementStore
	collector *recordCollector
	sequence  store.Sequence
	subkey    []byte
}

func newSessionWindows(b base) *sessionWindows {
	c := b.Context
	accumulatorFormat := b.Format
	if b.CollectsRecords {
		accumulatorFormat = unusedAccumulatorFormat
	}
	w := &sessionWindows{base: b, listType: newSessionListType(accumulatorFormat.Type)}
	w.lists = store.NewCachedValueStore(c.Scope, "windows", b.formatStateKind(""), c.Node.Site, newSessionListFormat(w.listType, accumulatorFormat))
	if b.CollectsRecords {
		w.records = store.NewElementStore(c.Scope, "records", "list", c.Node.Site, b.RecordFormat)
		w.collector = newRecordCollector(b.Function)
		w.sequence = store.NewSequence(c.Scope, "#sequence", c.Node.Site)
	} else if b.Lateness > 0 || b.EarlyInterval > 0 {
		w.cloner = clone.For(b.Format.Type)
	}
	w.timers = c.NewTimerStore("#timers")
	w.early = newEarlyTrigger(w.listWindowsAt, w.fireEarly)
	if !b.UsesProcessingTime {
		w.mergeDelay = 1
	}
	return w
}

func (w *sessionWindows) add(m *record.Meta, v erased.Pointer) AssignResult {
	timestamp, watermark := w.getTimes(m)
	if !IsValidTime(timestamp) {
		return InvalidTime
	}
	if w.IsInputSorted() {
		w.closeSessionsBefore(m.Key, timestamp)
	}
	cell := w.lists.At(m.Key, nil)
	hasTimer := cell.IsPresent()
	list := w.listType.getList(cell.Value)
	sessionEnd := timestamp + w.Size
	// The sessions in [first, end) overlap or touch the record's own session.
	end := sort.Search(list.sessions.Len(), func(index int) bool { return list.getSession(index).Start > sessionEnd })
	first := end
	for first > 0 && list.getSession(first-1).End >= timestamp {
		first--
	}
	if first == end && sessionEnd-1+w.Lateness <= watermark {
		return Late
	}
	merged := w.mergeSessions(list, first, end, sessionHeader{Start: timestamp, End: sessionEnd})
	if w.CollectsRecords {
		w.subkey = w.sequence.Append(store.AppendTime(w.subkey[:0], timestamp))
		w.records.Set(m.Key, w.subkey, v, true)
	} else {
		w.Add(merged.accumulator, first < end, v)
	}
	merged.Fired = w.getFireTime(merged) <= watermark
	dueTime := w.getDueTime(merged)
	if !hasTimer || dueTime < list.Timer {
		if hasTimer {
			w.timers.Delete(list.Timer, m.Key, nil)
		}
		list.Timer = dueTime
		w.timers.Set(dueTime, m.Key, nil)
	}
	w.lists.MarkSet(cell)
	if merged.Fired {
		w.fireSession(m.Key, merged, 0)
	} else if w.EarlyInterval > 0 {
		w.early.markChanged(m.Key, merged.Start, *w.Scope.Clock)
	}
	return Assigned
}

// mergeSessions replaces the sessions in [first, end), which may be none, with one that also covers bounds.
func (w *sessionWindows) mergeSessions(list sessionList, first, end int, bounds sessionHeader) session {
	if first == end {
		list.sessions.Insert(first)
	}
	merged := list.getSession(first)
	for i := first; i < end; i++ {
		old := list.getSession(i)
		bounds.Revises = bounds.Revises || old.Fired || old.Revises
		bounds.Start = min(bounds.Start, old.Start)
		bounds.End = max(bounds.End, old.End)
		if i > first && !w.CollectsRecords {
			w.Merge(merged.accumulator, old.accumulator)
		}
	}
	*merged.sessionHeader = bounds
	list.sessions.Delete(first+1, max(first+1, end))
	return merged
}

// closeSessionsBefore fires the sessions of key that a record at timestamp cannot extend. It requires sorted input.
func (w *sessionWindows) closeSessionsBefore(key []byte, timestamp int64) {
	cell := w.lists.At(key, nil)
	list := w.listType.getList(cell.Value)
	until := timestamp - 2 + w.mergeDelay
	if cell.IsPresent() && list.Timer <= until {
		w.timers.Delete(list.Timer, key, nil)
		w.fireDueSessions(key, until)
	}
}

// getDueTime returns the time at which s fires or, if it has fired, is deleted.
func (w *sessionWindows) getDueTime(s session) int64 {
	if s.Fired {
		return max(s.End-1+w.Lateness, w.getFireTime(s))
	}
	return w.getFireTime(s)
}

func (w *sessionWindows) getFireTime(s session) int64 { return s.End - 1 + w.mergeDelay }

func (w *sessionWindows) getNextDueTime() int64 { return w.timers.NextTime() }

func (w *sessionWindows) advance(watermark int64) (done bool) {
	return w.timers.Drain(watermark, w.Host.ShouldYield, func(timer changelog.Key) {
		w.fireDueSessions(timer.Key, timer.Time)
	})
}

// fireDueSessions fires and deletes the sessions of key that are due at or before until. The key's timer must already
// have been removed.
func (w *sessionWindows) fireDueSessions(key []byte, until int64) {
	cell := w.lists.At(key, nil)
	list := w.listType.getList(cell.Value)
	list.Timer = record.MaxTime
	remainingCount := 0
	for i := range list.sessions.Len() {
		s := list.getSession(i)
		if !s.Fired && w.getFireTime(s) <= until {
			w.fireSession(key, s, 0)
			s.Fired = true
		}
		if dueTime := w.getDueTime(s); dueTime > until {
			list.sessions.Element.Assign(list.sessions.At(remainingCount), list.sessions.At(i))
			remainingCount++
			list.Timer = min(list.Timer, dueTime)
		} else if w.CollectsRecords {
			for subkey := range w.scanRecords(key, s) {
				w.records.Delete(key, subkey)
			}
		}
	}
	if remainingCount == 0 {
		w.lists.Clear(cell)
		return
	}
	list.sessions.Truncate(remainingCount)
	w.lists.MarkSet(cell)
	w.timers.Set(list.Timer, key, nil)
}

func (w *sessionWindows) scanRecords(key []byte, s session) iter.Seq2[[]byte, erased.Pointer] {
	return w.records.Range(key, store.AppendTime(nil, s.Start), store.AppendTime(nil, s.End))
}

func (w *sessionWindows) fireSession(key []byte, s session, flags record.Flags) {
	if s.Revises {
		flags |= record.Revised
	}
	firing := Firing{s.Start, s.End, flags}
	if !w.CollectsRecords {
		w.emit(key, s.End-1, firing, w.cloner.Clone(s.accumulator))
		return
	}
	var records []sequencedRecord
	for subkey, v := range w.scanRecords(key, s) {
		sequence := binary.BigEndian.Uint64(subkey[8:]) // it follows the timestamp
		records = append(records, w.collector.add(sequence, v))
	}
	w.emit(key, s.End-1, firing, w.collector.collect(records))
	w.collector.reset()
}

// findOpenSession returns the unfired session of key that contains timestamp, if there is one.
func (w *sessionWindows) findOpenSession(key []byte, timestamp int64) (session, bool) {
	list := w.listType.getList(w.lists.At(key, nil).Value)
	for i := range list.sessions.Len() {
		s := list.getSession(i)
		if !s.Fired && s.Start <= timestamp && timestamp < s.End {
			return s, true
		}
	}
	return session{}, false
}

// listWindowsAt returns the start of the open session of key that contains timestamp, if there is one.
func (w *sessionWindows) listWindowsAt(key string, timestamp int64) []int64 {
	if s, ok := w.findOpenSession([]byte(key), timestamp); ok {
		return []int64{s.Start}
	}
	return nil
}

func (w *sessionWindows) fireEarly(key []byte, start int64) {
	if s, ok := w.findOpenSession(key, start); ok {
		w.fireSession(key, s, record.Early)
	}
}
