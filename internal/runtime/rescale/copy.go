package rescale

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/repartition"
)

// Copy reads the old changelog and calls put with the records of the new. Their bytes are valid only during the call.
func (m *Move) Copy(ctx context.Context, log Log, put func(*record.Outgoing) error) error {
	c := copier{Move: m, put: put, topic: m.Topics()[0].Name, layouts: map[changelog.StateID]store.Layout{}, highestEntries: map[string][]byte{}}
	for _, op := range m.From.Operators {
		for _, st := range op.States {
			c.layouts[changelog.ID(op.Stored, st.Stored)] = st.Layout
		}
	}
	var merged changelog.Checkpoint
	for i := range m.From.Tasks {
		partition := record.Partition{Topic: m.From.Topics(m.prefix)[0].Name, Index: i}
		saved, err := c.copyPartition(ctx, log, partition)
		if err != nil {
			return fmt.Errorf("copying %v: %w", partition, err)
		}
		for id, op := range saved.Operators {
			if files.IsSinkCheckpoint(op.Saved) {
				return fmt.Errorf("stage %q writes files, which are named after its tasks; put a Shuffle before the sink", m.From.Name)
			}
			// Any other bytes say that this task's rows have their expiry timers. Without them, each new task sets those again.
			op.Saved = nil
			saved.Operators[id] = op
		}
		saved.Counts.Add(merged.Counts)
		merged = saved
	}
	for key, value := range c.highestEntries {
		if err := c.writeToAll([]byte(key), value); err != nil {
			return err
		}
	}
	return c.writeCheckpoints(ctx, log, merged)
}

// windowCursor is the field of a window operator's stored cursor by which cursors are ordered.
type windowCursor struct {
	Window int64 `stored:"Window"`
}

// copier holds the state of one call of Move.Copy.
type copier struct {
	*Move
	put            func(*record.Outgoing) error
	topic          string
	layouts        map[changelog.StateID]store.Layout
	highestEntries map[string][]byte // by changelog key, for the states that are per task and not per key
}

// copyPartition copies one task's changes in order, including tombstones, and returns its last checkpoint.
func (c *copier) copyPartition(ctx context.Context, log Log, p record.Partition) (changelog.Checkpoint, error) {
	extent, err := log.Extent(ctx, p)
	if err != nil {
		return changelog.Checkpoint{}, err
	}
	var checkpoint []byte
	copyRecords := func(records []record.Record) (hasMore bool, err error) {
		for i := range records {
			r := &records[i]
			switch {
			case r.IsGap:
			case string(r.Key) == changelog.CheckpointKey:
				checkpoint = append(checkpoint[:0], r.Value...)
			default:
				if err := c.copyChange(p.Index, r.Key, r.Value); err != nil {
					return false, fmt.Errorf("offset %d: %w", r.Offset, err)
				}
			}
		}
		return records[len(records)-1].Offset+1 < extent.End, nil
	}
	if extent.Start < extent.End {
		start := record.Position{Partition: p, Offset: extent.Start}
		if err := transport.ReadPartition(ctx, log, start, 4<<20, copyRecords); err != nil {
			return changelog.Checkpoint{}, err
		}
	}
	return changelog.ParseCheckpoint(checkpoint)
}

// copyChange routes one changelog record. Keyed state goes to its key's new partition, and broadcast state from
// partition 0 to all. Of a per-task sequence or cursor, only the highest value is kept.
func (c *copier) copyChange(sourcePartition int32, key, value []byte) error {
	k, err := changelog.ParseKey(key)
	if err != nil {
		return err
	}
	switch c.layouts[k.State] {
	case store.LayoutBroadcast:
		if sourcePartition != 0 {
			return nil
		}
		return c.writeToAll(key, value)
	case store.LayoutSequence:
		return keepHighest(c.highestEntries, key, value, func(a, b uint64) bool { return a > b })
	case store.LayoutCursor:
		return keepHighest(c.highestEntries, key, value, func(a, b windowCursor) bool { return a.Window > b.Window })
	default:
		return c.writeTo(repartition.Partition(k.Key, c.To.Tasks), key, value)
	}
}

// keepHighest stores entry in highest[key], unless that has an entry whose value is at least as high. It ignores a tombstone.
func keepHighest[T any](highest map[string][]byte, key, entry []byte, isHigher func(a, b T) bool) error {
	valueCodec, err := codec.Default[T](codec.Env{})
	if err != nil {
		return err
	}
	var values []T
	for _, b := range [][]byte{entry, highest[string(key)]} {
		if b == nil {
			break
		}
		e, parseErr := changelog.ParseEntry(b)
		v, err := valueCodec.Decode(e.Value)
		values = append(values, v)
		if parseErr != nil || err != nil {
			return errors.Join(parseErr, err)
		}
	}
	if len(values) == 1 || len(values) == 2 && isHigher(values[0], values[1]) {
		highest[string(key)] = bytes.Clone(entry)
	}
	return nil
}

func (c *copier) writeTo(partition int32, key, value []byte) error {
	return c.put(&record.Outgoing{Topic: c.topic, Route: record.Route(partition), Key: key, Value: value, Time: record.NoTime})
}

func (c *copier) writeToAll(key, value []byte) error {
	for partition := range c.To.Tasks {
		if err := c.writeTo(partition, key, value); err != nil {
			return err
		}
	}
	return nil
}

// writeCheckpoints starts each new task at the watermark that all old tasks had reached, and at offset 0 of its new inputs.
func (c *copier) writeCheckpoints(ctx context.Context, log Log, saved changelog.Checkpoint) error {
	old := saved.Inputs
	saved.Inputs = map[string]changelog.Input{}
	for i, t := range c.Topics()[1:] {
		extent, err := log.Extent(ctx, record.Partition{Topic: t.Name})
		if err != nil {
			return err
		}
		previous := old[c.From.Topics(c.prefix)[1+i].Name]
		saved.Inputs[t.Name] = changelog.Input{TopicID: extent.TopicID, Progress: previous.Progress, Senders: previous.Senders}
	}
	for i := range c.To.Tasks {
		value, err := saved.Append(nil)
		if err != nil {
			return err
		}
		if err := c.writeTo(i, []byte(changelog.CheckpointKey), value); err != nil {
			return err
		}
		saved.Counts = record.Counts{} // the first task carries the totals
	}
	return nil
}
