// Package repartition reads and writes what a job keeps in its repartition topics. Jobs do not need it; tools that
// inspect those topics do.
//
// The value of each Kafka record there is a frame: many entries from one upstream task.
//
//	frame  = version(1 byte) stage(bytes) partition(uvarint) partitions(uvarint) entry*
//	entry  = head(1 byte) [flags(1 byte)] [time(varint)] [key(bytes)] [value(bytes)] [trace(bytes)]
//	trace  = (name(bytes) value(bytes))*
//	bytes  = length(uvarint) data
//
// The head holds the entry's kind in its low three bits, and a bit for each part that follows. A time is
// the difference from the frame's previous time, starting from zero and wrapping around. A frame in which an entry has
// flags is of version 2, and any other of version 1.
//
// The key of the Kafka record is a uvarint: how many Record and Partial entries the sender had sent to that partition
// before the frame. It gives the lag, and reveals frames that Kafka has lost. It may be absent.
//
// In a compacted topic the key has a suffix that makes it unique, and the receiver deletes each frame that it has
// consumed with a tombstone: a Kafka record with the frame's key and a null value. Readers must skip tombstones.
//
//	key = sent(uvarint) [commits(uvarint) index(uvarint) partition(uvarint) stage]
package repartition

import (
	"github.com/millrace-go/millrace/internal/record"
)

const (
	version          = 1
	versionWithFlags = 2
)

const (
	kindMask = 1<<3 - 1
	hasTime  = 1 << 3
	hasKey   = 1 << 4
	hasValue = 1 << 5
	hasTrace = 1 << 6
	hasFlags = 1 << 7
)

// NoTime is the Time of an entry that has none: the zero time.Time in Unix milliseconds.
const NoTime = record.NoTime

// Flags qualify a Record: 1 for an early result, 2 for the result of a late firing, and 4 for a table's change in batch mode.
type Flags = record.Flags

// Kind says what an entry is.
type Kind uint8

// The kinds of entry.
const (
	Record    Kind = iota // a value of the stream
	Watermark             // the sender's watermark has advanced to Time
	Loaded                // the sender has processed all that its sources held at the first start
	End                   // the sender will send nothing more
	Partial               // several records of one key, combined: an operator's id (4 bytes), then its accumulator
)

// Sender is the task that wrote a frame.
type Sender struct {
	Stage      string
	Partition  int32
	Partitions int32 // the task count of the sender's stage, as the sender knew it
}

// Entry is one item of a frame.
type Entry struct {
	Kind      Kind
	Time      int64 // Unix milliseconds, or NoTime
	Key       []byte
	Value     []byte
	Tombstone bool   // a Record with no value
	Trace     []byte // the trace headers of the input record that caused a Record
	Flags     Flags
}
