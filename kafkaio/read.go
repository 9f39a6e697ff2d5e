// Package kafkaio reads a job's streams from Kafka topics and writes them to others, exactly once.
//
//	orders := kafkaio.Read(job, "orders", codec.JSON[Order])
//	kafkaio.Write(orders.Filter(Order.Large), "large-orders", codec.JSON)
//
// The topics must exist. Sources see only committed records, and consumers of a job's output must too:
// set isolation.level=read_committed.
package kafkaio

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/repartition"
	"github.com/millrace-go/millrace/topology"
)

var (
	errNullValue = errors.New("the record's value is null; ReadFunc and ReadTable accept tombstones")
	errNullKey   = errors.New("the record's key is null")
	errFramedKey = errors.New("the keys contain a schema id, so equal keys under two schemas are in different partitions; read the topic with ReadKeyFunc and KeyBy")
)

// Read returns the values of a topic. It starts at the earliest record at the job's first start, and resumes from the
// committed position at later starts.
//
// A record that f cannot decode, or whose value is null, goes to the stream's Failures if the job reads them, and
// otherwise to the dead-letter topic. In that case the job stops after 1,000 consecutive undecodable records, as the
// format is probably wrong.
func Read[T any](job *topology.Job, topic string, f codec.Format[T], options ...Option) topology.Stream[T] {
	var stream topology.Stream[T]
	graph.Bind(&stream, addValueSource(job, topic, serde.Erase(f), options))
	return stream
}

func addValueSource(job *topology.Job, topic string, format serde.Format, options []Option) *graph.Node {
	serdes := &graph.Serdes{Value: graph.NewFormat(format)}
	return addSource(job, topic, options, serdes, format.Type, func(c *operator.Context) graph.Handler {
		decode := newDecoder(c, format, false)
		emit := c.BindOutput()
		return func(m *record.Meta, source erased.Pointer) {
			data := source.(*record.Record).Value
			if data == nil {
				operator.RejectOrigin(c, m, operator.Rejected, errNullValue)
				return
			}
			if value := decode(m, data); value != nil {
				emit(m, value)
			}
		}
	})
}

// Header is a Kafka record's header.
type Header struct {
	Key   string
	Value []byte
}

// Headers is a record's headers, in order.
type Headers []Header

// Get returns the value of the last header with the given key, or nil.
func (hs Headers) Get(key string) []byte {
	for _, h := range slices.Backward(hs) {
		if h.Key == key {
			return h.Value
		}
	}
	return nil
}

// Origin holds the fields of a Kafka record other than its value. The caller owns its byte slices.
type Origin struct {
	Topic     string
	Partition int32
	Offset    int64
	Key       []byte // nil if the key is null
	Time      time.Time
	Headers   Headers
	Tombstone bool // the value is null
}

// ReadFunc is Read for a job that needs more of each record than its value. For a tombstone, wrap receives the zero V.
func ReadFunc[V, T any](job *topology.Job, topic string, f codec.Format[V], wrap func(V, Origin) T, options ...Option) topology.Stream[T] {
	source := wrappedSource{valueFormat: serde.Erase(f), output: erased.TypeFor[T](), isWrapNil: wrap == nil}
	source.wrap = func(_, value erased.Pointer, origin Origin, out erased.Pointer) {
		*out.(*T) = wrap(*value.(*V), origin)
	}
	var stream topology.Stream[T]
	graph.Bind(&stream, source.addTo(job, topic, options))
	return stream
}

// ReadKeyFunc is ReadFunc that decodes the key as well. For a null key, wrap receives the zero K.
func ReadKeyFunc[K, V, T any](job *topology.Job, topic string, k codec.Format[K], v codec.Format[V], wrap func(K, V, Origin) T, options ...Option) topology.Stream[T] {
	source := wrappedSource{keyFormat: new(serde.Erase(k)), valueFormat: serde.Erase(v), output: erased.TypeFor[T](), isWrapNil: wrap == nil}
	source.wrap = func(key, value erased.Pointer, origin Origin, out erased.Pointer) {
		*out.(*T) = wrap(*key.(*K), *value.(*V), origin)
	}
	var stream topology.Stream[T]
	graph.Bind(&stream, source.addTo(job, topic, options))
	return stream
}

