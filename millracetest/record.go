package millracetest

import (
	"fmt"
	"reflect"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/kafkaio"
)

// Raw is bytes that are not encoded or decoded, such as a record that cannot be decoded.
type Raw []byte

// Record is a value with the rest of its Kafka record. Expect checks Time, Headers and Partition only if they are set.
type Record struct {
	// Key is of the key format's type if the source or sink has one, and else a string. Nil is a null key.
	Key any
	// Value is nil for a tombstone.
	Value   any
	Time    time.Time
	Headers kafkaio.Headers
	// Partition is set with new, as in Partition: new(2). Without it, a key chooses the partition as in Java's producer.
	Partition *int
}

func (d *Driver) appendInput(topic string, v any) {
	d.t.Helper()
	if d.hasEnded {
		d.t.Fatalf("a record was sent to topic %q after End", topic)
	}
	r, ok := v.(Record)
	if !ok {
		r.Value = v
	}
	serdes := d.findSourceSerdes(topic)
	o := record.Outgoing{Topic: topic, Route: record.ByKey, Time: r.Time.UnixMilli()}
	o.Key = d.encode(getKeyFormat(serdes), d.sim.Plan.NewCodecEnv(topic, true), r.Key)
	o.Value = d.encode(serdes.Value, d.sim.Plan.NewCodecEnv(topic, false), r.Value)
	for _, h := range r.Headers {
		o.Headers = append(o.Headers, record.Header(h))
	}
	switch {
	case r.Partition != nil:
		o.Route = record.Route(*r.Partition)
		if o.Route < 0 || int32(o.Route) >= d.partitionCount(topic) {
			d.t.Fatalf("topic %q has no partition %d; give it more with millracetest.Partitions", topic, o.Route)
		}
	case o.Key == nil:
		o.Route = record.ToPartition(d.unkeyedCounts[topic])
		d.unkeyedCounts[topic]++
	}
	d.sim.Log.Append(&o)
}

func getKeyFormat(serdes *graph.Serdes) *graph.Format {
	if serdes.Key == nil {
		return graph.NewFormat(serde.Erase(codec.String))
	}
	return serdes.Key
}

func (d *Driver) encode(f *graph.Format, env codec.Env, v any) []byte {
	d.t.Helper()
	if v == nil {
		return nil
	}
	if raw, ok := v.(Raw); ok {
		return append([]byte{}, raw...)
	}
	b, err := f.Encode(env, d.convertValue(v, f.Type(), env))
	if err != nil {
		d.t.Fatalf("%#v cannot be encoded for topic %q: %v", v, env.Topic, err)
	}
	return b
}

// convertValue converts v to type t. As for an untyped constant, a value of a default type converts to any type that
// can represent it.
func (d *Driver) convertValue(v any, t reflect.Type, env codec.Env) reflect.Value {
	d.t.Helper()
	value := reflect.ValueOf(v)
	switch v.(type) {
	case int, float64, string, bool:
		if value.CanConvert(t) && (value.Kind() == reflect.String) == (t.Kind() == reflect.String || t.Kind() == reflect.Slice) {
			c := value.Convert(t)
			hasWrapped := c.CanUint() && value.CanInt() && value.Int() < 0 // the round trip below would not detect this
			if c.Kind() == reflect.Float32 || c.Kind() == reflect.Interface || !hasWrapped && c.Convert(value.Type()).Equal(value) {
				return c
			}
		}
	}
	if !value.Type().AssignableTo(t) {
		part := "values"
		if env.IsKey {
			part = "keys"
		}
		d.failOnError(fmt.Errorf("the %s of topic %q are of type %v, and %#v is of type %T", part, env.Topic, t, v, v))
	}
	return value
}
