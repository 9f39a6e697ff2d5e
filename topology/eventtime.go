package topology

import (
	"errors"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/watermark"
)

const (
	// defaultJitter allows for synchronized clocks.
	defaultJitter    = 2 * time.Second
	defaultIdleAfter = 10 * time.Second
	// defaultBusyIdleAfter is Kafka's default delivery.timeout.ms, for which a producer retries.
	defaultBusyIdleAfter = 2 * time.Minute
)

// TimeOption changes how a stream's watermark is made.
type TimeOption struct {
	apply       func(*watermark.Policy)
	deletionLag *time.Duration
}

// MaxSkew lets an event time be up to d ahead of the wall clock, or of its Kafka timestamp, and still move the
// watermark in full. It is for event times that are correctly in the future. By default no record moves the watermark past those
// two clocks, so that one producer's fast clock cannot make the others' records late.
func MaxSkew(d time.Duration) TimeOption {
	return TimeOption{apply: func(p *watermark.Policy) {
		p.MaxSkew = d.Milliseconds()
		p.Jitter = 0
	}}
}

// IdleAfter sets how long an input partition must have no record before it stops holding the watermark back. Records
// that it gets after that can be late. The default is two minutes if the partition was busy, and else ten seconds.
func IdleAfter(d time.Duration) TimeOption {
	return TimeOption{apply: func(p *watermark.Policy) {
		p.IdleTimeout = d.Milliseconds()
		p.BusyIdleTimeout = 0
	}}
}

// NeverIdle makes a partition that has nothing to read hold the watermark back for as long as that lasts.
func NeverIdle() TimeOption {
	return TimeOption{apply: func(p *watermark.Policy) { p.IdleTimeout = record.MaxTime }}
}

// CloseWhenQuiet makes the watermark follow the wall clock, less the idle timeout and the disorder, while every
// partition of this stream and of those that it is merged with is idle. The last windows then close without a later
// record. A busy partition too is then idle after ten seconds. A record that then arrives with an older time is late. Give it to every source concerned.
func CloseWhenQuiet() TimeOption {
	return TimeOption{apply: func(p *watermark.Policy) {
		p.FollowClock = true
		p.BusyIdleTimeout = 0
	}}
}

var errNoTime = errors.New("the record has no event time: its timestamp is the zero time")

func addEventTime(in handle, at timeFunction, disorder time.Duration, options []TimeOption) handle {
	at.validate(getJob(in), "WithEventTime")
	port := addEventTimeNode(getPort(in), disorder, options, func(*operator.Context) (timestamper, operator.Operator) {
		return func(_ *record.Meta, v erased.Pointer) (int64, bool) { return at.call(v), false }, new(operator.Base)
	})
	return graph.GetRef(in).WithPort(port)
}

// timestamper returns a record's event time, and whether that is only an estimate, which moves no watermark.
type timestamper func(*record.Meta, erased.Pointer) (eventTime int64, isEstimate bool)

// clampEstimate keeps an estimated event time from making its record late. It can lag the watermark only after idleness.
func clampEstimate(c *operator.Context, eventTime int64) int64 {
	if c.Generator == nil {
		return eventTime
	}
	return max(eventTime, record.AddTime(c.Generator.Watermark, 1))
}

// addEventTimeNode adds the operator that assigns event time. open also returns the operator that keeps the timestamper's state.
func addEventTimeNode(in *graph.Port, disorder time.Duration, options []TimeOption, open func(*operator.Context) (timestamper, operator.Operator)) *graph.Port {
	n := addNode("event-time", func(c *operator.Context) operator.Operator {
		var outputMeta record.Meta
		emit := c.BindOutput()
		generator := c.Generator
		getTime, inner := open(c)
		return operator.WithHandlers(inner, func(m *record.Meta, v erased.Pointer) {
			c.EnterUserCode()
			eventTime, isEstimate := getTime(m, v)
			if eventTime == record.NoTime {
				operator.Reject(c, 0, m, v, operator.Rejected, errNoTime)
				return
			}
			outputMeta = *m
			outputMeta.Time = eventTime
			if generator != nil {
				generator.CountRecord(m.KafkaTime(), *c.Scope.Clock)
				if isEstimate {
					outputMeta.Time = clampEstimate(c, eventTime)
				} else if generator.NeedsObserve(eventTime) {
					c.Host.ObserveEventTime(c, &outputMeta)
				}
			}
			emit(&outputMeta, v)
		})
	}, in)
	n.CanReject = true
	n.EventTime = &watermark.Policy{
		Disorder: disorder.Milliseconds(), Jitter: defaultJitter.Milliseconds(),
		IdleTimeout: defaultIdleAfter.Milliseconds(), BusyIdleTimeout: defaultBusyIdleAfter.Milliseconds(),
	}
	for _, o := range options {
		if o.deletionLag != nil {
			n.Job.AddValidationError("DeletionLag applies only to a table that takes its event time from its values")
			continue
		}
		if o.apply != nil {
			o.apply(n.EventTime)
		}
	}
	switch {
	case disorder < 0:
		n.Job.AddValidationError("WithEventTime: disorder cannot be negative, got %v", disorder)
	case n.EventTime.MaxSkew < 0:
		n.Job.AddValidationError("MaxSkew: d cannot be negative, got %d ms", n.EventTime.MaxSkew)
	case n.EventTime.IdleTimeout <= 0:
		n.Job.AddValidationError("IdleAfter: d must be at least a millisecond, got %d ms", n.EventTime.IdleTimeout)
	}
	return n.AddPassThroughPort(in)
}
