// Package window implements tumbling, sliding, session and count windows. [New] declares their state in an operator's
// scope and returns the operator that fires them.
//
// Times are in milliseconds. A window is the interval [start, end), and its maximum timestamp is end-1.
package window

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
)

// Unit is the unit of a window's size and slide.
type Unit int

// The units.
const (
	Millis Unit = iota
	Days
	Records
	Gap // Size is a session's gap, in milliseconds
)

// Spec defines a window assigner. Size and Slide are in Unit; the other durations are in milliseconds.
type Spec struct {
	Unit               Unit
	Size, Slide        int64
	Offset             int64
	Zone               *time.Location // required if Unit is Days
	UsesProcessingTime bool           // assign and fire by processing time instead of event time
	Lateness           int64          // how long a window accepts records after it has fired
	EarlyInterval      int64          // the interval between early results, or zero for none
	isGlobal           bool
}

// GlobalWindow is a single window that contains every record, regardless of its time, and fires at the end of input.
var GlobalWindow = Spec{Size: 2 * maxTime, Slide: 2 * maxTime, Offset: -maxTime, isGlobal: true}

// getAssignmentTime returns the timestamp that selects the windows of a record with the given eventTime.
func (s *Spec) getAssignmentTime(eventTime int64) int64 {
	if s.isGlobal {
		return 0
	}
	return eventTime
}

const (
	millisPerDay = 24 * 60 * 60 * 1000
	// maxDays limits the size and the slide of a window of days.
	maxDays = 100_000
	// maxWindowsPerRecord bounds the work that one record can cause.
	maxWindowsPerRecord = 100_000
	// maxTime prevents overflow in window arithmetic. It is 142,000 years.
	maxTime = 1 << 52
)

// Validate returns an error if s is not a valid window definition.
func (s Spec) Validate() error {
	slide := s.Slide
	if s.Unit == Days {
		slide *= millisPerDay
	}
	switch {
	case s.Size < 1 || s.Slide < 1:
		return fmt.Errorf("a window's size, slide and gap must be at least one millisecond, day or record, got size %d and slide %d",
			s.Size, s.Slide)
	case s.Unit == Days && (s.Zone == nil || max(s.Size, s.Slide) > maxDays):
		return errors.New("a window of days needs a time zone, and can span at most 100,000 days")
	case s.Zone == time.Local:
		return errors.New("the local time zone can differ between instances; name one with time.LoadLocation")
	case s.Unit != Records && s.Size/s.Slide > maxWindowsPerRecord:
		return fmt.Errorf("each record would be in %d windows, and the limit is %d; use a longer slide",
			s.Size/s.Slide, maxWindowsPerRecord)
	case s.Offset != 0 && (s.Unit == Gap || s.Unit == Records):
		return errors.New("only tumbling and sliding windows have an offset")
	case s.Offset <= -slide || s.Offset >= slide:
		return fmt.Errorf("a window's offset must be shorter than its slide, got offset %d ms and slide %d ms", s.Offset, slide)
	case s.Lateness < 0 || s.EarlyInterval < 0:
		return fmt.Errorf("the lateness and the interval between early results cannot be negative, got %d ms and %d ms",
			s.Lateness, s.EarlyInterval)
	case s.Unit == Records && (s.UsesProcessingTime || s.Lateness > 0 || s.EarlyInterval > 0):
		return errors.New("a count window has no time, so it cannot use ByClock, allow lateness or emit early results")
	case s.UsesProcessingTime && s.Lateness > 0:
		return errors.New("no record is late in processing time, so a ByClock window cannot allow lateness")
	}
	return nil
}

