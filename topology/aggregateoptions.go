package topology

import "time"

// AggregateOption configures a rolling aggregate. It is [LatestOnly], [KeepNewer], [AcceptLateFirings], [TTL] or [EventTTL].
type AggregateOption interface{ applyTo(*aggregateConfig) }

const (
	// LatestOnly emits, at each commit, only the last result of each key that has had a record since the
	// commit before. How many results in between are left out depends on the load.
	LatestOnly aggregateFlag = 1 << iota
	// KeepNewer makes MinBy and MaxBy keep the newer record on a tie.
	KeepNewer
	// AcceptLateFirings gives the aggregate a window's results that replace earlier ones, for a function that keeps the
	// newest. By default they are late records, as the earlier result cannot be taken out of the aggregate again.
	AcceptLateFirings
)

// TTL deletes a key's result when the wall clock is ttl past the key's last record, so its next record starts a new
// result. An expiry emits no record, but deletes the key from the aggregate's [ToTable]. ttl must be at least a
// millisecond. It is ignored in batch mode, unless [KeyedStream.AsOf] reads the table.
func TTL(ttl time.Duration) AggregateOption { return aggregateTTL{duration: ttl} }

// EventTTL is [TTL] in event time. A record whose event time is ttl or more past its key's latest starts a new result.
// A result is deleted when the watermark reaches its expiry time. It applies in batch mode too.
func EventTTL(ttl time.Duration) AggregateOption {
	return aggregateTTL{duration: ttl, isEventTime: true}
}

type aggregateConfig struct {
	flags aggregateFlag
	ttl   *aggregateTTL
}

type aggregateFlag int

func (f aggregateFlag) applyTo(config *aggregateConfig) { config.flags |= f }

type aggregateTTL struct {
	duration    time.Duration
	isEventTime bool
}

func (t aggregateTTL) applyTo(config *aggregateConfig) { config.ttl = &t }

func newAggregateConfig(options []AggregateOption) (config aggregateConfig) {
	for _, option := range options {
		if option != nil {
			option.applyTo(&config)
		}
	}
	return config
}

func (c aggregateConfig) hasFlag(flag aggregateFlag) bool { return c.flags&flag != 0 }

func (c aggregateConfig) hasEventTTL() bool { return c.ttl != nil && c.ttl.isEventTime }
