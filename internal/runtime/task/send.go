package task

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/repartition"
)

// targetFrameBytes is the size at which a frame is closed.
const targetFrameBytes = 30 << 10

// sender packs a stream into frames for a repartition topic.
type sender struct {
	operator.Base
	task             *Task
	op               *chainedOperator
	topic            string
	isKeyed          bool
	needsUniqueKeys  bool
	frameKey         []byte            // reused for each frame
	writers          []partitionWriter // by partition
	sentCounts       []int64           // by partition; shared with the task's other senders to topic
	trace            []byte
	currentPartition int // the last partition of a shuffle, or the only one of a forward or global route
	// maxRecordBytes leaves room for the rest of a frame.
	maxRecordBytes int
}

// partitionWriter builds the frames for one partition of the repartition topic.
type partitionWriter struct {
	repartition.Writer
	frameSize   int   // of the open frame; zero if there is none
	recordCount int64 // in the open frame
	// sentProgress is reset when the task opens, so that the watermark and the marks are sent again.
	sentProgress record.Progress
}

func (t *Task) newSender(op *chainedOperator) (operator.Operator, error) {
	destination := op.plan.Sends
	port := op.Node.Ports[0]
	s := &sender{task: t, op: op, topic: destination.Topic(), isKeyed: port.Key != nil, writers: make([]partitionWriter, destination.Stage.TaskCount())}
	s.maxRecordBytes = t.getRecordLimit(s.topic, 2*targetFrameBytes)
	s.needsUniqueKeys = t.Stage.Plan.FrameCleanup[s.topic] != plan.Trimmed
	s.sentCounts = t.openSentCounts(s.topic, len(s.writers))
	s.currentPartition = int(t.Partition) % len(s.writers)
	for i := range s.writers {
		s.writers[i].sentProgress = record.MinProgress
	}
	handler, encoding, err := port.NewEncoder(s.sendRecord)
	encoding.Bind(destination.Encoding)
	s.Description.Handlers = []graph.Handler{handler}
	consumer := destination.OnlyConsumer
	if err != nil || consumer == nil || consumer.Route != "" || operator.GetDefinition(consumer).GetCombiner == nil {
		return s, err
	}
	combiner := operator.GetDefinition(consumer).GetCombiner(op.IsBatch)
	if combiner == nil {
		return s, nil
	}
	combining := s.wrapWithCombiner(destination, combiner, handler)
	return combining, op.Err()
}

// combiningSender is the receiving operator's combiner, in front of the sender.
type combiningSender struct {
	operator.Operator
	sender *sender
}

func (c *combiningSender) Flush() {
	c.Operator.Flush()
	c.sender.op.propagateProgress(c.sender.task)
	c.sender.Flush()
}

// wrapWithCombiner returns the operator that combines records before s sends them. raw sends a record uncombined.
func (s *sender) wrapWithCombiner(destination *plan.Input, combiner operator.Combiner, raw graph.Handler) operator.Operator {
	op := s.op
	operators := destination.Stage.Operators
	receiver := operators[slices.IndexFunc(operators, func(o *plan.Operator) bool { return o.Node == destination.OnlyConsumer })]
	op.Node = destination.OnlyConsumer // a panic would be in the receiver's code
	op.StoredNames.Encodings = receiver.StoredNames.Encodings
	value := binary.BigEndian.AppendUint32(nil, partialID(receiver.StoredNames.Operator))
	inner := combiner(op.Context, &operator.PartialOutput{
		Raw: raw, CanCombine: s.task.isAwaitedByReceivers,
		Send: func(m *record.Meta, b []byte, err error) {
			value = append(value[:4], b...)
			s.routeEntry(repartition.Partial, m, value, err)
		},
	})
	return &combiningSender{inner, s}
}

// partialID identifies, in a frame, the operator that a partial aggregate is for.
func partialID(operator string) uint32 { return uint32(changelog.ID(operator, "")) }

func (s *sender) sendRecord(m *record.Meta, value []byte, err error) {
	s.routeEntry(repartition.Record, m, value, err)
}

