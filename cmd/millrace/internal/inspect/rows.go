package inspect

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/repartition"
)

// Row is one line of output: a record, a changelog entry, or an entry of a repartition frame.
type Row struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
	Time      int64 `json:"time"`
	// Kind is set only in internal topics.
	Kind string `json:"kind,omitempty"`
	// Owner is the task that sent a frame, or the state of a changelog's entry as STEP/STATE.
	Owner string `json:"of,omitempty"`
	Entry
	Headers []Header `json:"headers,omitempty"`
}

// An Unpacker decodes r into row, and calls emit once for each entry of r.
type Unpacker func(r *record.Record, row Row, emit func(*Row) error) error

// NewRecordUnpacker returns the Unpacker of an ordinary topic.
func NewRecordUnpacker(topic string, keys, values RecordDecoder) Unpacker {
	return func(r *record.Record, row Row, emit func(*Row) error) error {
		row.Headers = toDisplayHeaders(r.Headers)
		keyErr := row.decodeField(&row.Key, "key", keys(topic, r.Headers), r.Key)
		valueErr := row.decodeField(&row.Value, "value", values(topic, r.Headers), r.Value)
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return err
		}
		return emit(&row)
	}
}

// NewInternalUnpacker returns the Unpacker of the stage's topic at topicIndex in plan.StageEntry.Topics, where 0 is the changelog.
func NewInternalUnpacker(stage *plan.StageEntry, topicIndex int) Unpacker {
	if topicIndex == 0 {
		return newChangelogUnpacker(ListStates(stage))
	}
	return newFrameUnpacker(stage, stage.Inputs[topicIndex-1])
}

// emitCorrupt emits the raw bytes of a record that cannot be unpacked.
func emitCorrupt(r *record.Record, row Row, emit func(*Row) error, err error) error {
	row.Kind = "corrupt"
	row.Entry = Entry{Key: Datum{Bytes: r.Key}, Value: Datum{Bytes: r.Value}, Problem: err.Error()}
	return emit(&row)
}

func newChangelogUnpacker(states []*State) Unpacker {
	// The manifest has no encoding for a dropped state.
	decodeText := plainConversions["text"].decoder()
	dropped := &State{keyDecoder: decodeText, subkeyDecoder: decodeIndex, valueDecoder: decodeText}
	return func(r *record.Record, row Row, emit func(*Row) error) error {
		if string(r.Key) == changelog.CheckpointKey {
			row.Kind = "checkpoint"
			row.decodeStoredField(&row.Value, "value", decodeCheckpoint, r.Value)
			return emit(&row)
		}
		k, err := changelog.ParseKey(r.Key)
		if err != nil {
			return emitCorrupt(r, row, emit, err)
		}
		row.Kind = "set"
		if r.Value == nil {
			row.Kind = "delete"
		}
		for _, s := range states {
			if k, ok := s.matchKey(k); ok {
				row.Owner = s.Operator + "/" + s.Name
				row.Entry = s.decodeEntry(k, r.Value)
				return emit(&row)
			}
		}
		row.Owner = fmt.Sprintf("#%08x", k.State)
		row.Entry = dropped.decodeEntry(k, r.Value)
		return emit(&row)
	}
}

func decodeCheckpoint(b []byte) (Datum, error) {
	c, err := changelog.ParseCheckpoint(b)
	if err != nil {
		return Datum{}, err
	}
	b, err = json.Marshal(c)
	return Datum{Bytes: b, IsJSON: true}, err
}

var entryKindNames = map[repartition.Kind]string{
	repartition.Record:    "record",
	repartition.Watermark: "watermark",
	repartition.Loaded:    "loaded",
	repartition.End:       "end",
	repartition.Partial:   "partial",
}

func newFrameUnpacker(stage *plan.StageEntry, in plan.InputEntry) Unpacker {
	keys := newKeyDecoder(in.Key)
	values := newValueDecoder(in.Encoding)
	partials := newPartialDecoder(stage)
	var frame repartition.Reader
	return func(r *record.Record, row Row, emit func(*Row) error) error {
		if r.Value == nil && repartition.IsUniqueKey(r.Key) {
			return nil // the tombstone of a consumed frame
		}
		if frame.Reset(r.Value) == nil {
			row.Owner = record.TaskID{Stage: frame.Sender.Stage, Partition: frame.Sender.Partition}.String()
		}
		for e := new(repartition.Entry); frame.Next(e); {
			row.Kind = entryKindNames[e.Kind]
			row.Entry = Entry{At: toOptionalTime(e.Time)}
			row.Headers = toDisplayHeaders(record.ParseTrace(nil, e.Trace))
			if e.Kind == repartition.Record || e.Kind == repartition.Partial {
				decode := values
				if e.Kind == repartition.Partial {
					decode = partials
				}
				row.decodeStoredField(&row.Key, "key", keys, append([]byte{}, e.Key...)) // a frame omits an empty key, which is not null
				row.decodeStoredField(&row.Value, "value", decode, e.Value)
			}
			if err := emit(&row); err != nil {
				return err
			}
		}
		if err := frame.Err(); err != nil {
			return emitCorrupt(r, row, emit, err)
		}
		return nil
	}
}

// isAccumulatorState reports whether a state holds the accumulators of a window or of a rolling aggregate.
func isAccumulatorState(state plan.StateEntry) bool {
	return state.Name == store.WindowsName || state.Name == "value"
}

// newPartialDecoder returns the Decoder of partial aggregates. Each is the receiving operator's 4-byte id, followed by
// an accumulator in the encoding of that operator's state.
func newPartialDecoder(stage *plan.StageEntry) Decoder {
	byID := map[changelog.StateID]Decoder{}
	for _, op := range stage.Operators {
		if i := slices.IndexFunc(op.States, isAccumulatorState); i >= 0 {
			byID[changelog.ID(op.Stored, "")] = newValueDecoder(op.States[i].Encoding)
		}
	}
	return func(b []byte) (Datum, error) {
		if len(b) >= 4 {
			if decode := byID[changelog.StateID(binary.BigEndian.Uint32(b))]; decode != nil {
				return decode(b[4:])
			}
		}
		return Datum{}, errors.New("the partial aggregate is for an operator that is not in the manifest")
	}
}
