package window

import (
	"cmp"
	"slices"

	"github.com/millrace-go/millrace/internal/erased"
)

// recordCollector holds decoded records, and builds the result of a Function with CollectsRecords.
type recordCollector struct {
	values erased.Slice
	result erased.Slice
}

// sequencedRecord is a record's arrival sequence number, and its index in recordCollector.values.
type sequencedRecord struct {
	sequence uint64
	index    int
}

func newRecordCollector(function Function) *recordCollector {
	recordType := function.RecordFormat.Type
	return &recordCollector{
		values: erased.NewSlice(recordType),
		result: erased.Slice{Element: recordType, Pointer: function.Format.Type.New()},
	}
}

func (c *recordCollector) add(sequence uint64, value erased.Pointer) sequencedRecord {
	c.values.Append(value)
	return sequencedRecord{sequence, c.values.Len() - 1}
}

// collect returns a new slice of records, in arrival order. The Pointer is valid until the next call.
func (c *recordCollector) collect(records []sequencedRecord) erased.Pointer {
	slices.SortFunc(records, func(a, b sequencedRecord) int { return cmp.Compare(a.sequence, b.sequence) })
	c.result.Release()
	c.result.Grow(len(records))
	for _, r := range records {
		c.result.Append(c.values.At(r.index))
	}
	return c.result.Pointer
}

// maxRetainedBytes is the capacity up to which a collector keeps its memory for the next window.
const maxRetainedBytes = 64 << 10

// reset removes all records.
func (c *recordCollector) reset() {
	c.result.Release()
	if uintptr(c.values.Cap())*c.values.Element.Size > maxRetainedBytes {
		c.values.Release()
	}
	c.values.Truncate(0)
}
