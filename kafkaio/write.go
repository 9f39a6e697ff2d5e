package kafkaio

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/printable"
	"github.com/millrace-go/millrace/internal/encoding/registry"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/topology"
)

// Write writes a stream to a topic, with wall-clock timestamps.
//
// A keyed stream's key becomes the Kafka key, as text, and goes to the partition that Java's producer would
// choose. Other records have no key, and each task writes them to one partition, so they keep their order.
// A value that f cannot encode, or that the topic does not accept, goes to the dead-letter topic.
func Write[T any](in topology.Flow[T], topic string, f codec.Format[T]) topology.Sink {
	return addTextKeySink(graph.GetRef(in).Port, topic, serde.Erase(f))
}

func addTextKeySink(in *graph.Port, topic string, format serde.Format) topology.Sink {
	return newSink(addTopicSink(in, topic, format, func(*operator.Context) keyEncoder {
		if in.Key == nil {
			return nil
		}
		return in.Key.NewCodec().AppendText
	}))
}

func newSink(node *graph.Node) (sink topology.Sink) {
	graph.Bind(&sink, node)
	return sink
}

// WriteKeyed is Write with a format for the key.
func WriteKeyed[K comparable, T any](in topology.KeyedStream[K, T], topic string, k codec.Format[K], v codec.Format[T]) topology.Sink {
	return addKeyedSink(graph.GetRef(in).Port, topic, serde.Erase(k), serde.Erase(v))
}

// WriteTable writes a table's updates to a topic, and its deletions as tombstones.
func WriteTable[K comparable, V any](in topology.Table[K, V], topic string, k codec.Format[K], v codec.Format[V]) topology.Sink {
	return addKeyedSink(graph.GetRef(in).Port, topic, serde.Erase(k), serde.Erase(v))
}

func addKeyedSink(in *graph.Port, topic string, k, v serde.Format) topology.Sink {
	node := addTopicSink(in, topic, v, func(c *operator.Context) keyEncoder {
		kafkaKeyCodec := operator.NewCodec(c, k, codec.Env{Topic: topic, IsKey: true, Writes: true})
		keyCodec := in.Key.NewCodec()
		return func(dst, _ []byte) ([]byte, error) {
			return kafkaKeyCodec.Append(dst, c.DecodeKey(keyCodec, c.Scope.Meta))
		}
	})
	node.Serdes.Key = graph.NewFormat(k)
	return newSink(node)
}

// keyEncoder appends the Kafka key for a stream's encoded key.
type keyEncoder = func(dst, key []byte) ([]byte, error)

func addTopicSink(
	in *graph.Port, topic string, f serde.Format, newKeyEncoder func(*operator.Context) keyEncoder,
) *graph.Node {
	if topic == "" {
		in.Node.Job.AddValidationError("the topic's name is empty")
	}
	node := addSink(in, f, func(c *operator.Context, write writeFunc) func(erased.Pointer) error {
		encoder := &valueEncoder{codec: operator.NewCodec(c, f, codec.Env{Topic: topic, Writes: true})}
		encodeKey := newKeyEncoder(c)
		outgoing := record.Outgoing{Topic: topic, Route: record.ToPartition(c.Partition), Time: record.NoTime}
		if encodeKey != nil {
			outgoing.Route = record.ByKey
			outgoing.Key = []byte{} // empty is not null
		}
		return func(v erased.Pointer) (err error) {
			m := c.Scope.Meta
			outgoing.Value, err = encoder.encode(v, m.IsTombstone)
			if err != nil {
				return err
			}
			if encodeKey != nil {
				key, err := encodeKey(outgoing.Key[:0], m.Key)
				if err != nil {
					return fmt.Errorf("the key: %w", err)
				}
				outgoing.Key = key
			}
			outgoing.Headers = record.WithTraceHeaders(outgoing.Headers[:0], m.Origin)
			return write(&outgoing)
		}
	})
	node.SinkTopic = topic
	node.WritesNullKeys = in.Key == nil
	return node
}

type writeFunc func(*record.Outgoing) error

// newDestination returns the function that writes records to their topic, or to the directory that replaces it. In a
// directory each record is one line: the key and a tab, if it has a key, and then the value.
func newDestination(c *operator.Context, f serde.Format) (operator.Operator, writeFunc) {
	if c.OutputDirectory == "" {
		return new(operator.Base), func(outgoing *record.Outgoing) error { return c.Host.Write(c, outgoing) }
	}
	var line []byte
	layout := files.Layout{Extension: ".tsv"}
	if c.Node.Inputs[0].Key == nil {
		layout.Extension = files.GetExtension(f)
	}
	sink := files.NewSink(c, layout)
	return sink, func(outgoing *record.Outgoing) error {
		line = line[:0]
		if outgoing.Key != nil {
			line = append(printable.Append(line, outgoing.Key), '\t')
		}
		line = append(line, outgoing.Value...)
		return sink.WriteLine(line)
	}
}