// wrappedSource is a source whose values come from a user's function.
type wrappedSource struct {
	keyFormat   *serde.Format // nil if the key is not decoded
	valueFormat serde.Format
	output      *erased.Type
	wrap        func(key, value erased.Pointer, origin Origin, out erased.Pointer)
	isWrapNil   bool
}

func (s *wrappedSource) addTo(job *topology.Job, topic string, options []Option) *graph.Node {
	serdes := &graph.Serdes{Value: graph.NewFormat(s.valueFormat)}
	if s.keyFormat != nil {
		serdes.Key = graph.NewFormat(*s.keyFormat)
	}
	node := addSource(job, topic, options, serdes, s.output, s.newHandler)
	node.Ports[0].TransfersOwnership = false // the function may retain what it returns
	if s.isWrapNil {
		node.Job.AddValidationError("the function wrap is nil")
	}
	return node
}

func (s *wrappedSource) newHandler(c *operator.Context) graph.Handler {
	var decodeKey decoder
	if s.keyFormat != nil {
		decodeKey = newDecoder(c, *s.keyFormat, true)
	}
	decodeValue := newDecoder(c, s.valueFormat, false)
	emit := c.BindOutput()
	out := s.output.New()
	return func(m *record.Meta, source erased.Pointer) {
		r := source.(*record.Record)
		var key erased.Pointer
		if decodeKey != nil {
			key = decodeKey(m, r.Key)
			if key == nil {
				return
			}
		}
		if value := decodeValue(m, r.Value); value != nil {
			s.wrap(key, value, newOrigin(c, r), out)
			emit(m, out)
		}
	}
}

func newOrigin(c *operator.Context, r *record.Record) Origin {
	origin := Origin{
		Topic:     c.Topic,
		Partition: c.Partition,
		Offset:    r.Offset,
		Key:       bytes.Clone(r.Key),
		Headers:   copyHeaders(r.Headers),
		Tombstone: r.Value == nil,
	}
	if r.Time >= 0 {
		origin.Time = time.UnixMilli(r.Time).UTC()
	}
	return origin
}

func copyHeaders(headers []record.Header) (copied Headers) {
	for _, h := range headers {
		copied = append(copied, Header{strings.Clone(h.Key), bytes.Clone(h.Value)})
	}
	return copied
}

// ReadTable returns a topic, usually a compacted one, as a table: each record sets its key's value, and a
// tombstone deletes it. A record whose key is null is a failure; an empty key is a key like any other.
// The -since flag does not apply to a table.
func ReadTable[K comparable, V any](job *topology.Job, topic string, k codec.Format[K], v codec.Format[V], options ...Option) topology.Table[K, V] {
	var table topology.Table[K, V]
	graph.Bind(&table, addTableSource(job, topic, serde.Erase(k), serde.Erase(v), options))
	return table
}

func addTableSource(job *topology.Job, topic string, keyFormat, valueFormat serde.Format, options []Option) *graph.Node {
	node := addKeyedSource(job, topic, keyFormat, valueFormat, options, func(*operator.Context) keyCheck { return nil })
	node.Ports[0].NeedsRepartition = true
	return node
}

// ReadKeyed returns a topic as a stream keyed by the Kafka key, with no repartition. The topic must be partitioned by
// Java's default partitioner (murmur2 of the key's bytes), and must never gain partitions. Each record is checked,
// and one in another partition stops the job: read such a topic with ReadFunc and KeyBy.
func ReadKeyed[K comparable, V any](job *topology.Job, topic string, k codec.Format[K], v codec.Format[V], options ...Option) topology.KeyedStream[K, V] {
	var stream topology.KeyedStream[K, V]
	graph.Bind(&stream, addPrepartitionedSource(job, topic, serde.Erase(k), serde.Erase(v), options))
	return stream
}

