package txn

import (
	"time"

	"github.com/millrace-go/millrace/internal/record"
)

type transactionOutcome int8

const (
	// outcomeInDoubt applies to an earlier process's transaction, and to a commit without a response.
	outcomeInDoubt transactionOutcome = iota
	outcomeCommitted
	outcomeAborted
)

const unknownOffset = -1

// markerState describes a producer's last transaction in one partition.
type markerState struct {
	isClosed bool
	outcome  transactionOutcome
	// firstOffset is the offset of the transaction's first record. A last stable offset of at least closingOffset shows
	// that the transaction is closed. Either may be unknownOffset.
	firstOffset, closingOffset int64
	// addedAt is when the transaction added the partition.
	addedAt time.Time
	// openSince is when a check first found the transaction open although complete, or zero.
	openSince time.Time

	// The remaining fields are maintained only for a partition without the Read ACL.
	view leaderView
	// isViewContinuous reports whether view is unchanged since before the transaction ended.
	isViewContinuous bool
}

// isOverdue reports whether the transaction has been open although complete for more than markerTimeout.
func (s *markerState) isOverdue() bool {
	return !s.openSince.IsZero() && time.Since(s.openSince) > markerTimeout
}

// markerTracker has the markerStates of one producer id.
type markerTracker struct {
	producerID int64
	// isInherited reports whether an earlier process may have used producerID.
	isInherited bool
	states      map[record.Partition]*markerState
	// added lists the partitions of the open transaction, or of the last one if none is open.
	added []record.Partition
	// unresolved lists the open transactions that the next repairMarkers call handles.
	unresolved []openTransaction
	// pendingOffsets has the partitions whose group offsets the producer id may have sent in a transaction that has not
	// committed. For a known transaction one is enough, because one marker decides all offsets of a group.
	pendingOffsets []record.Partition
}

// openTransaction is a transaction of the producer whose marker may be missing from a partition.
type openTransaction struct {
	// Offset is the transaction's first offset, or the partition's last stable offset without the Read ACL.
	record.Position
	// isCertain is false if the transaction at Offset may be another producer's.
	isCertain bool
}

func (m *markerTracker) getState(partition record.Partition) *markerState {
	if m.states[partition] == nil {
		m.states[partition] = &markerState{firstOffset: unknownOffset}
		if m.isInherited {
			m.states[partition].closingOffset = unknownOffset
		}
	}
	return m.states[partition]
}

func (m *markerTracker) excludeClosed(partitions []record.Partition) (unverified []record.Partition) {
	for _, partition := range partitions {
		if !m.getState(partition).isClosed {
			unverified = append(unverified, partition)
		}
	}
	return unverified
}

// markAdded must precede a transaction's first write to partitions. The outcome is outcomeAborted until markCommitting.
func (m *markerTracker) markAdded(partitions []record.Partition) {
	now := time.Now()
	for _, partition := range partitions {
		state := m.getState(partition)
		state.addedAt = now
		state.openSince = time.Time{}
		state.isClosed = false
		state.outcome = outcomeAborted
		state.isViewContinuous = true
		state.firstOffset = unknownOffset
		state.closingOffset = unknownOffset
	}
	m.added = append(m.added, partitions...)
}

// markCommitting must precede the EndTxn request that commits the records in written.
func (m *markerTracker) markCommitting(written map[record.Partition]writtenRange) {
	for _, partition := range m.added {
		state := m.states[partition]
		offsets, hasRecords := written[partition]
		state.isClosed = !hasRecords
		state.outcome = outcomeInDoubt
		state.firstOffset = offsets.start
		state.closingOffset = offsets.start + 1
	}
}

func (m *markerTracker) setOutcome(outcome transactionOutcome) {
	for _, partition := range m.added {
		m.states[partition].outcome = outcome
	}
}

// listUnclosed returns the partitions whose last transaction is at least minAge old and not known to be closed.
func (m *markerTracker) listUnclosed(minAge time.Duration) (partitions []record.Partition) {
	for partition, state := range m.states {
		if !state.isClosed && time.Since(state.addedAt) >= minAge {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}