// String describes every property that the stored windows depend on. The manifest stores it, so its text must not
// change.
func (s Spec) String() string {
	var text string
	switch s.Unit {
	case Millis:
		text = fmt.Sprintf("window of %d ms every %d ms", s.Size, s.Slide)
	case Days:
		text = fmt.Sprintf("window of %d days every %d days in %v", s.Size, s.Slide, s.Zone)
	case Records:
		text = fmt.Sprintf("window of %d records every %d records", s.Size, s.Slide)
	case Gap:
		text = fmt.Sprintf("session with a gap of %d ms", s.Size)
	}
	if s.Offset != 0 {
		text += fmt.Sprintf(", offset by %d ms", s.Offset)
	}
	if s.Lateness != 0 {
		text += fmt.Sprintf(", with %d ms of lateness", s.Lateness)
	}
	if s.UsesProcessingTime {
		text += ", by the clock"
	}
	return text
}

// Function specifies how a window aggregates records into an accumulator.
type Function struct {
	// Add adds value to acc, in place. For a window's first record, acc is zero and exists is false.
	Add func(acc erased.Pointer, exists bool, value erased.Pointer)
	// Merge adds the accumulator other to acc, in place. It may modify the memory that other refers to. It may be nil,
	// except for sessions.
	Merge func(acc, other erased.Pointer)
	// IsCommutative is true if the result is independent of the order of records and merges. It enables panes and
	// combiners.
	IsCommutative bool
	// Format has the type of the accumulators, and the format in which they are stored.
	Format serde.Format
	// IgnoresRecord is true if Add does not read value.
	IgnoresRecord bool
	// MayModifyRecord is true if Add is a user's function, which may modify the memory that value refers to.
	MayModifyRecord bool
	// CollectsRecords replaces Add and Merge: the window stores its records, and its result is a slice of them in arrival
	// order. Format.Type is that slice's type.
	CollectsRecords bool
	// RecordFormat has the type of the records, and the format in which they are stored.
	RecordFormat serde.Format
}

// Firing describes the window that a result belongs to. A count window has no bounds.
type Firing struct {
	Start, End int64
	Flags      record.Flags
}

// IsEarly reports whether the window is still open.
func (f Firing) IsEarly() bool { return f.Flags&record.Early != 0 }

// Emit receives a window's result. m has its key and timestamp. The callee owns the memory that acc refers to.
type Emit func(m *record.Meta, firing Firing, acc erased.Pointer)

// AddFunc assigns a record to its windows, or passes it to a join.
type AddFunc func(m *record.Meta, value erased.Pointer) AssignResult

// AssignResult is the outcome of assigning a record to its windows.
type AssignResult int

// The outcomes.
const (
	Assigned    AssignResult = iota
	Late                     // its windows have closed
	InvalidTime              // its timestamp is missing or out of range
	Revised                  // it replaces a record that was already aggregated
)

// base holds the fields that all window types share.
type base struct {
	*operator.Context
	Spec
	Function
	emitResult Emit
	meta       record.Meta
}

func (b *base) emit(key []byte, timestamp int64, firing Firing, acc erased.Pointer) {
	b.meta = record.Meta{Key: key, Time: timestamp, Flags: firing.Flags}
	b.emitResult(&b.meta, firing, acc)
	b.EnterUserCode()
}

// formatStateKind returns the state's kind, which the manifest stores.
func (b *base) formatStateKind(layout string) string {
	if b.CollectsRecords {
		layout += "records"
	} else {
		layout += "aggregates"
	}
	return fmt.Sprintf("%v (%s)", b.Spec, layout)
}

// getTimes returns the timestamp that selects m's windows, and the watermark in the same time domain.
func (b *base) getTimes(m *record.Meta) (timestamp, watermark int64) {
	if b.UsesProcessingTime && b.IsBatch {
		return *b.Scope.Clock, b.Watermark
	}
	if b.UsesProcessingTime {
		return *b.Scope.Clock, *b.Scope.Clock - 1
	}
	return b.getAssignmentTime(m.Time), b.Watermark
}

// IsValidTime reports whether a timestamp is present and small enough for window arithmetic not to overflow.
func IsValidTime(timestamp int64) bool {
	return timestamp != record.NoTime && timestamp > -maxTime && timestamp < maxTime
}