// Envelope holds the fields of an outgoing Kafka record other than its value.
type Envelope struct {
	Topic string
	// Key chooses the partition, as in Java's producer. With a nil Key, each task writes to one partition.
	Key []byte
	// Time is the record's timestamp; zero means the wall clock. Brokers expire old records and reject far-future ones.
	Time    time.Time
	Headers Headers
	// Tombstone writes a null value.
	Tombstone bool
}

// WriteFunc writes each record with the value and the Envelope that route returns.
// The topics must exist, or the job stops.
// Records may take up to 1,000,000 bytes, unless the job also writes their topic with Write.
func WriteFunc[T, V any](in topology.Flow[T], f codec.Format[V], route func(T) (V, Envelope)) topology.Sink {
	port := graph.GetRef(in).Port
	if route == nil {
		port.Node.Job.AddValidationError("WriteFunc: the function route is nil")
	}
	return addRoutedSink(port, serde.Erase(f), func(in, out erased.Pointer) (envelope Envelope) {
		*out.(*V), envelope = route(*in.(*T))
		return envelope
	})
}

func addRoutedSink(in *graph.Port, f serde.Format, route func(in, out erased.Pointer) Envelope) topology.Sink {
	return newSink(addSink(in, f, func(c *operator.Context, write writeFunc) func(erased.Pointer) error {
		if c.IsValidating {
			operator.NewCodec(c, f, codec.Env{Writes: true}) // rejects an invalid format at validation time
		}
		var outgoing record.Outgoing
		encodersByTopic := map[string]*valueEncoder{}
		v := f.Type.New()
		return func(value erased.Pointer) (err error) {
			envelope := route(value, v)
			encoder := encodersByTopic[envelope.Topic]
			if encoder == nil {
				encoder, err = newTopicEncoder(c, f, envelope.Topic)
				if err != nil {
					return err
				}
				encodersByTopic[envelope.Topic] = encoder
			}
			outgoing.Topic = envelope.Topic
			if err := applyEnvelope(c, &outgoing, envelope); err != nil {
				return err
			}
			// A header that was copied from the input would override the id in the value.
			if encoder.writesSchemaID {
				outgoing.Headers = slices.DeleteFunc(outgoing.Headers, func(h record.Header) bool { return h.Key == registry.ValueIDHeader })
			}
			outgoing.Value, err = encoder.encode(v, envelope.Tombstone)
			if err != nil {
				return err
			}
			return write(&outgoing)
		}
	}))
}

// applyEnvelope sets the route, key, timestamp and headers of outgoing from envelope.
func applyEnvelope(c *operator.Context, outgoing *record.Outgoing, envelope Envelope) error {
	outgoing.Route = record.ByKey
	outgoing.Key = envelope.Key
	outgoing.Time = envelope.Time.UnixMilli()
	outgoing.Headers = outgoing.Headers[:0]
	if outgoing.Time < 0 && outgoing.Time != record.NoTime {
		return fmt.Errorf("the time %v is before 1970, which Kafka cannot store", envelope.Time)
	}
	if envelope.Key == nil {
		outgoing.Route = record.ToPartition(c.Partition)
	}
	for _, h := range envelope.Headers {
		outgoing.Headers = append(outgoing.Headers, record.Header(h))
	}
	outgoing.Headers = record.WithTraceHeaders(outgoing.Headers, c.Scope.Meta.Origin)
	return nil
}

type valueEncoder struct {
	codec          erased.Codec
	buffer         []byte
	writesSchemaID bool
}

// newTopicEncoder returns an encoder for topic, or an error if the job may not write to it.
func newTopicEncoder(c *operator.Context, f serde.Format, topic string) (*valueEncoder, error) {
	if err := c.Host.CheckTopic(topic); err != nil {
		return nil, err
	}
	env := codec.Env{Topic: topic, Writes: true, Registry: c.Registry}
	valueCodec, err := f.New(env)
	if err != nil {
		return nil, err
	}
	return &valueEncoder{codec: valueCodec, writesSchemaID: usesRegistry(f, env)}, nil
}

// encode returns a Kafka value, which is nil only for a tombstone. It is valid until the next call.
func (e *valueEncoder) encode(v erased.Pointer, isTombstone bool) (_ []byte, err error) {
	if isTombstone {
		return nil, nil
	}
	e.buffer, err = e.codec.Append(e.buffer[:0], v)
	if e.buffer == nil {
		e.buffer = []byte{}
	}
	return e.buffer, err
}

func addSink(
	in *graph.Port, f serde.Format, newHandler func(*operator.Context, writeFunc) func(erased.Pointer) error,
) *graph.Node {
	return in.Node.Job.Add(&graph.Node{
		Kind:   "write",
		Inputs: []*graph.Port{in},
		Serdes: &graph.Serdes{Value: graph.NewFormat(f)},
		Definition: operator.Define(func(c *operator.Context) operator.Operator {
			destination, write := newDestination(c, f)
			return operator.WithHandlers(destination, operator.Guard(c, 0, newHandler(c, write)))
		}),
	})
}
