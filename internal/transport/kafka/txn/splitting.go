package txn

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// recordRejectionCodes are the errors by which a broker rejects a batch for its size or for one of its records.
var recordRejectionCodes = []error{
	kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.CorruptMessage,
}

func isRecordRejection(err error) bool { return client.IsAnyOf(err, recordRejectionCodes...) }

// splittingDuration is how long a topic's batches stay splittable after its last rejection.
const splittingDuration = time.Minute

// batchSplitting is the state of a topic that has rejected a batch. A flush cannot be changed once it is encoded, so
// the topic's records are held and sent in batches that can be split, until each record is accepted or identified as
// the cause.
type batchSplitting struct {
	rejectedAt time.Time
	batchLimit int
	// rejectedBytes is the size of the smallest batch that was too large in this transaction. Batches of at least that
	// size are split without being sent.
	rejectedBytes int
}

// startSplitting enables splitting and returns true if err is a record rejection by a topic that was not splitting yet.
func (c *Committer) startSplitting(err error) bool {
	writeErr, ok := errors.AsType[*client.WriteError](err)
	wasSplit := retry.IsFatal(err)
	if !ok || wasSplit || !isRecordRejection(err) {
		return false
	}
	if c.splittings[writeErr.Topic] == nil {
		c.splittings[writeErr.Topic] = &batchSplitting{batchLimit: math.MaxInt}
	}
	c.splittings[writeErr.Topic].rejectedAt = time.Now()
	c.Logger.Warn("a topic has rejected a batch; sending its records again in smaller ones", "topic", writeErr.Topic, "error", writeErr.Err)
	return true
}

// maxHeldCount bounds the records that are held at once.
const maxHeldCount = 32 << 10

// heldRecords has the records of one partition that are neither accepted nor rejected yet.
type heldRecords struct {
	records []record.Outgoing
	// maxCount is the maximum number of records in the next batch.
	maxCount int
}

func (w *transactionWriter) holdForSplitting(writer *partitionWriter, outgoing *record.Outgoing) {
	if w.held == nil {
		w.held = map[*partitionWriter]*heldRecords{}
	}
	if w.held[writer] == nil {
		w.held[writer] = &heldRecords{maxCount: maxHeldCount}
	}
	w.held[writer].records = append(w.held[writer].records, *outgoing)
	w.heldCount++
}

// sendHeldRecords writes the records that were held, and the dead letters of those that are rejected.
func (w *transactionWriter) sendHeldRecords(ctx context.Context) error {
	for len(w.held) > 0 {
		batches, err := w.sendSplitBatches(ctx)
		if err != nil {
			return err
		}
		var deadLetters []*record.Outgoing
		for _, b := range batches {
			if deadLetters, err = w.applyBatchResult(b, deadLetters); err != nil {
				return err
			}
		}
		for _, deadLetter := range deadLetters {
			if err := w.writeRecord(ctx, deadLetter); err != nil {
				return err
			}
		}
	}
	w.heldCount = 0
	return nil
}

// sendSplitBatches sends the next batch of every held partition concurrently.
func (w *transactionWriter) sendSplitBatches(ctx context.Context) (batches []*batch, _ error) {
	// Requests of one producer must not overlap.
	if err := w.inFlight.Wait(); err != nil {
		return nil, err
	}
	var (
		newPartitions []record.Partition
		toSend        []*batch
	)
	for writer, held := range w.held {
		if !writer.isAdded {
			writer.isAdded = true
			w.addedWriters = append(w.addedWriters, writer)
			newPartitions = append(newPartitions, writer.Partition)
		}
		topic := w.topics[writer.Topic]
		b := w.buildSplitBatch(writer, held, topic.batchLimit)
		batches = append(batches, b)
		if len(b.encoded) >= topic.splitting.rejectedBytes {
			b.err = kerr.MessageTooLarge
		} else {
			toSend = append(toSend, b)
		}
	}
	if err := w.addPartitions(ctx, newPartitions); err != nil {
		return nil, err
	}
	return batches, w.sendBatches(ctx, toSend, true)
}

