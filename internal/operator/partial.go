package operator

import (
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// Combiner constructs the operator that pre-aggregates records before a repartition. It runs in the sending task, on
// behalf of the receiving operator.
type Combiner func(c *Context, output *PartialOutput) Operator

// PartialOutput is the destination of a combiner's output.
type PartialOutput struct {
	// Raw sends a record without aggregating it.
	Raw graph.Handler
	// Send sends an encoded accumulator.
	Send func(m *record.Meta, value []byte, err error)
	// CanCombine reports whether the receivers are guaranteed to wait for this task's watermark.
	CanCombine func() bool
}

// PartialWriter sends accumulators, and counts the buffered ones against the epoch's memory limit.
type PartialWriter struct {
	host         Host
	output       *PartialOutput
	codec        erased.Codec
	meta         record.Meta
	buffer       []byte
	recordCount  int
	fixedBytes   int // the size of the accumulator type
	averageBytes int // moving average of the sampled encoded sizes
}

const (
	// sizeSampleInterval is the number of records between two measurements of an accumulator's encoded size.
	sizeSampleInterval = 1024
	// entryOverheadBytes estimates the hash table's memory per accumulator.
	entryOverheadBytes = 40
	// An accumulator above maxFixedSizeBytes is assumed to grow by growthPerRecordBytes with every record.
	maxFixedSizeBytes    = 256
	growthPerRecordBytes = 64
)

// NewPartialWriter returns a writer that encodes accumulators with format.
func NewPartialWriter(c *Context, output *PartialOutput, format serde.Format) *PartialWriter {
	partialCodec, err := newPartialCodec(c, format)
	c.AddValidationError(err)
	return &PartialWriter{host: c.Host, output: output, codec: partialCodec, fixedBytes: int(format.Type.Size)}
}

// newPartialCodec returns a codec with the stored field names of the receiver's accumulators. In a sending task,
// c.StoredNames is the receiver's.
func newPartialCodec(c *Context, format serde.Format) (erased.Codec, error) {
	partialCodec, encoding, err := store.NewCodec(format)
	encoding.Bind(c.StoredNames.Encodings[store.WindowsName])
	return partialCodec, err
}

// CountBuffered reports the estimated memory of an accumulator to the host, after a record was added to it. exists is
// true if the accumulator was buffered before that record.
func (w *PartialWriter) CountBuffered(key []byte, acc erased.Pointer, exists bool) {
	w.recordCount++
	if w.recordCount%sizeSampleInterval == 1 {
		w.buffer, _ = w.codec.Append(w.buffer[:0], acc) // Write reports errors
		w.averageBytes = (w.averageBytes + len(w.buffer)) / 2
	}
	if !exists {
		w.host.AddBufferedBytes(2*(len(key)+w.averageBytes) + w.fixedBytes + entryOverheadBytes)
	} else if w.averageBytes > maxFixedSizeBytes {
		w.host.AddBufferedBytes(growthPerRecordBytes)
	}
}

// Write sends an accumulator.
func (w *PartialWriter) Write(key []byte, timestamp int64, acc erased.Pointer) {
	var err error
	w.meta = record.Meta{Key: key, Time: timestamp}
	w.buffer, err = w.codec.Append(w.buffer[:0], acc)
	w.output.Send(&w.meta, w.buffer, err)
}

// NewPartialDecoder returns the Description.AddPartial that passes decoded accumulators to add.
func NewPartialDecoder(c *Context, format serde.Format, add graph.Handler) func(*record.Meta, []byte) error {
	partialCodec, _ := newPartialCodec(c, format) // the operator's state reports an invalid format
	return func(m *record.Meta, encoded []byte) error {
		accumulator, err := partialCodec.Decode(encoded)
		c.EnterUserCode()
		if err == nil {
			add(m, accumulator)
		}
		return err
	}
}
