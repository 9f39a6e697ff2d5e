package join

import (
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// Unbounded pairs every left record with every right record of its key, regardless of time. Its state never expires.
func Unbounded(config Config) Join {
	c := config.Context
	emitter := newPairEmitter(config)
	left := store.NewElementStore(c.Scope, "left", "side of a join", c.Node.Site, config.LeftFormat)
	right := store.NewElementStore(c.Scope, "right", "side of a join", c.Node.Site, config.RightFormat)
	sequence := store.NewSequence(c.Scope, "#sequence", c.Node.Site)
	addLeft := newUnboundedHandler(sequence, left, right, emitter.emitForLeft)
	addRight := newUnboundedHandler(sequence, right, left, emitter.emitForRight)
	return Join{Operator: new(operator.Base), AddLeft: skipEarly(addLeft), AddRight: skipEarly(addRight)}
}

// newUnboundedHandler returns the function that stores a record in own and joins it with the records in other. The
// subkey is the sequence number (8 bytes), the timestamp (8 bytes) and, for a revised record only, record.Revised (1
// byte).
func newUnboundedHandler(sequence store.Sequence, own, other *store.ElementStore, emit emitFunc) window.AddFunc {
	var subkey []byte
	return func(m *record.Meta, v erased.Pointer) window.AssignResult {
		subkey = store.AppendTime(sequence.Append(subkey[:0]), m.Time)
		if m.Flags&record.Revised != 0 {
			subkey = append(subkey, byte(record.Revised))
		}
		own.Set(m.Key, subkey, v, true)
		for otherSubkey, otherValue := range other.All(m.Key, nil) {
			otherTime := store.ParseTime(otherSubkey[8:])
			pair := record.Meta{Key: m.Key, Time: max(m.Time, otherTime), Origin: m.Origin, Flags: m.Flags}
			if len(otherSubkey) > 16 {
				pair.Flags |= record.Flags(otherSubkey[16])
			}
			emit(pair, v, otherValue)
		}
		return window.Assigned
	}
}