func (w *transactionWriter) buildSplitBatch(writer *partitionWriter, held *heldRecords, limit int) *batch {
	for i := range min(held.maxCount, len(held.records)) {
		outgoing := &held.records[i]
		if writer.appendRecord(outgoing, w.getTimestamp(outgoing), limit) == 0 {
			break
		}
	}
	b := &batch{partitionWriter: writer, recordCount: writer.count, uncompressedBytes: len(writer.records)}
	b.encoded = writer.finishBatch(nil, w.committer.compressor, w.producerID, w.epoch, w.sequences[writer.Partition])
	writer.records = nil
	return b
}

// applyBatchResult removes the accepted and the individually rejected records of b from the held records, and appends a
// dead letter to deadLetters for each rejected one. If it removes none, it halves the size of the next batch.
func (w *transactionWriter) applyBatchResult(b *batch, deadLetters []*record.Outgoing) ([]*record.Outgoing, error) {
	held := w.held[b.partitionWriter]
	topic := w.topics[b.Topic]
	var retained []record.Outgoing
	if b.err == nil {
		w.advanceSequence(b.Partition, b.recordCount)
		held.maxCount = min(2*held.maxCount, maxHeldCount)
	} else {
		topic.recordRejection(b)
		for i := range b.recordCount {
			outgoing := &held.records[i]
			cause := b.getRejection(i, outgoing)
			if cause == nil {
				retained = append(retained, *outgoing)
				continue
			}
			deadLetter, err := w.newDeadLetter(outgoing, cause)
			if err != nil {
				return nil, err
			}
			deadLetters = append(deadLetters, deadLetter)
		}
	}
	if len(retained) == int(b.recordCount) {
		held.maxCount = len(retained) / 2
	}
	completedCount := int(b.recordCount) - len(retained)
	w.completedBytes += b.uncompressedBytes * completedCount / int(b.recordCount)
	held.records = held.records[completedCount:]
	copy(held.records, retained)
	if len(held.records) == 0 {
		delete(w.held, b.partitionWriter)
	}
	return deadLetters, nil
}

// recordRejection updates the topic's batch size limits and rejection time after the broker has rejected b.
func (t *topicWriter) recordRejection(b *batch) {
	isTooLarge := client.IsAnyOf(b.err, kerr.MessageTooLarge, kerr.RecordListTooLarge)
	if isTooLarge && len(b.encoded) < t.splitting.rejectedBytes {
		t.splitting.rejectedBytes = len(b.encoded)
		t.splitting.rejectedAt = time.Now()
	}
	if isTooLarge && b.recordCount > 1 {
		t.batchLimit = min(t.batchLimit, b.uncompressedBytes/2)
		t.splitting.batchLimit = t.batchLimit
	}
	if !isTooLarge {
		t.splitting.rejectedAt = time.Now()
	}
}

// getRejection returns the error for the record at index, or nil if that record is not known to have caused the
// rejection.
func (b *batch) getRejection(index int32, outgoing *record.Outgoing) error {
	cause := b.rejections[index]
	switch {
	case b.recordCount == 1:
		return cmp.Or(cause, b.err)
	// All rejected records of a batch share one error code, so only a batch of one record shows that the clock is wrong.
	case errors.Is(cause, kerr.InvalidTimestamp) && outgoing.Time == record.NoTime:
		return nil
	}
	return cause
}

func (w *transactionWriter) newDeadLetter(outgoing *record.Outgoing, cause error) (*record.Outgoing, error) {
	epoch := transport.FindWriter(w.epochs, outgoing)
	switch {
	case errors.Is(cause, kerr.InvalidTimestamp) && outgoing.Time == record.NoTime:
		return nil, client.Fatalf("topic %q rejects the time of this instance's clock, %v; correct the clock or the broker's: %w",
			outgoing.Topic, time.UnixMilli(w.defaultTimestamp).UTC(), cause)
	case w.isExclusive:
		return nil, client.Fatalf("topic %q rejects a record of %d bytes: %w", outgoing.Topic, outgoing.Size(), cause)
	case epoch == nil:
		return nil, client.Fatalf("internal topic %q rejects a record of %d bytes; check the topic's settings: %w",
			outgoing.Topic, outgoing.Size(), cause)
	}
	if w.rejectedCounts == nil {
		w.rejectedCounts = map[*transport.Epoch]int64{}
		w.firstRejection = &client.WriteError{Topic: outgoing.Topic, Err: cause}
	}
	w.rejectedCounts[epoch]++
	return epoch.NewDeadLetter(outgoing, cause), nil
}
