package kafkaio

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/deadletter"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/topology"
)

// DeadLetter is a record that a job has written to its dead-letter topic.
type DeadLetter[T any] struct {
	// Operator is the name of the operator that failed, and Reason is its error message.
	Operator, Reason string
	// Origin is the record that was being processed. After a repartition it is a frame in an internal topic, with the
	// stream's key as text.
	Origin Origin
	// File and Line replace Origin for a record that came from a file.
	File string
	Line int64
	// Bytes is the record's value, and Format its encoding. "source" is the value as it was read. The other formats
	// hold the operator's input: "text", "json", "protobuf" (in an Any), "avro" (after its schema), "codec" (the
	// stream's codec) or "printed".
	Bytes  []byte
	Format string
	// Value is Bytes decoded as a T. If decoding fails, Value is nil and Problem is the error message.
	Value   *T
	Problem string
}

var errNotDeadLetter = errors.New("the record is not a dead letter, as it lacks the header millrace.operator")

// ReadDeadLetters returns the records in a dead-letter topic, which is named JOB-dead-letters. f is the format of the
// source that they came from, or codec.Bytes; it need not decode them all.
func ReadDeadLetters[T any](job *topology.Job, topic string, f codec.Format[T], options ...Option) topology.Stream[DeadLetter[T]] {
	serdes := &graph.Serdes{Value: graph.NewFormat(serde.Bytes)}
	node := addSource(job, topic, options, serdes, erased.TypeFor[DeadLetter[T]](), func(c *operator.Context) graph.Handler {
		decoder := newDeadLetterDecoder(c, serde.Erase(f))
		out := new(DeadLetter[T])
		return operator.NewSourceHandler(c, func(r *record.Record) (erased.Pointer, error) {
			untyped, value, err := decoder.decode(r)
			typedValue, _ := value.(*T)
			*out = DeadLetter[T]{
				untyped.Operator, untyped.Reason, untyped.Origin, untyped.File, untyped.Line, untyped.Bytes, untyped.Format, typedValue, untyped.Problem,
			}
			return out, err
		})
	})
	var stream topology.Stream[DeadLetter[T]]
	graph.Bind(&stream, node)
	return stream
}

// untypedDeadLetter is a DeadLetter whose Value is unused.
type untypedDeadLetter = DeadLetter[struct{}]

// deadLetterDecoder decodes the records of a dead-letter topic.
type deadLetterDecoder struct {
	context    *operator.Context
	format     serde.Format
	valueCodec erased.Codec
	lineCodec  erased.Codec // for records that came from a file
	// codecsByTopic resolves a schema id under the subject of the topic that the record came from.
	codecsByTopic map[string]erased.Codec
	framer        *headerFramer
}

func newDeadLetterDecoder(c *operator.Context, f serde.Format) *deadLetterDecoder {
	valueCodec := operator.NewCodec(c, f, codec.Env{Topic: c.Topic})
	return &deadLetterDecoder{
		context:       c,
		format:        f,
		valueCodec:    valueCodec,
		lineCodec:     operator.NewCodec(c, f, codec.Env{Text: true}),
		codecsByTopic: map[string]erased.Codec{"": valueCodec},
		framer:        newHeaderFramer(f, codec.Env{Topic: c.Topic}),
	}
}

// decode returns a dead letter and its value, which is nil if the dead letter has a Problem.
func (d *deadLetterDecoder) decode(r *record.Record) (untypedDeadLetter, erased.Pointer, error) {
	deadLetter, err := parseDeadLetter(r)
	if err != nil {
		return deadLetter, nil, err
	}
	valueCodec := d.valueCodec
	payload := deadLetter.Bytes
	switch {
	case deadLetter.File != "":
		valueCodec = d.lineCodec
	case deadLetter.Format == deadletter.FormatSource:
		valueCodec, err = d.getTopicCodec(deadLetter.Origin.Topic)
		if err != nil {
			return deadLetter, nil, retry.Fatal(err)
		}
		payload = d.framer.prependSchemaID(r.Headers, deadLetter.Bytes)
	}
	value := d.format.Type.New()
	err = decodeDeadLetterValue(&deadLetter, valueCodec, payload, value)
	switch {
	case err == nil:
		return deadLetter, value, nil
	case retry.IsSystemic(err):
		return deadLetter, nil, err
	}
	deadLetter.Problem = err.Error()
	return deadLetter, nil, nil
}

func (d *deadLetterDecoder) getTopicCodec(topic string) (_ erased.Codec, err error) {
	if d.codecsByTopic[topic] == nil {
		env := codec.Env{Topic: topic, Registry: d.context.Registry, Text: d.context.IsText}
		d.codecsByTopic[topic], err = d.format.New(env)
	}
	return d.codecsByTopic[topic], err
}