func addPrepartitionedSource(job *topology.Job, topic string, keyFormat, valueFormat serde.Format, options []Option) *graph.Node {
	node := addKeyedSource(job, topic, keyFormat, valueFormat, options, func(c *operator.Context) keyCheck {
		var canonical []byte
		if c.IsValidating && keyFormat.New != nil && usesRegistry(keyFormat, codec.Env{Topic: topic, IsKey: true}) {
			c.AddValidationError(errFramedKey)
		}
		keyCodec := operator.NewCodec(c, keyFormat, codec.Env{Topic: topic, IsKey: true})
		return func(m *record.Meta, key erased.Pointer) bool {
			if m.IsTombstone {
				operator.RejectOrigin(c, m, operator.Rejected, errNullValue)
				return false
			}
			// The key is encoded again because equal keys can have several encodings, with different hashes.
			var err error
			canonical, err = keyCodec.Append(canonical[:0], key)
			expectedPartition := repartition.Partition(canonical, c.InitialPartitionCount)
			if err == nil && expectedPartition != c.Partition {
				err = fmt.Errorf("key %q belongs in partition %d, so the topic is not partitioned as ReadKeyed needs; read it with ReadFunc and KeyBy",
					m.Origin.Key, expectedPartition)
			}
			if err != nil {
				c.Host.Stop(c, err)
			}
			return err == nil
		}
	})
	node.IsPrepartitioned = true
	if len(node.Topics) > 1 {
		node.Job.AddValidationError("ReadKeyed reads one topic, as a key's records in two would be in two tasks; read each on its own, and Union them")
	}
	return node
}

// keyCheck reports whether a record may be emitted.
type keyCheck func(m *record.Meta, key erased.Pointer) bool

// addKeyedSource adds a source that emits values and tombstones with their keys. newCheck may return nil.
func addKeyedSource(
	job *topology.Job, topic string, keyFormat, valueFormat serde.Format, options []Option, newCheck func(*operator.Context) keyCheck,
) *graph.Node {
	serdes := &graph.Serdes{Key: graph.NewFormat(keyFormat), Value: graph.NewFormat(valueFormat)}
	keyType := (*graph.Job)(job).NewKeyType(keyFormat.Type)
	node := addSource(job, topic, options, serdes, valueFormat.Type, func(c *operator.Context) graph.Handler {
		var encoded []byte
		decodeKey := newDecoder(c, keyFormat, true)
		decodeValue := newDecoder(c, valueFormat, false)
		keyCodec := keyType.NewCodec()
		check := newCheck(c)
		emit := c.BindOutput()
		return func(m *record.Meta, source erased.Pointer) {
			r := source.(*record.Record)
			if r.Key == nil {
				operator.RejectOrigin(c, m, operator.Rejected, errNullKey)
				return
			}
			key := decodeKey(m, r.Key)
			if key == nil {
				return
			}
			encoded = keyCodec.Append(encoded[:0], key)
			m.Key = encoded
			m.IsTombstone = r.Value == nil
			value := decodeValue(m, r.Value)
			if value != nil && (check == nil || check(m, key)) {
				emit(m, value)
			}
		}
	})
	node.Ports[0].Key = keyType
	return node
}

func addSource(
	job *topology.Job, topic string, options []Option, serdes *graph.Serdes, output *erased.Type, newHandler func(*operator.Context) graph.Handler,
) *graph.Node {
	node := (*graph.Job)(job).Add(&graph.Node{
		Kind:       "read",
		CanReject:  true,
		Source:     &graph.Source{Start: record.MinTime},
		Topics:     []string{topic},
		Serdes:     serdes,
		Definition: operator.Define(func(c *operator.Context) operator.Operator { return operator.FromHandlers(newHandler(c)) }),
	})
	node.AddSourcePort(output)
	for _, option := range options {
		option.apply(node)
	}
	if slices.Contains(node.Topics, "") {
		node.Job.AddValidationError("the topic's name is empty")
	}
	return node
}

// decoder decodes data, or rejects its record and returns nil. Null decodes as the zero value.
type decoder func(m *record.Meta, data []byte) erased.Pointer

func newDecoder(c *operator.Context, format serde.Format, isKey bool) decoder {
	env := codec.Env{Topic: c.Topic, IsKey: isKey}
	valueCodec := operator.NewCodec(c, format, env)
	framer := newHeaderFramer(format, env)
	return func(m *record.Meta, data []byte) erased.Pointer {
		if data == nil {
			return format.Type.Zero()
		}
		if len(m.Origin.Headers) > 0 {
			data = framer.prependSchemaID(m.Origin.Headers, data)
		}
		c.EnterUserCode()
		for attempt := 0; ; attempt++ {
			value, err := valueCodec.Decode(data)
			if err == nil {
				return value
			}
			if isKey {
				err = fmt.Errorf("the key: %w", err)
			}
			if !operator.HandleDecodeError(c, m, attempt, err) {
				return nil
			}
		}
	}
}
