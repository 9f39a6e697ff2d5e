package topology

import (
	"time"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator/window"
)

// Assigner says which windows a record belongs to. A window includes its start and not its end.
// Durations count in whole milliseconds.
type Assigner struct {
	spec                  window.Spec
	hasSubmillisecondPart bool
}

func newTimeAssigner(unit window.Unit, size, slide time.Duration) Assigner {
	return Assigner{window.Spec{Unit: unit, Size: size.Milliseconds(), Slide: slide.Milliseconds()}, size%time.Millisecond != 0 || slide%time.Millisecond != 0}
}

// Tumbling cuts time into windows of one size, counted from 1970 in UTC.
func Tumbling(size time.Duration) Assigner { return Sliding(size, size) }

// Sliding begins a window of one size at every slide, counted from 1970 in UTC.
func Sliding(size, slide time.Duration) Assigner { return newTimeAssigner(window.Millis, size, slide) }

// Days cuts time into windows of n calendar days in a time zone, counted from Thursday 1 January 1970.
// A day on which the clocks change is shorter or longer than 24 hours.
func Days(n int, zone *time.Location) Assigner { return SlidingDays(n, n, zone) }

// SlidingDays is Sliding in calendar days.
func SlidingDays(size, slide int, zone *time.Location) Assigner {
	return Assigner{spec: window.Spec{Unit: window.Days, Size: int64(size), Slide: int64(slide), Zone: zone}}
}

// Session groups a key's records until none has come for gap. A session ends gap after its last record.
func Session(gap time.Duration) Assigner { return newTimeAssigner(window.Gap, gap, gap) }

// TumblingCount fires at every n-th record of a key, with the last n. A window that is not full when bounded input ends never fires.
func TumblingCount(n int) Assigner { return SlidingCount(n, n) }

// SlidingCount fires at every slide-th record of a key, with its last size records, or all if it has had fewer.
func SlidingCount(size, slide int) Assigner {
	return Assigner{spec: window.Spec{Unit: window.Records, Size: int64(size), Slide: int64(slide)}}
}

// WithOffset moves the windows later by d, which must be shorter than the slide. For calendar days it is local
// time: six hours begins each day at 06:00, and four days begins each week on Monday.
func (a Assigner) WithOffset(d time.Duration) Assigner {
	a.spec.Offset = d.Milliseconds()
	a.hasSubmillisecondPart = a.hasSubmillisecondPart || d%time.Millisecond != 0
	return a
}

// ByClock assigns each record by the wall clock when it is processed, instead of its event time, so a
// replay gives other results. Windows that are open when bounded input ends fire then.
func (a Assigner) ByClock() Assigner {
	a.spec.UsesProcessingTime = true
	return a
}

// getLateCondition returns the graph.Lateness.Condition of the assigner's windows.
func (a Assigner) getLateCondition() string {
	if a.spec.UsesProcessingTime || a.spec.Unit == window.Records {
		return ""
	}
	a.spec.Lateness = 0
	return a.spec.String()
}

func (a Assigner) validate(job *graph.Job) {
	if a.hasSubmillisecondPart {
		job.AddValidationError("a window's size, slide, gap and offset must be whole milliseconds")
	} else if err := a.spec.Validate(); err != nil {
		job.AddValidationError("%w", err)
	}
}