func parseDeadLetter(r *record.Record) (deadLetter untypedDeadLetter, _ error) {
	originalHeaders, metadata, isDeadLetter := deadletter.ParseHeaders(r.Headers)
	if !isDeadLetter {
		return deadLetter, errNotDeadLetter
	}
	deadLetter = untypedDeadLetter{
		Operator: metadata.Operator,
		Reason:   metadata.Error,
		File:     metadata.File,
		Line:     metadata.Line,
		Bytes:    bytes.Clone(r.Value),
		Format:   metadata.Format,
		Origin: Origin{
			Topic:     metadata.Topic,
			Partition: metadata.Partition,
			Offset:    metadata.Offset,
			Key:       bytes.Clone(r.Key),
			Headers:   copyHeaders(originalHeaders),
			Tombstone: r.Value == nil,
		},
	}
	if metadata.Time != nil {
		deadLetter.Origin.Time = time.UnixMilli(*metadata.Time).UTC()
	}
	return deadLetter, nil
}

// decodeDeadLetterValue writes the value of l to out.
func decodeDeadLetterValue(l *untypedDeadLetter, valueCodec erased.Codec, payload []byte, out erased.Pointer) error {
	switch typed := out.(type) {
	case *[]byte:
		if l.Format != deadletter.FormatSource {
			*typed = bytes.Clone(l.Bytes)
			return nil
		}
	case *string:
		if l.Format == "text" {
			*typed = string(l.Bytes)
			return nil
		}
	case *codec.AvroRecord:
		if l.Format == "avro" {
			return typed.UnmarshalBinary(l.Bytes)
		}
		// An operator's input in JSON has no Avro schema.
		if l.Format == "json" {
			return errors.New("the operator's input was stored as json, which is not an AvroRecord")
		}
	}
	value := reflect.ValueOf(out).Elem()
	zeroMessage, isMessage := reflect.TypeAssert[proto.Message](value)
	switch {
	case l.Bytes == nil:
		return errors.New("the value is null")
	case l.Format == "protobuf" && isMessage:
		message := zeroMessage.ProtoReflect().Type().New().Interface()
		value.Set(reflect.ValueOf(message))
		return unmarshalAny(l.Bytes, message)
	case l.Format == deadletter.FormatSource, l.Format == "codec", l.Format == deadletter.FormatOutput:
		decoded, err := valueCodec.Decode(payload)
		if err == nil {
			value.Set(reflect.ValueOf(decoded).Elem())
		}
		return err
	case l.Format == "json":
		// An operator's input may have another type, which must not decode as a zero value.
		d := json.NewDecoder(bytes.NewReader(l.Bytes))
		d.DisallowUnknownFields()
		return d.Decode(out)
	}
	return fmt.Errorf("the operator's input was stored as %s, which is not a %v", l.Format, value.Type())
}

// unmarshalAny decodes an Any that must hold a message of message's type.
func unmarshalAny(data []byte, message proto.Message) error {
	wrapped := new(anypb.Any)
	if err := proto.Unmarshal(data, wrapped); err != nil {
		return err
	}
	if !wrapped.MessageIs(message) {
		return fmt.Errorf("the operator's input was a %s, which is not a %T", wrapped.MessageName(), message)
	}
	return wrapped.UnmarshalTo(message)
}

// Resend writes dead letters to a topic as they were first read, with their keys, headers and timestamps, so that the
// job that reads the topic processes them again.
//
// All of a job's sources share one dead-letter topic, so Resend accepts only the dead letters that came from topic
// or, if from is given, from those topics. Any other dead letter is a failure. So is one that holds an operator's
// input instead of a source's record; write its Value instead.
//
// Run it as a separate job with a [Bounded] source. Otherwise a record that fails again is resent indefinitely.
func Resend[T any](in topology.Flow[DeadLetter[T]], topic string, from ...string) topology.Sink {
	from = slices.Clone(from)
	if len(from) == 0 {
		from = []string{topic}
	}
	port := graph.GetRef(in).Port
	if topic == "" {
		port.Node.Job.AddValidationError("the topic's name is empty")
	}
	node := addSink(port, serde.Bytes, func(c *operator.Context, write writeFunc) func(erased.Pointer) error {
		return func(value erased.Pointer) error {
			deadLetter := value.(*DeadLetter[T])
			if deadLetter.Format != deadletter.FormatSource {
				return fmt.Errorf("the dead letter holds the input of operator %q as %s, not a source's record",
					deadLetter.Operator, deadLetter.Format)
			}
			if !slices.Contains(from, deadLetter.Origin.Topic) {
				return fmt.Errorf("the dead letter came from topic %q, and only those from %q are resent; filter it out, or give Resend that topic too",
					deadLetter.Origin.Topic, from)
			}
			outgoing := record.Outgoing{Topic: topic, Value: deadLetter.Bytes}
			envelope := Envelope{Key: deadLetter.Origin.Key, Time: deadLetter.Origin.Time, Headers: deadLetter.Origin.Headers}
			if err := applyEnvelope(c, &outgoing, envelope); err != nil {
				return err
			}
			return write(&outgoing)
		}
	})
	node.SinkTopic = topic
	return newSink(node)
}
