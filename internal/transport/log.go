// Package transport defines the log that tasks read from and commit to. Its subpackages implement it on Kafka, in memory
// and on disk. None of them depends on the engine, the task or the plan.
package transport

import (
	"context"
	"fmt"

	"github.com/millrace-go/millrace/internal/record"
)

// Log is the source of records and the destination of epochs. Its methods retry while a broker is unreachable. An error
// marked by retry.Transient makes the engine reopen the affected tasks; any other error stops the job.
type Log interface {
	Catalog
	Fetcher
	// HighWatermarks returns the high watermarks of the partitions whose leaders respond without a retry.
	HighWatermarks(ctx context.Context, partitions []record.Partition) (map[record.Partition]int64, error)
	// Commit writes epochs in one transaction, and returns the offset after each epoch's checkpoint. It commits nothing
	// if an epoch's Token is canceled first. After an error the outcome is final, but only the changelogs show whether
	// it was a commit or an abort.
	Commit(ctx context.Context, epochs []*Epoch) (ends []int64, err error)
}

// RateLimitedLog is a Log whose throughput may be too low for epochs of the default size.
type RateLimitedLog interface {
	// GetTransactionLimit returns the target size of the next commit, in bytes.
	GetTransactionLimit() int
}

// Fetcher is the part of a Log that reads.
type Fetcher interface {
	// Fetch puts the committed records of partition into buffer, starting at the offset from, whenever buffer has
	// space.
	Fetch(partition record.Partition, from int64, buffer *FetchBuffer) (stop func())
}

// StableOffsetFetcher is a Fetcher whose caller can stop before an open transaction. A Log with compacted repartition
// topics must implement it.
type StableOffsetFetcher interface {
	Fetcher
	// GetLastStableOffset returns the offset below which every transaction in partition has committed or aborted.
	GetLastStableOffset(ctx context.Context, partition record.Partition) (int64, error)
}

// Catalog provides the offsets that a task needs before it opens.
type Catalog interface {
	Extent(ctx context.Context, partition record.Partition) (record.Extent, error)
	// OffsetAt returns the offset of the first record with a timestamp of at least unixMilli, or -1 if there is none.
	OffsetAt(ctx context.Context, partition record.Partition, unixMilli int64) (int64, error)
	// Offsets returns the job's group offsets in partitions, omitting those that have none.
	Offsets(ctx context.Context, partitions []record.Partition) (map[record.Partition]record.GroupOffset, error)
}

// TruncatedError reports that Kafka has removed the end of a partition, as an unclean leader election does.
type TruncatedError struct {
	// Position is the offset that the reader or writer had reached.
	record.Position
	End int64
}

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("%v was truncated to offset %d, as by an unclean leader election, after the job had reached offset %d", e.Partition, e.End, e.Offset)
}

// EpochCatalog is a Catalog whose partitions have leader epochs.
type EpochCatalog interface {
	// GetEpochEnd returns the offset after a leader epoch's last record, or -1 if that is unknown.
	GetEpochEnd(ctx context.Context, partition record.Partition, leaderEpoch int32) (int64, error)
}
