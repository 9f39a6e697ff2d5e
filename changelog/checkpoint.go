package changelog

import (
	"errors"
	"fmt"
	"sync"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
)

const checkpointVersion = 1

// Checkpoint is all that a task needs, in addition to its state, to resume.
// It is encoded as a version byte and then the struct in the default codec, under the field names in its tags.
type Checkpoint struct {
	Inputs    map[string]Input    `stored:"Inputs"`    // by topic
	Operators map[string]Operator `stored:"Operators"` // by name, for those that act on time or on the end of input
	Counts    Counts              `stored:"Counts"`
	// Sequence counts the task's commits. The group's offsets hold it too, so that a lost checkpoint is detected.
	Sequence int64 `stored:"Sequence"`
	// Sent is how many records the task has sent, by repartition topic and partition. SentBy is the stage that
	// counted them: a rescale copies a checkpoint to the tasks of another stage, which count from zero.
	Sent   map[string][]int64 `stored:"Sent"`
	SentBy string             `stored:"SentBy"`
}

// Counts are a task's totals since the job's first start.
type Counts = record.Counts

// Progress is a stream's watermark and its loaded and ended marks.
type Progress = record.Progress

// Input is a task's position in one of its input partitions.
type Input struct {
	TopicID     [16]byte              `stored:"TopicID"`
	Offset      int64                 `stored:"Offset"`      // of the first record that is not fully processed
	LeaderEpoch int32                 `stored:"LeaderEpoch"` // record.Record.LeaderEpoch of the last record processed
	Entry       int                   `stored:"Entry"`       // how many entries of the frame at Offset are processed
	First       int64                 `stored:"First"`       // the offset at which a source began
	Since       int64                 `stored:"Since"`       // the Kafka timestamp before which a source skips records, or zero
	LoadedAt    int64                 `stored:"LoadedAt"`    // a source's end offset at the first start
	Undecodable int                   `stored:"Undecodable"` // how many consecutive records could not be decoded
	Progress    Progress              `stored:"Progress"`
	Senders     map[string][]Progress `stored:"Senders"` // by upstream stage and partition
	// Received is how many records of each sender are processed, by upstream stage and partition.
	Received map[string][]int64 `stored:"Received"`
	// HasExactCounts reports whether a zero or absent count in Received means no records. Otherwise it may mean unknown.
	HasExactCounts bool `stored:"HasExactCounts"`
}

// Operator is the progress of one operator.
type Operator struct {
	Watermark int64  `stored:"Watermark"`
	Observed  int64  `stored:"Observed"` // the highest timestamp that has advanced a generator's watermark
	Withheld  *int64 `stored:"Withheld"` // a timestamp that may still advance it
	Activity  int64  `stored:"Activity"` // a decaying count of the recent records of a generator's partition
	Ended     []bool `stored:"Ended"`    // by input, whether its end hook has finished
	Saved     []byte `stored:"Saved"`    // a file sink's unfinished files, as JSON, or how far a table's updates lag their Kafka timestamps
}

// checkpointCodecs avoids building a codec for each commit. A codec is not safe for concurrent use.
var checkpointCodecs = sync.Pool{New: func() any {
	checkpointCodec, _ := codec.Default[Checkpoint](codec.Env{}) // cannot fail for this type
	return checkpointCodec
}}

// Append appends the encoding of c to dst.
func (c Checkpoint) Append(dst []byte) ([]byte, error) {
	checkpointCodec := checkpointCodecs.Get().(codec.Codec[Checkpoint])
	defer checkpointCodecs.Put(checkpointCodec)
	return checkpointCodec.Append(append(dst, checkpointVersion), c)
}

// ParseCheckpoint decodes a checkpoint.
func ParseCheckpoint(b []byte) (Checkpoint, error) {
	if len(b) == 0 {
		return Checkpoint{}, errors.New("the checkpoint is empty")
	}
	if b[0] != checkpointVersion {
		return Checkpoint{}, fmt.Errorf("the checkpoint has format version %d, and this release reads only version %d", b[0], checkpointVersion)
	}
	checkpointCodec := checkpointCodecs.Get().(codec.Codec[Checkpoint])
	defer checkpointCodecs.Put(checkpointCodec)
	return checkpointCodec.Decode(b[1:])
}
