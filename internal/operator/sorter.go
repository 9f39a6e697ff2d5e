package operator

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// sorter buffers a batch operator's input until the end of input, and then delivers it key by key, ordered by event
// time and then by arrival. A key's log-ordered records are sorted by their running maximum time, which preserves
// their log order. The buffer is ordinary state, so a batch run needs no separate recovery path.
type sorter struct {
	wrapper
	*Context
	// endKey, if not nil, is called after a key's last record.
	endKey   func(key []byte) (done bool)
	buffer   *store.ElementStore
	sequence store.Sequence
	cursor   *store.CachedValueStore
	// highestTime is the running maximum time by key and input. It is nil if no record can be log-ordered.
	highestTime *store.CachedValueStore
	decoders    []decodeFunc // by input
	subkey      []byte
	value       []byte // the record being buffered, which would otherwise escape to the heap
	meta        record.Meta
}

// drainCursor is the position from which drain resumes.
type drainCursor struct {
	NextEntry []byte `stored:"Next"` // the first entry not yet delivered
	Key       []byte `stored:"Key"`  // the key of the last delivered record
	IsKeyOpen bool   `stored:"Open"` // endKey has not yet completed for Key
}

// SortByKey wraps an operator whose watermark advances only at the end of input, so that it receives the records of
// its streams key by key, in event-time order. endKey, which may be nil, is resumable and is called after each key's
// last record.
func SortByKey(c *Context, inner Operator, endKey func(key []byte) (done bool)) Operator {
	c.isInputSorted = true
	// A separate scope prevents the sorter's state from being cleared together with a key's state.
	scope := c.NewScope(c.Scope.Store, c.Scope.Clock)
	site := c.Node.Site
	s := &sorter{
		wrapper:  newWrapper(inner),
		Context:  c,
		endKey:   endKey,
		buffer:   store.NewElementStore(scope, "#sorted", "list", site, serde.Bytes),
		sequence: store.NewSequence(scope, "#arrivals", site),
		cursor:   store.NewCursor[drainCursor](scope, "#drained", site),
	}
	if slices.ContainsFunc(c.Node.Inputs[:c.Node.StreamCount()], (*graph.Port).MayBeLogOrdered) {
		s.highestTime = store.NewCachedValueStore(scope, "#highest time", "value", site, serde.DefaultFor[int64]())
	}
	s.description.Handlers, s.decoders = c.encodeInputs(s.description.Handlers, s.buffer.State, s.bufferRecord)
	s.description.IsReadOnly = true
	s.description.IsCheckpointed = true
	return s
}

func (s *sorter) bufferRecord(input byte, m *record.Meta, value []byte) {
	s.subkey = s.appendSubkey(s.subkey[:0], m, input)
	s.value = value
	s.buffer.Set(m.Key, s.subkey, &s.value, true)
}

func (s *sorter) Advance(watermark int64) (done bool) {
	return s.drain() && s.Operator.Advance(watermark)
}

// decodeFunc decodes a buffered record and passes it to the wrapped operator's handler.
type decodeFunc = func(m *record.Meta, value []byte) error

// encodeInputs returns a copy of handlers in which each stream's handler encodes its record and calls buffer, which
// must store the bytes in state. decoders has the inverse function for each stream.
func (c *Context) encodeInputs(
	handlers []graph.Handler, state *store.State, buffer func(input byte, m *record.Meta, value []byte),
) (encoders []graph.Handler, decoders []decodeFunc) {
	encoders = slices.Clone(handlers)
	var encodings []store.Encoding
	state.OnOpen = func() error {
		state.Encoding.Parts = encodings
		return nil
	}
	storedEncodings := c.StoredNames.Encodings[state.Name].Parts
	for i, port := range c.Node.Inputs[:c.Node.StreamCount()] {
		decode, decoding, _ := port.NewDecoder(handlers[i]) // NewEncoder reports an invalid format
		if i < len(storedEncodings) {
			decoding.Bind(storedEncodings[i])
		}
		encode, encoding, err := port.NewEncoder(func(m *record.Meta, value []byte, err error) {
			if err != nil {
				c.Host.Stop(c, fmt.Errorf("cannot encode a record to buffer it for sorting: %w", err))
				return
			}
			buffer(byte(i), m, value)
		})
		c.AddValidationError(err)
		encoders[i] = encode
		encodings = append(encodings, encoding)
		decoders = append(decoders, decode)
	}
	return encoders, decoders
}

// sortPrefixBytes is the length of a subkey's sort time and sequence number.
const sortPrefixBytes = 16

// appendSubkey appends the sort time, the sequence number, a log-ordered record's own time, and the input's index.
func (s *sorter) appendSubkey(dst []byte, m *record.Meta, input byte) []byte {
	if m.Flags&record.LogOrdered == 0 {
		dst = store.AppendTime(dst, m.Time)
		dst = s.sequence.Append(dst)
		return append(dst, input)
	}
	sortTime := m.Time
	cell := s.highestTime.At(m.Key, []byte{input})
	if highest, ok := cell.Lookup[int64](); ok {
		sortTime = max(sortTime, highest)
	}
	s.highestTime.Set(cell, sortTime)
	dst = store.AppendTime(dst, sortTime)
	dst = s.sequence.Append(dst)
	dst = store.AppendTime(dst, m.Time)
	return append(dst, input)
}

// drain delivers the buffered records, starting at the stored cursor. The wrapped operator sees the minimum watermark
// during a key's records, so none is late, and the maximum watermark in endKey.
func (s *sorter) drain() (done bool) {
	cursor, _ := s.cursor.At(nil, nil).Lookup[drainCursor]()
	defer func() {
		s.cursor.Set(s.cursor.At(nil, nil), cursor)
		s.Watermark = record.MaxTime
	}()
	cursor.NextEntry = bytes.Clone(cursor.NextEntry)
	cursor.Key = bytes.Clone(cursor.Key)
	for storedKey, value := range s.buffer.ScanAll(bytes.Clone(cursor.NextEntry)) {
		entry, _ := changelog.ParseKey(storedKey)
		if !bytes.Equal(entry.Key, cursor.Key) && !s.finishKey(&cursor) {
			return false
		}
		if s.Host.ShouldYield() {
			return false
		}
		cursor.Key = append(cursor.Key[:0], entry.Key...)
		cursor.IsKeyOpen = true
		cursor.NextEntry = append(cursor.NextEntry[:0], storedKey...)
		cursor.NextEntry = append(cursor.NextEntry, 0) // the immediate successor of storedKey

		s.Watermark = record.MinTime
		s.meta = record.Meta{Key: entry.Key, Time: store.ParseTime(entry.Sub)}
		if len(entry.Sub) > sortPrefixBytes+1 {
			s.meta.Time = store.ParseTime(entry.Sub[sortPrefixBytes:])
			s.meta.Flags = record.LogOrdered
		}
		input := entry.Sub[len(entry.Sub)-1]
		if err := s.decoders[input](&s.meta, *value.(*[]byte)); err != nil {
			s.buffer.Fail(entry.Key, err)
		}
	}
	return s.finishKey(&cursor)
}

// finishKey calls endKey for cursor.Key, unless that call has already completed.
func (s *sorter) finishKey(cursor *drainCursor) (done bool) {
	s.Watermark = record.MaxTime
	if cursor.IsKeyOpen && s.endKey != nil && !s.endKey(cursor.Key) {
		return false
	}
	cursor.IsKeyOpen = false
	return true
}
