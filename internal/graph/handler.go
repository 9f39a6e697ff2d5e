package graph

import (
	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// FanOut returns a handler that calls each of handlers in order.
func FanOut(handlers []Handler) Handler {
	if len(handlers) == 1 {
		return handlers[0]
	}
	return func(m *record.Meta, value erased.Pointer) {
		for _, handler := range handlers {
			handler(m, value)
		}
	}
}

// WithCopy returns a handler that calls h with a deep copy of each value, which has the type valueType.
func (h Handler) WithCopy(valueType *erased.Type) Handler {
	cloner := clone.For(valueType)
	if cloner == nil {
		return h
	}
	return func(m *record.Meta, value erased.Pointer) { h(m, cloner.Clone(value)) }
}

// WithCounter returns a handler that increments counter and calls h.
func (h Handler) WithCounter(counter *int64) Handler {
	return func(m *record.Meta, value erased.Pointer) {
		*counter++
		h(m, value)
	}
}

// WithTimestampFilter returns a handler that calls h, except for values that derive from a Kafka record with a timestamp
// before unixMilli.
func (h Handler) WithTimestampFilter(unixMilli int64) Handler {
	return func(m *record.Meta, value erased.Pointer) {
		if m.Origin == nil || m.Origin.Time >= unixMilli {
			h(m, value)
		}
	}
}

// NewEncoder returns a handler that encodes p's values and passes the bytes, or the error, to next.
func (p *Port) NewEncoder(next func(*record.Meta, []byte, error)) (Handler, store.Encoding, error) {
	valueCodec, encoding, err := store.NewCodec(p.GetFormat())
	var buffer []byte
	return func(m *record.Meta, value erased.Pointer) {
		var err error
		buffer = buffer[:0]
		if !m.IsTombstone {
			buffer, err = valueCodec.Append(buffer, value)
		}
		next(m, buffer, err)
	}, encoding, err
}

// NewDecoder returns a function that decodes p's values and passes them to next.
func (p *Port) NewDecoder(next Handler) (func(*record.Meta, []byte) error, store.Encoding, error) {
	valueCodec, encoding, err := store.NewCodec(p.GetFormat())
	return func(m *record.Meta, encoded []byte) error {
		if m.IsTombstone {
			next(m, p.Type.Zero())
			return nil
		}
		value, err := valueCodec.Decode(encoded)
		if err == nil {
			next(m, value)
		}
		return err
	}, encoding, err
}
