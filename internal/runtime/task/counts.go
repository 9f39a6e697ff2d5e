package task

// This file counts the records that cross each repartition, so that lag there is the sent count minus the received count.
//
// A frame's key is the sender's count before that frame. The receiver adopts it and does not add up its own, so the
// two agree again at the next frame if either has started from zero.

import (
	"encoding/binary"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/watermark"
)

func (t *Task) restoreSentCounts(saved changelog.Checkpoint) {
	if saved.SentBy == t.Stage.Name {
		t.savedSentCounts = saved.Sent
	}
}

// openSentCounts returns the task's counts for topic, by partition.
func (t *Task) openSentCounts(topic string, partitionCount int) []int64 {
	if t.sentCounts == nil {
		t.sentCounts = map[string][]int64{}
	}
	if t.sentCounts[topic] == nil {
		t.sentCounts[topic] = make([]int64, partitionCount)
		copy(t.sentCounts[topic], t.savedSentCounts[topic])
	}
	return t.sentCounts[topic]
}

// seekReceivedCount returns the counter for the sender of the current frame, whose Kafka record has key. It also
// returns how many of that sender's records are missing before the frame.
func (in *input) seekReceivedCount(key []byte, isCurrentSender bool) (counter *int64, missingCount int64) {
	sequence, size := binary.Uvarint(key)
	if size <= 0 {
		in.Received = nil
		in.HasExactCounts = false
	}
	// Exact counts include a removed sender, because a later release may add it again with its previous sent count.
	isTracked := isCurrentSender || in.HasExactCounts && in.frame.Err() == nil
	if size <= 0 || !isTracked {
		delete(in.Received, in.frame.Sender.Stage)
		return &in.discardedCount, 0
	}
	sender := in.frame.Sender
	counts := in.Received[sender.Stage]
	if missing := int(sender.Partitions) - len(counts); missing > 0 {
		if in.Received == nil {
			in.Received = map[string][]int64{}
		}
		counts = append(counts, make([]int64, missing)...)
		in.Received[sender.Stage] = counts
	}
	if in.Entry == 0 {
		if known := counts[sender.Partition]; known > 0 || in.HasExactCounts {
			missingCount = max(int64(sequence)-known, 0)
		}
		counts[sender.Partition] = int64(sequence)
	}
	return &counts[sender.Partition], missingCount
}

// sumReceivedCounts returns how many records of its current senders the input has processed.
func (in *input) sumReceivedCounts() (total int64) {
	if len(in.Received) == 0 && (in.Offset > 0 || in.Entry > 0) {
		return watermark.UnknownCount
	}
	for _, sender := range in.plan.Senders {
		for _, count := range in.Received[sender.Name] {
			total += count
		}
	}
	return total
}

// saveRecordCounts adds the counts to an epoch's checkpoint and report. Every frame must be closed.
func (t *Task) saveRecordCounts(c *changelog.Checkpoint, report *watermark.Report) {
	if t.sentCounts != nil {
		c.Sent = t.sentCounts
		c.SentBy = t.Stage.Name
		report.Sent = make(map[string]watermark.PartitionCounts, len(t.sentCounts))
		for topic, counts := range t.sentCounts {
			report.Sent[topic] = watermark.EncodeCounts(counts)
		}
	}
	for _, in := range t.inputs {
		if in.plan.Source == nil {
			report.Received = append(report.Received, in.sumReceivedCounts())
		}
	}
}
