package join

import (
	"encoding/binary"
	"fmt"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// intervalJoin joins the records of two streams whose timestamps differ by a bounded amount.
//
// Steps:
//  1. The handler from newIntervalHandler probes the other side for records of the same key within the bounds. It
//     emits each pair, and marks both records as matched.
//  2. It stores the record in its own side. If that is an outer side and the record is unmatched, it sets a timer at
//     the record's expiry time.
//  3. Advance fires the timers that the watermark has reached, and emits their records that are still unmatched.
//  4. Advance then deletes the slots in which every record has expired.
//
// Invariants:
//   - A pair is emitted once, when its second record arrives, with the higher of the two timestamps.
//   - A slot is deleted only after the timers of its records have fired.
//   - An unmatched record is emitted with its own timestamp, so WatermarkHold delays the output watermark by the
//     upper bound of each outer side.
type intervalJoin struct {
	operator.Base
	*operator.Context
	left, right *intervalSide
	// emitUnmatched emits the unmatched records that a timer refers to.
	emitUnmatched func(changelog.Key)
	// timers has an entry for each record of an outer side that was unmatched on arrival. The subkey is the input
	// index (1 byte), the record's timestamp (8 bytes) and its chunk index (8 bytes).
	timers *store.TimerStore
	buffer []byte
}

// Interval pairs a left record a with a right record b if b's timestamp minus a's is in [lower, upper]. An unmatched
// record of an outer side is emitted when the watermark shows that no match can arrive.
func Interval(config Config, lower, upper int64) Join {
	c := config.Context
	emitter := newPairEmitter(config)
	j := &intervalJoin{Context: c, timers: c.NewTimerStore("#timers")}
	formatKind := func(isOuter bool) string {
		return fmt.Sprintf("%s %d to %d ms (outer: %t)", store.IntervalSidePrefix, lower, upper, isOuter)
	}
	j.left = newIntervalSide(c, "left", formatKind(config.Left), config.LeftFormat, config.Left, lower, upper)
	j.right = newIntervalSide(c, "right", formatKind(config.Right), config.RightFormat, config.Right, -upper, -lower)
	j.right.inputIndex = 1
	j.emitUnmatched = func(timer changelog.Key) {
		if timer.Sub[0] == j.left.inputIndex {
			j.left.visitUnmatched(timer, func(m record.Meta, left erased.Pointer) { emitter.emit(m, left, nil) })
		} else {
			j.right.visitUnmatched(timer, func(m record.Meta, right erased.Pointer) { emitter.emit(m, nil, right) })
		}
	}
	j.Description = operator.Description{IsCheckpointed: true, EventTimeUser: "the interval join"}
	addLeft := newIntervalHandler(j, j.left, j.right, emitter.emitForLeft)
	addRight := newIntervalHandler(j, j.right, j.left, emitter.emitForRight)
	return Join{Operator: j, AddLeft: skipEarly(addLeft), AddRight: skipEarly(addRight)}
}

func (j *intervalJoin) Advance(watermark int64) (done bool) {
	return j.timers.Drain(watermark, j.Host.ShouldYield, j.emitUnmatched) &&
		j.left.deleteExpiredSlots(watermark, j.Host.ShouldYield) &&
		j.right.deleteExpiredSlots(watermark, j.Host.ShouldYield)
}

// WatermarkHold accounts for the records that may yet be emitted as unmatched, since those keep their event time.
func (j *intervalJoin) WatermarkHold() int64 {
	lag := max(j.left.getUnmatchedDelay(), j.right.getUnmatchedDelay())
	if lag <= 0 || j.Watermark == record.MaxTime {
		return record.MaxTime
	}
	return record.AddTime(j.Watermark, 1-lag)
}

// visitUnmatched calls emit for each of timer's records that is still unmatched. It marks them as matched, so that
// another timer cannot emit them again.
func (s *intervalSide) visitUnmatched(timer changelog.Key, emit func(record.Meta, erased.Pointer)) {
	recordTime := store.ParseTime(timer.Sub[1:])
	chunk := binary.BigEndian.Uint64(timer.Sub[9:])
	s.visitRecords(s.getSlot(recordTime), timer.Key, chunk, func(flags byte, timestamp int64, value []byte) bool {
		if timestamp == recordTime && flags&matchedFlag == 0 {
			emit(record.Meta{Key: timer.Key, Time: timestamp}, s.decode(timer.Key, value))
		}
		return timestamp == recordTime
	})
}

// newIntervalHandler returns the function that joins a record of own with the stored records of other, and stores it.
func newIntervalHandler(j *intervalJoin, own, other *intervalSide, emit emitFunc) window.AddFunc {
	return func(m *record.Meta, v erased.Pointer) window.AssignResult {
		switch {
		case !window.IsValidTime(m.Time):
			return window.InvalidTime
		case m.Time < j.Watermark:
			return window.Late
		}
		var err error
		j.buffer, err = own.codec.Append(j.buffer[:0], v)
		if err != nil {
			own.cells.Fail(m.Key, err)
		}

		var flags byte
		minTime := m.Time + own.lower
		maxTime := m.Time + own.upper
		for slot := other.getSlot(minTime); slot <= other.getSlot(maxTime); slot++ {
			other.visitRecords(slot, m.Key, allChunks, func(otherFlags byte, otherTime int64, value []byte) bool {
				if otherTime < minTime || otherTime > maxTime {
					return false
				}
				isRetained := otherFlags&expiredOnArrivalFlag != 0 && otherTime == j.Watermark
				if other.getExpiryTime(otherTime) <= j.Watermark && !isRetained {
					return false
				}
				flags = matchedFlag
				pair := record.Meta{Key: m.Key, Time: max(m.Time, otherTime), Origin: m.Origin, Flags: m.Flags}
				emit(pair, v, other.decode(m.Key, value))
				return true
			})
		}

		if own.getExpiryTime(m.Time) <= j.Watermark {
			flags |= expiredOnArrivalFlag
		}
		chunk := own.add(m.Key, m.Time, flags, j.buffer)
		if own.isOuter && flags&matchedFlag == 0 {
			j.buffer = append(j.buffer[:0], own.inputIndex)
			j.buffer = store.AppendTime(j.buffer, m.Time)
			j.buffer = binary.BigEndian.AppendUint64(j.buffer, chunk)
			j.timers.Set(own.getExpiryTime(m.Time), m.Key, j.buffer)
		}
		return window.Assigned
	}
}
