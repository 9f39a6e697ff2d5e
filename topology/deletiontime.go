package topology

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/watermark"
)

// This file gives a tombstone, which has no value to take an event time from, its Kafka timestamp less the lag that the
// partition's updates have shown. Old updates alone show no lag, as they may be the rows of a snapshot. If the next
// update then shows one, an as-of join receives the deletion again with the earlier time. Its watermark is still behind
// that time, and the repeated deletion is later in the log, so it supersedes the first.

// deletionClock measures the lag of one partition's updates.
type deletionClock struct {
	NewestEventTime int64
	// LeastLag ranges over the updates since two samples last agreed on a lag, which sets IsConfirmed, so one delayed
	// update does not raise it. GreatestLag ranges over all.
	LeastLag, GreatestLag int64
	IsConfirmed           bool
	// Samples has the last two, newest first.
	Samples [2]lagSample
}

type lagSample struct{ Lag, KafkaTime int64 }

// In milliseconds.
const (
	// sampleInterval is longer than a burst of snapshot rows, whose lags could agree by chance.
	sampleInterval = 1000
	// A lag up to maxUsualLag needs no confirmation.
	maxUsualLag = 10 * 1000
	unknownLag  = record.MaxTime
)

// maxProvisionalBytes limits the provisional deletions in a checkpoint.
const maxProvisionalBytes = 256 << 10

// DeletionLag declares by how much a table's tombstones reach Kafka after the deletions that they report. Without it,
// [Table.WithEventTime] measures that lag on the table's updates.
func DeletionLag(d time.Duration) TimeOption {
	return TimeOption{deletionLag: &d}
}

// cutDeletionLag returns the lag that options declare, or nil, and the other options.
func cutDeletionLag(job *graph.Job, options []TimeOption) (lag *time.Duration, others []TimeOption) {
	for _, option := range options {
		if option.deletionLag == nil {
			others = append(others, option)
		} else {
			lag = option.deletionLag
		}
	}
	if lag != nil && *lag < 0 {
		job.AddValidationError("DeletionLag: d must be >= 0, got %v", *lag)
	}
	return lag, others
}

// observeUpdate caps an event time at the update's Kafka timestamp and the wall clock, so that one wrong clock does
// not postpone all later deletions.
func (d *deletionClock) observeUpdate(eventTime, kafkaTime, now int64) {
	kafkaTime = min(kafkaTime, now)
	eventTime = min(eventTime, now)
	if !watermark.IsKafkaTimeUsable(kafkaTime, eventTime) {
		d.NewestEventTime = max(d.NewestEventTime, eventTime)
		return
	}
	eventTime = min(eventTime, kafkaTime)
	d.NewestEventTime = max(d.NewestEventTime, eventTime)
	lag := kafkaTime - max(eventTime, -kafkaTime)
	d.LeastLag = min(d.LeastLag, lag)
	d.GreatestLag = max(d.GreatestLag, lag)

	if newest := d.Samples[0]; newest.Lag != unknownLag && kafkaTime >= newest.KafkaTime && kafkaTime-newest.KafkaTime < sampleInterval {
		return
	}
	for _, sample := range d.Samples {
		// Two samples agree if event time has advanced between them about as Kafka's time has.
		if sample.Lag != unknownLag && max(lag-sample.Lag, sample.Lag-lag) <= (kafkaTime-sample.KafkaTime)/10 {
			d.LeastLag = min(lag, sample.Lag)
			d.IsConfirmed = true
			break
		}
	}
	d.Samples = [2]lagSample{{lag, kafkaTime}, d.Samples[0]}
}

func (d *deletionClock) isLagKnown() bool { return d.IsConfirmed || d.LeastLag <= maxUsualLag }

// deletionTimestamper dates the tombstones of one partition, and keeps its measurements in the checkpoint.
type deletionTimestamper struct {
	operator.Base
	context     *operator.Context
	clock       deletionClock
	declaredLag *time.Duration
	// repeatDeletion is nil unless only as-of joins read the table. Other operators would count a deletion twice.
	repeatDeletion func(key []byte, eventTime int64)
	// provisional has the deletions since the last update that were dated without a known lag. Each is its Kafka
	// timestamp, the length of its key and the key.
	provisional []byte
}