// routeEntry adds an encoded value to the frames of its target partitions. err is the error of its encoding.
func (s *sender) routeEntry(kind repartition.Kind, m *record.Meta, value []byte, err error) {
	entry := repartition.Entry{Kind: kind, Time: m.Time, Value: value, Tombstone: m.IsTombstone, Flags: m.Flags}
	if s.isKeyed {
		entry.Key = m.Key
	}
	if m.Origin != nil && len(m.Origin.Headers) > 0 && kind == repartition.Record {
		s.trace = record.AppendTrace(s.trace[:0], m.Origin.Headers)
		entry.Trace = s.trace
	}
	if size := len(entry.Key) + len(value); err == nil && size > s.maxRecordBytes {
		err = fmt.Errorf("it takes %d bytes, and the limit is %d", size, s.maxRecordBytes)
	}
	if err != nil {
		s.task.Stop(s.op.Context, fmt.Errorf("the record with key %s cannot cross the repartition: %w", s.op.FormatKey(entry.Key), err))
		return
	}
	switch s.op.plan.Node.Route {
	case graph.ByKey:
		s.addRecord(int(repartition.Partition(entry.Key, int32(len(s.writers)))), &entry)
	case graph.RoundRobin:
		s.currentPartition = (s.currentPartition + 1) % len(s.writers)
		s.addRecord(s.currentPartition, &entry)
	case graph.Broadcast:
		for partition := range s.writers {
			s.addRecord(partition, &entry)
		}
	default:
		s.addRecord(s.currentPartition, &entry)
	}
}

func (s *sender) addRecord(partition int, entry *repartition.Entry) {
	s.sendWatermark(partition)
	s.writers[partition].recordCount++
	s.appendEntry(partition, entry)
	if s.writers[partition].frameSize >= targetFrameBytes {
		s.closeFrame(partition)
	}
}

// sendWatermark appends the watermark if it has advanced. A partition needs it only before its next record and at a seal.
func (s *sender) sendWatermark(partition int) {
	if wm := s.op.outputProgress.Watermark; wm > s.writers[partition].sentProgress.Watermark {
		s.writers[partition].sentProgress.Watermark = wm
		s.appendEntry(partition, &repartition.Entry{Kind: repartition.Watermark, Time: wm})
	}
}

func (s *sender) appendEntry(partition int, entry *repartition.Entry) {
	writer := &s.writers[partition]
	t := s.task
	if writer.frameSize == 0 {
		writer.Reset(repartition.Sender{Stage: t.Stage.Name, Partition: t.Partition, Partitions: t.Stage.TaskCount()})
	}
	writer.Append(entry)
	t.openFrameBytes += len(writer.Bytes()) - writer.frameSize
	writer.frameSize = len(writer.Bytes())
}

// closeFrame adds the partition's open frame to the epoch. Its key starts with the count of the records sent before it.
func (s *sender) closeFrame(partition int) {
	writer := &s.writers[partition]
	t := s.task
	if s.needsUniqueKeys {
		from := repartition.Sender{Stage: t.Stage.Name, Partition: t.Partition}
		s.frameKey = repartition.AppendUniqueKey(s.frameKey[:0], s.sentCounts[partition], from, t.sequence, t.uniqueKeyCount)
		t.uniqueKeyCount++
	} else {
		s.frameKey = repartition.AppendKey(s.frameKey[:0], s.sentCounts[partition])
	}
	s.sentCounts[partition] += writer.recordCount
	writer.recordCount = 0
	t.output.Add(&record.Outgoing{Topic: s.topic, Route: record.Route(partition), Key: s.frameKey, Value: writer.Bytes(), Time: record.NoTime})
	t.openFrameBytes -= writer.frameSize
	writer.frameSize = 0
	// Buffers are kept for reuse only while their total size stays small.
	if cap(writer.Bytes())*len(s.writers) > 32*targetFrameBytes {
		writer.Writer = repartition.Writer{}
	}
}

// Flush sends the task's progress to every partition, and closes all open frames.
func (s *sender) Flush() {
	progress := s.op.outputProgress
	for partition := range s.writers {
		writer := &s.writers[partition]
		switch {
		case progress.Ended && !writer.sentProgress.Ended:
			s.appendEntry(partition, &repartition.Entry{Kind: repartition.End, Time: record.NoTime})
		case progress.Loaded && !writer.sentProgress.Loaded:
			s.sendWatermark(partition)
			s.appendEntry(partition, &repartition.Entry{Kind: repartition.Loaded, Time: record.NoTime})
		default:
			s.sendWatermark(partition)
		}
		writer.sentProgress = progress
		if writer.frameSize > 0 {
			s.closeFrame(partition)
		}
	}
}
