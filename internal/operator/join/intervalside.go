package join

import (
	"bytes"
	"encoding/binary"

	"github.com/tidwall/btree"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// intervalSide stores the records of one input of an interval join. Time is divided into slots of the interval's
// length, and a key's records in one slot share a cached cell. So a probe takes two hash lookups and no scan, and a
// slot is deleted as a whole, without per-record timers.
//
//	cell  = chunkIndex(uvarint) entry*
//	entry = flags(1 byte) time(8 bytes) length(uvarint) value
//
// A full cell is moved to a subkey of its chunkIndex, so that a hot key does not rewrite all of its records.
type intervalSide struct {
	inputIndex byte
	recordType *erased.Type
	codec      erased.Codec
	cells      *store.WindowStore
	slots      btree.Set[int64] // the non-empty slots
	// A record at time t matches the other side's records in [t+lower, t+upper].
	lower, upper int64
	isOuter      bool
	subkey       []byte
}

const (
	// maxChunkBytes is the size at which a cell is full.
	maxChunkBytes = 2 << 10
	// lengthOffset is the offset of length within an entry.
	lengthOffset = 1 + 8
)

// The flags of an entry.
const (
	matchedFlag = 1 << iota
	// expiredOnArrivalFlag marks a record that had expired when it arrived. As in Flink, it can still be matched
	// until the watermark next advances.
	expiredOnArrivalFlag
)

func newIntervalSide(c *operator.Context, name, kind string, format serde.Format, isOuter bool, lower, upper int64) *intervalSide {
	recordCodec, encoding, err := store.NewCodec(format)
	c.AddValidationError(err)
	s := &intervalSide{
		cells:      store.NewWindowStore(c.Scope, name, kind, c.Node.Site, serde.Bytes),
		codec:      recordCodec,
		recordType: format.Type,
		lower:      lower,
		upper:      upper,
		isOuter:    isOuter,
	}
	s.cells.Layout = store.LayoutIntervalSide
	s.cells.OnOpen = func() error {
		s.cells.Encoding = encoding
		if s.cells.HasBackend() {
			s.cells.ExpectMisses()
			for _, slot := range s.cells.Times() {
				s.slots.Load(slot)
			}
		}
		return nil
	}
	return s
}

// decode returns a stored record, which is valid until the next call. If that fails, it fails the task.
func (s *intervalSide) decode(key, encoded []byte) erased.Pointer {
	value, err := s.codec.Decode(encoded)
	if err != nil {
		s.cells.Fail(key, err)
		return s.recordType.Zero()
	}
	return value
}

// peekChunk returns a stored chunk, or nil.
func (s *intervalSide) peekChunk(slot int64, key, subkey []byte) []byte {
	if chunk, ok := s.cells.Peek(slot, key, subkey).(*[]byte); ok {
		return *chunk
	}
	return nil
}

func (s *intervalSide) getSlot(timestamp int64) int64 {
	return record.FloorDiv(timestamp, s.upper-s.lower+1)
}

// getExpiryTime returns the watermark at which a record at timestamp can no longer be matched.
func (s *intervalSide) getExpiryTime(timestamp int64) int64 {
	return record.AddTime(timestamp, max(s.upper, 0))
}

// getChunkSubkey returns the subkey of the chunk with the given index. The last chunk is the cell itself, and has no
// subkey.
func (s *intervalSide) getChunkSubkey(index, lastIndex uint64) []byte {
	if index == lastIndex {
		return nil
	}
	s.subkey = binary.BigEndian.AppendUint64(s.subkey[:0], index)
	return s.subkey
}

// add stores a record, and returns the index of its chunk.
func (s *intervalSide) add(key []byte, timestamp int64, flags byte, value []byte) uint64 {
	slot := s.getSlot(timestamp)
	if !s.slots.Contains(slot) {
		s.slots.Insert(slot)
	}
	chunk, _ := s.cells.Cell(slot, key, nil).Lookup[[]byte]()
	lastIndex, _ := binary.Uvarint(chunk)
	if chunk != nil && len(chunk)+len(value) > maxChunkBytes {
		s.cells.Set(s.cells.Cell(slot, key, s.getChunkSubkey(lastIndex, lastIndex+1)), chunk)
		chunk = nil
		lastIndex++
	}
	if chunk == nil {
		chunk = binary.AppendUvarint(make([]byte, 0, len(value)+12), lastIndex)
	}
	chunk = append(chunk, flags)
	chunk = store.AppendTime(chunk, timestamp)
	chunk = binary.AppendUvarint(chunk, uint64(len(value)))
	chunk = append(chunk, value...)
	s.cells.Set(s.cells.Cell(slot, key, nil), chunk)
	return lastIndex
}

const allChunks = ^uint64(0)

// visitRecords calls visit for each record of key in slot, in the chunk with index chunkIndex or in allChunks.
// On an outer side, it sets matchedFlag on the records for which visit returns true.
func (s *intervalSide) visitRecords(
	slot int64, key []byte, chunkIndex uint64, visit func(flags byte, timestamp int64, value []byte) bool,
) {
	if !s.slots.Contains(slot) {
		return
	}
	head := s.peekChunk(slot, key, nil)
	if head == nil {
		return
	}
	lastIndex, _ := binary.Uvarint(head)
	from, to := uint64(0), lastIndex
	if chunkIndex != allChunks {
		from, to = chunkIndex, chunkIndex
	}
	for index := from; index <= to; index++ {
		chunk := head
		if index < lastIndex {
			chunk = s.peekChunk(slot, key, s.getChunkSubkey(index, lastIndex))
		}
		isModified := false
		_, offset := binary.Uvarint(chunk)
		for offset < len(chunk) {
			length, lengthSize := binary.Uvarint(chunk[offset+lengthOffset:])
			valueOffset := offset + lengthOffset + lengthSize
			isMatch := visit(chunk[offset], store.ParseTime(chunk[offset+1:]), chunk[valueOffset:][:length])
			if isMatch && s.isOuter && chunk[offset]&matchedFlag == 0 {
				if !isModified {
					chunk = bytes.Clone(chunk)
					isModified = true
				}
				chunk[offset] |= matchedFlag
			}
			offset = valueOffset + int(length)
		}
		if isModified {
			s.cells.Set(s.cells.Cell(slot, key, s.getChunkSubkey(index, lastIndex)), chunk)
		}
	}
}

// deleteExpiredSlots deletes the slots in which every record has expired. It returns false if shouldYield interrupted it.
func (s *intervalSide) deleteExpiredSlots(watermark int64, shouldYield func() bool) (done bool) {
	for {
		slot, ok := s.slots.Min()
		if !ok {
			return true
		}
		if watermark != record.MaxTime && slot >= s.getSlot(record.AddTime(watermark, -max(s.upper, 0))) {
			return true
		}
		if !s.cells.Drop(slot, shouldYield) {
			return false
		}
		s.slots.Delete(slot)
	}
}

// getUnmatchedDelay returns how far the watermark advances past an unmatched record before it is emitted.
func (s *intervalSide) getUnmatchedDelay() int64 {
	if !s.isOuter {
		return 0
	}
	return s.upper
}