func newDeletionTimestamper(c *operator.Context, declaredLag *time.Duration, emitDeletion func(key []byte, eventTime int64)) *deletionTimestamper {
	d := &deletionTimestamper{context: c, declaredLag: declaredLag}
	d.Description.IsCheckpointed = true
	d.clock = deletionClock{NewestEventTime: record.MinTime, LeastLag: unknownLag, Samples: [2]lagSample{{Lag: unknownLag}, {Lag: unknownLag}}}
	if c.Generator != nil {
		d.clock.NewestEventTime = c.Generator.Observed
	}
	if c.Node.Ports[0].IsOnlyAsOfTable() {
		d.repeatDeletion = emitDeletion
	}
	if c.Saved == nil {
		return d
	}
	clockBytes, err := binary.Decode(c.Saved, binary.BigEndian, &d.clock)
	c.AddValidationError(err)
	if d.repeatDeletion != nil {
		d.provisional = bytes.Clone(c.Saved[clockBytes:])
	}
	return d
}

func (d *deletionTimestamper) Save() []byte {
	saved, _ := binary.Append(nil, binary.BigEndian, &d.clock) // a fixed-size struct cannot fail
	return append(saved, d.provisional...)
}

// observeUpdate must be called before the update is emitted.
func (d *deletionTimestamper) observeUpdate(m *record.Meta, eventTime int64) {
	previousEventTime := d.clock.NewestEventTime
	d.clock.observeUpdate(eventTime, m.KafkaTime(), *d.context.Scope.Clock)
	provisional := d.provisional
	d.provisional = provisional[:0]
	// The updates on both sides of a deletion are not rows of a snapshot if they lag alike.
	isSteady := d.clock.GreatestLag-d.clock.LeastLag <= maxUsualLag
	if d.clock.LeastLag == 0 || !d.clock.isLagKnown() && !isSteady {
		return
	}
	for len(provisional) > 0 {
		kafkaTime := int64(binary.BigEndian.Uint64(provisional))
		keyLength := binary.BigEndian.Uint32(provisional[8:])
		key := provisional[12:][:keyLength]
		provisional = provisional[12+keyLength:]
		d.repeatDeletion(key, max(kafkaTime-d.clock.LeastLag, previousEventTime))
	}
}

func (d *deletionTimestamper) estimateDeletionTime(m *record.Meta) int64 {
	kafkaTime := max(min(m.KafkaTime(), *d.context.Scope.Clock), 0)
	switch {
	case d.declaredLag != nil:
		return kafkaTime - d.declaredLag.Milliseconds()
	case d.clock.isLagKnown():
		return max(kafkaTime-d.clock.LeastLag, d.clock.NewestEventTime)
	case d.repeatDeletion != nil && d.clock.LeastLag != unknownLag && len(d.provisional) < maxProvisionalBytes:
		d.provisional = binary.BigEndian.AppendUint64(d.provisional, uint64(kafkaTime))
		d.provisional = binary.BigEndian.AppendUint32(d.provisional, uint32(len(m.Key)))
		d.provisional = append(d.provisional, m.Key...)
	}
	return max(kafkaTime, d.clock.NewestEventTime)
}

// openDeletionTimestamper gives an update the event time that at returns, and a tombstone an estimate.
func openDeletionTimestamper(c *operator.Context, at timeFunction, declaredLag *time.Duration) (timestamper, operator.Operator) {
	emit := c.BindOutput()
	d := newDeletionTimestamper(c, declaredLag, func(key []byte, eventTime int64) {
		emit(&record.Meta{Key: key, Time: clampEstimate(c, eventTime), IsTombstone: true}, c.Node.Ports[0].Type.Zero())
	})
	return func(m *record.Meta, v erased.Pointer) (int64, bool) {
		if m.IsTombstone {
			return d.estimateDeletionTime(m), true
		}
		eventTime := at.call(v)
		if eventTime != record.NoTime {
			d.observeUpdate(m, eventTime)
		}
		return eventTime, false
	}, d
}
