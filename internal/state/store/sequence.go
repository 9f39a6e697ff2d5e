package store

import (
	"encoding/binary"

	"github.com/millrace-go/millrace/internal/encoding/serde"
)

// Sequence numbers an operator's records in order of arrival.
type Sequence struct{ next *CachedValueStore }

// NewSequence declares a sequence.
func NewSequence(s *Scope, name, site string) Sequence {
	return Sequence{NewSequenceNumber(s, name, site)}
}

// NewSequenceNumber declares a task's single sequence number, which must never decrease.
func NewSequenceNumber(s *Scope, name, site string) *CachedValueStore {
	number := NewCachedValueStore(s, name, SequenceKind, site, serde.DefaultFor[uint64]())
	number.Layout = LayoutSequence
	return number
}

// Append appends the next number to dst, in an order-preserving encoding.
func (s Sequence) Append(dst []byte) []byte {
	cell := s.next.At(nil, nil)
	number := cell.Value.(*uint64)
	*number++
	s.next.MarkSet(cell)
	return binary.BigEndian.AppendUint64(dst, *number)
}
