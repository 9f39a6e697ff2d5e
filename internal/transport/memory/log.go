// Package memory is an in-memory log with the Kafka behaviour that the engine relies on: open and aborted
// transactions, markers, compaction and record deletion. The caller controls when each of them happens.
package memory

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/repartition"
)

// TombstoneRetention is how long Compact keeps a tombstone, in milliseconds.
const TombstoneRetention = 24 * 60 * 60 * 1000

// Log implements transport.Log.
type Log struct {
	// Now returns the timestamp for records that have none, in Unix milliseconds.
	Now func() int64
	// OnCommit, if set, is called for each record when its transaction commits.
	OnCommit func(record.Partition, record.Record)

	mu           sync.Mutex
	topics       map[string][]*partition
	offsets      map[record.Partition]record.GroupOffset
	fetchSignals map[transport.Signal]bool
}

type partition struct {
	id         record.TopicID
	entries    []entry
	start, end int64
	// openOffsets has the first offset of each open transaction.
	openOffsets []int64
}

type entry struct {
	record.Record
	// txn is nil for a non-transactional record.
	txn *Txn
}

// lastStableOffset returns the offset below which every transaction has committed or aborted.
func (p *partition) lastStableOffset() int64 {
	return slices.Min(append(p.openOffsets[:len(p.openOffsets):len(p.openOffsets)], p.end))
}

// New returns an empty log.
func New(now func() int64) *Log {
	return &Log{
		Now:          now,
		topics:       map[string][]*partition{},
		offsets:      map[record.Partition]record.GroupOffset{},
		fetchSignals: map[transport.Signal]bool{},
	}
}

// Create creates topic, unless it exists.
func (l *Log) Create(topic string, partitions int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.getOrCreateTopic(topic, partitions)
}

func (l *Log) getOrCreateTopic(topic string, partitions int32) []*partition {
	if l.topics[topic] == nil {
		var id record.TopicID
		binary.BigEndian.PutUint64(id[:], uint64(len(l.topics)+1))
		for range partitions {
			l.topics[topic] = append(l.topics[topic], &partition{id: id})
		}
	}
	return l.topics[topic]
}

// PartitionCount returns the number of a topic's partitions, or zero if it does not exist.
func (l *Log) PartitionCount(topic string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.topics[topic])
}

func (l *Log) getPartition(p record.Partition) *partition { return l.topics[p.Topic][p.Index] }

// Append writes outgoing outside any transaction. It creates a missing topic with one partition.
func (l *Log) Append(outgoing *record.Outgoing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.appendRecord(outgoing, nil)
	l.notifyFetchers()
}

func (l *Log) appendRecord(outgoing *record.Outgoing, txn *Txn) (record.Partition, record.Record) {
	partitions := l.getOrCreateTopic(outgoing.Topic, 1)
	i := outgoing.Route.Partition(outgoing.Key, int32(len(partitions)), repartition.Partition)
	p := partitions[i]
	r := record.Record{Offset: p.end, Time: outgoing.Time, Key: bytes.Clone(outgoing.Key), Value: bytes.Clone(outgoing.Value)}
	if r.Time == record.NoTime {
		r.Time = l.Now()
	}
	for _, h := range outgoing.Headers {
		r.Headers = append(r.Headers, record.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
	}
	p.entries = append(p.entries, entry{r, txn})
	p.end++
	return record.Partition{Topic: outgoing.Topic, Index: i}, r
}

// Read returns up to limit committed records, starting at from. A final gap record covers any markers and aborted
// records between them and the last stable offset.
func (l *Log) Read(from record.Position, limit int) ([]record.Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.getPartition(from.Partition)
	if from.Offset < p.start || from.Offset > p.end {
		return nil, retry.Transient(fmt.Errorf("%v is out of range", from))
	}
	var records []record.Record
	stableOffset := p.lastStableOffset()
	for _, e := range p.entries[p.findIndex(from.Offset):] {
		if len(records) == limit {
			return records, nil
		}
		if e.Offset >= stableOffset {
			break
		}
		if e.txn == nil || e.txn.isCommitted {
			records = append(records, e.Record)
			from.Offset = e.Offset + 1
		}
	}
	if from.Offset < stableOffset && len(records) < limit {
		records = append(records, record.Record{Offset: stableOffset - 1, IsGap: true})
	}
	return records, nil
}

func (p *partition) findIndex(offset int64) int {
	return sort.Search(len(p.entries), func(i int) bool { return p.entries[i].Offset >= offset })
}

// Readable reports whether Read would return anything.
func (l *Log) Readable(from record.Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return from.Offset < l.getPartition(from.Partition).lastStableOffset()
}

// Compact keeps only each key's last committed record below the last stable offset, and drops tombstones older than
// TombstoneRetention.
func (l *Log) Compact(topic string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.topics[topic] {
		stableOffset := p.lastStableOffset()
		last := map[string]int64{}
		for _, e := range p.entries {
			if e.Offset < stableOffset && (e.txn == nil || e.txn.isCommitted) {
				last[string(e.Key)] = e.Offset + 1
			}
		}
		p.entries = slices.DeleteFunc(p.entries, func(e entry) bool {
			if e.Offset >= stableOffset {
				return false
			}
			isSuperseded := last[string(e.Key)] != e.Offset+1
			return isSuperseded || e.Value == nil && l.Now()-e.Time > TombstoneRetention
		})
	}
}

// Extent implements transport.Catalog.
func (l *Log) Extent(_ context.Context, target record.Partition) (record.Extent, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.getPartition(target)
	return record.Extent{TopicID: p.id, Start: p.start, End: p.end, TombstoneRetention: TombstoneRetention}, nil
}

// GetLastStableOffset implements transport.StableOffsetFetcher.
func (l *Log) GetLastStableOffset(_ context.Context, p record.Partition) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.getPartition(p).lastStableOffset(), nil
}

// OffsetAt implements transport.Catalog.
func (l *Log) OffsetAt(_ context.Context, p record.Partition, unixMilli int64) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.getPartition(p).entries {
		if e.Time >= unixMilli {
			return e.Offset, nil
		}
	}
	return -1, nil
}

// Offsets implements transport.Catalog.
func (l *Log) Offsets(_ context.Context, partitions []record.Partition) (map[record.Partition]record.GroupOffset, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return record.SelectOffsets(l.offsets, partitions), nil
}

// HighWatermarks implements transport.Log.
func (l *Log) HighWatermarks(_ context.Context, partitions []record.Partition) (map[record.Partition]int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ends := map[record.Partition]int64{}
	for _, p := range partitions {
		ends[p] = l.getPartition(p).end
	}
	return ends, nil
}
