package operator

import (
	"bytes"
	"cmp"
	"hash/crc32"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/repartition"
)

// maxBucketFrameBytes is the size at which a bucket's frame is written to state.
const maxBucketFrameBytes = 32 << 10

// partialAggregateBuffer stores a batch operator's partial aggregates, still encoded, in buckets by key hash until
// the end of input. Merging them on arrival would read and write a key's state once per epoch. Merging one bucket at
// a time does so once, in the cache.
type partialAggregateBuffer struct {
	wrapper
	*Context
	mergePartial func(*record.Meta, []byte) error
	frames       *store.ElementStore
	sequence     store.Sequence
	buckets      [256]repartition.Writer
	resumeKey    []byte // the store key at which drain resumes, which skips the tombstones of drained frames
}

// BufferPartials wraps an operator in batch mode, so that it receives its partial aggregates at the end of input.
func BufferPartials(c *Context, inner Operator) Operator {
	p := &partialAggregateBuffer{
		wrapper:  newWrapper(inner),
		Context:  c,
		frames:   store.NewElementStore(c.Scope, "#partials", "list", c.Node.Site, serde.Bytes),
		sequence: store.NewSequence(c.Scope, "#frames", c.Node.Site),
	}
	p.mergePartial = p.description.AddPartial
	p.description.AddPartial = p.addPartial
	return p
}

// Advance is called only once in batch mode, at the end of input.
func (p *partialAggregateBuffer) Advance(watermark int64) bool {
	return p.drain() && p.Operator.Advance(watermark)
}

func (p *partialAggregateBuffer) addPartial(m *record.Meta, value []byte) error {
	bucket := byte(crc32.Checksum(m.Key, castagnoli))
	writer := &p.buckets[bucket]
	if len(writer.Bytes())+len(m.Key)+len(value) > maxBucketFrameBytes {
		p.storeBucket(bucket)
	}
	sizeBefore := len(writer.Bytes())
	if sizeBefore == 0 {
		writer.Reset(repartition.Sender{Partitions: 1})
	}
	writer.Append(&repartition.Entry{Kind: repartition.Partial, Time: m.Time, Key: m.Key, Value: value})
	p.Host.AddBufferedBytes(2 * (len(writer.Bytes()) - sizeBefore))
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (p *partialAggregateBuffer) storeBucket(bucket byte) {
	frame := p.buckets[bucket].Bytes()
	if len(frame) == 0 {
		return
	}
	p.Host.AddBufferedBytes(-2 * len(frame))
	p.frames.Set([]byte{bucket}, p.sequence.Append(nil), &frame, true)
	p.buckets[bucket] = repartition.Writer{}
}

func (p *partialAggregateBuffer) Flush() {
	p.Operator.Flush()
	for bucket := range p.buckets {
		p.storeBucket(byte(bucket))
	}
}

// drain passes every stored partial aggregate to the wrapped operator, under the minimum watermark so that none is
// late.
func (p *partialAggregateBuffer) drain() (done bool) {
	p.Flush()
	defer func(watermark int64) { p.Watermark = watermark }(p.Watermark)
	p.Watermark = record.MinTime
	var (
		reader repartition.Reader
		entry  repartition.Entry
		m      record.Meta
	)
	for key, frame := range p.frames.ScanAll(p.resumeKey) {
		p.resumeKey = bytes.Clone(key)
		if p.Host.ShouldYield() {
			return false
		}
		err := reader.Reset(*frame.(*[]byte))
		for err == nil && reader.Next(&entry) {
			m = record.Meta{Key: entry.Key, Time: entry.Time}
			err = p.mergePartial(&m, entry.Value)
		}
		if err := cmp.Or(err, reader.Err()); err != nil {
			p.frames.Fail(entry.Key, err)
		}
		p.Scope.Store.Put(key, nil)
	}
	return true
}
