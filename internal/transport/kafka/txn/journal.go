package txn

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// JournalKeyPrefix is the prefix of the key of each journal entry. The journal's topic may have other keys.
const JournalKeyPrefix = "marker-rewrite/"

// Journal stores the marker rewrites that have begun and not finished. See markerrewrite.go.
type Journal struct {
	// Topic is compacted and has one partition.
	Topic string
	// Read returns the latest value of each key that has JournalKeyPrefix, and nil for a deleted key. If Read is nil,
	// a new consumer reads Topic, including the records after an open transaction.
	Read func(ctx context.Context) (map[string][]byte, error)
}

// markerRewrite is a journal entry. Its JSON encoding is a stored format.
type markerRewrite struct {
	// TransactionalID is empty if ProducerID has been replaced, so that no marker can be written for it.
	TransactionalID string `json:"transactionalId"`
	ProducerID      int64  `json:"producerId"`
	// Epoch is a producer epoch that is used only for this rewrite.
	Epoch          int16  `json:"producerEpoch"`
	Topic          string `json:"topic"`
	PartitionIndex int32  `json:"partition"`
	// FirstOffset may be unknownOffset if IsCommitted is false.
	FirstOffset int64 `json:"firstOffset"`
	IsCommitted bool  `json:"committed"`
}

func (r *markerRewrite) getPosition() record.Position {
	return record.Position{Topic: r.Topic, Index: r.PartitionIndex, Offset: r.FirstOffset}
}

func (r *markerRewrite) formatKey() string {
	return fmt.Sprintf("%s%s/%d/%d", JournalKeyPrefix, r.Topic, r.PartitionIndex, r.ProducerID)
}

// readJournal returns the journal's entries, by key.
func (c *Committer) readJournal(ctx context.Context) (map[string]*markerRewrite, error) {
	read := c.config.Journal.Read
	if read == nil {
		read = c.scanJournal
	}
	values, err := read(ctx)
	if err != nil {
		return nil, err
	}
	entries := map[string]*markerRewrite{}
	for key, value := range values {
		if value == nil {
			continue
		}
		entries[key] = &markerRewrite{}
		if err := json.Unmarshal(value, entries[key]); err != nil {
			return nil, client.Fatalf("parsing the value of key %q in topic %q: %w", key, c.config.Journal.Topic, err)
		}
	}
	return entries, nil
}

func (c *Committer) scanJournal(ctx context.Context) (map[string][]byte, error) {
	values := map[string][]byte{}
	err := c.scanUncommitted(ctx, record.Position{Topic: c.config.Journal.Topic}, func(r *kgo.Record) bool {
		if key := string(r.Key); strings.HasPrefix(key, JournalKeyPrefix) {
			values[key] = r.Value
		}
		return true
	})
	return values, err
}

func (c *Committer) saveRewrite(ctx context.Context, rewrite *markerRewrite) error {
	value, _ := json.Marshal(rewrite) // strings, integers and booleans cannot fail
	return c.writeJournal(ctx, rewrite.formatKey(), value)
}

// writeJournal deletes key if value is nil. Unlike ProduceSync, it returns when ctx ends with a request in flight.
func (c *Committer) writeJournal(ctx context.Context, key string, value []byte) (err error) {
	result := make(chan error, 1)
	entry := &kgo.Record{Topic: c.config.Journal.Topic, Key: []byte(key), Value: value}
	c.Produce(ctx, entry, func(_ *kgo.Record, err error) { result <- err })
	select {
	case err = <-result:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return &client.WriteError{Topic: c.config.Journal.Topic, Err: err}
	}
	return nil
}

// scanUncommitted calls visit with each record and transaction marker from start, or from the log start offset if that
// is greater, until visit returns false or the scan reaches the high watermark.
func (c *Committer) scanUncommitted(ctx context.Context, start record.Position, visit func(*kgo.Record) bool) error {
	extent, err := c.Extent(ctx, start.Partition)
	offset := max(start.Offset, extent.Start)
	if err != nil || offset >= extent.End {
		return err
	}
	partitions := map[string]map[int32]kgo.Offset{start.Topic: {start.Index: kgo.NewOffset().At(offset)}}
	consumer, err := c.NewKgoClient(kgo.ConsumePartitions(partitions), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading %v: %w", start.Partition, err)
		}
		for r := range fetches.RecordsAll() {
			if !visit(r) || r.Offset+1 >= extent.End {
				return nil
			}
		}
	}
}
