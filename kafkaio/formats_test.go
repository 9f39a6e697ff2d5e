package kafkaio_test

import (
	"errors"
	"math/big"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/testutil/shoppb"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type account struct {
	ID int64 `avro:"id"`
}

// encodeUnderTwoSchemas returns one account, encoded under two versions of its schema.
func encodeUnderTwoSchemas(t *testing.T, d *millracetest.Driver) (raw [2]millracetest.Raw) {
	for i, kind := range []string{"int", "long"} {
		schema := `{"type":"record","name":"account","fields":[{"name":"id","type":"` + kind + `"}]}`
		env := codec.Env{Topic: "in", IsKey: true, Registry: d.Registry()}
		keyCodec := testutil.Must(codec.AvroWith[account](schema)(env))
		raw[i] = testutil.Must(keyCodec.Append(nil, account{7}))
	}
	if string(raw[0]) == string(raw[1]) {
		t.Fatalf("both schemas encode the account as %x, want different bytes", raw[0])
	}
	return raw
}

func TestKeyUnderTwoSchemaIDsIsOneKey(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		accounts := kafkaio.ReadKeyFunc(job, "in", codec.Avro[account], codec.String, func(a account, _ string, _ kafkaio.Origin) account { return a })
		kafkaio.Write(accounts.KeyBy(func(a account) account { return a }).Count(), "out", codec.JSON)
	}, millracetest.Parallelism(8))
	for _, key := range encodeUnderTwoSchemas(t, d) {
		d.Send("in", record{Key: key, Value: ""})
	}
	d.Expect("out", int64(1), int64(2))
}

func TestTableHasOneRowForAKeyUnderTwoSchemaIDs(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		names := kafkaio.ReadTable(job, "in", codec.Avro[account], codec.String)
		lookups := kafkaio.Read(job, "lookups", codec.JSON[account]).KeyBy(func(a account) account { return a })
		kafkaio.Write(lookups.Latest(names).Join(func(_ account, name string) string { return name }), "out", codec.String)
	}, millracetest.Parallelism(8))
	keys := encodeUnderTwoSchemas(t, d)
	d.Send("in", record{Key: keys[0], Value: "old"}, record{Key: keys[1], Value: "new"})
	d.Send("lookups", account{7})
	d.Send("in", record{Key: keys[0]})
	d.Send("lookups", account{7})
	d.Expect("out", "new")
}

func TestWrongFormatStopsTheJobBeforeItConsumesTheWholeTopic(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.Avro[account]), "out", codec.JSON)
	})
	err := d.Stops(func() {
		for range 1000 {
			d.Send("in", millracetest.Raw(`{"id":7}`))
		}
	})
	if err == nil || !strings.Contains(err.Error(), "format is probably wrong") || !strings.Contains(err.Error(), "magic byte") {
		t.Errorf("got %v", err)
	}
}

func TestAvroRecordWithAZeroDecimalCrossesARepartition(t *testing.T) {
	const schema = `{"type":"record","name":"R","fields":[{"name":"x","type":{"type":"fixed","name":"F","size":4,"logicalType":"decimal","precision":9,"scale":2}}]}`
	d := millracetest.New(t, func(job *topology.Job) {
		keyed := kafkaio.Read(job, "in", codec.Avro[codec.AvroRecord]).KeyBy(func(codec.AvroRecord) string { return "k" })
		kafkaio.Write(keyed.Map(func(r codec.AvroRecord) string { return r.Fields["x"].(*big.Rat).FloatString(2) }), "out", codec.String)
	})
	d.Send("in", codec.AvroRecord{Schema: schema, Fields: map[string]any{"x": new(big.Rat)}})
	d.Expect("out", "0.00")
}

// newDeadLetterRecord returns the record that represents f in a dead-letter topic.
func newDeadLetterRecord(f topology.Failure) record {
	return record{Value: millracetest.Raw(f.Input), Headers: kafkaio.Headers{
		{Key: "millrace.operator", Value: []byte(f.Operator)},
		{Key: "millrace.format", Value: []byte(f.Format)},
		{Key: "millrace.topic", Value: []byte(f.Topic)},
	}}
}

func TestResendAcceptsOnlyDeadLettersOfItsTopic(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Resend(kafkaio.ReadDeadLetters(job, "dead-letters", codec.String), "orders")
	})
	for _, topic := range []string{"refunds", "orders"} {
		d.Send("dead-letters", newDeadLetterRecord(topology.Failure{Format: "source", Topic: topic, Input: []byte(topic)}))
	}
	d.Expect("orders", []byte("orders"))
	assertDeadLetters(t, d, `came from topic "refunds"`)
}

// produceDeadLetter returns the dead letter of an operator that fails on v, downstream of the source.
func produceDeadLetter[T any](
	t *testing.T, f codec.Format[T], v T, transform func(topology.Stream[T]) topology.Stream[T],
) record {
	d := millracetest.New(t, func(job *topology.Job) {
		in := transform(kafkaio.Read(job, "in", f).Filter(func(T) bool { return true }))
		kafkaio.Write(in.TryMap(func(T) (string, error) { return "", errors.New("no") }), "out", codec.String)
	})
	d.Send("in", v)
	return newDeadLetterRecord(d.DeadLetters()[0])
}

func passThrough[T any](in topology.Stream[T]) topology.Stream[T] { return in }

func decodeDeadLetter[T any](t *testing.T, f codec.Format[T], r record) (got kafkaio.DeadLetter[T]) {
	millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(kafkaio.ReadDeadLetters(job, "dead-letters", f).Map(func(l kafkaio.DeadLetter[T]) string {
			got = l
			return ""
		}), "out", codec.String)
	}).Send("dead-letters", r)
	return got
}

func TestProtobufAndAvroOperatorInputsDecodeFromDeadLetters(t *testing.T) {
	type stream = topology.Stream[*shoppb.Money]
	money := &shoppb.Money{Currency: "CHF", Cents: -5}
	framed := codec.FramedProtobuf[*shoppb.Money]
	money.ProtoReflect().SetUnknown([]byte{0x78, 1})
	for _, transform := range []func(stream) stream{passThrough[*shoppb.Money], func(in stream) stream { return in.WithCodec(codec.Protobuf) }} {
		r := produceDeadLetter(t, framed, money, transform)
		if l := decodeDeadLetter(t, framed, r); l.Value == nil || !proto.Equal(*l.Value, money) {
			t.Errorf("got %+v", l)
		}
		if l := decodeDeadLetter(t, codec.FramedProtobuf[*shoppb.Bid], r); l.Value != nil || !strings.Contains(l.Problem, "shop.Money") {
			t.Errorf("got %+v", l)
		}
	}

	generic := codec.Avro[codec.AvroRecord]
	want := codec.AvroRecord{Schema: `{"fields":[{"name":"x","type":"long"}],"name":"W","type":"record"}`, Fields: map[string]any{"x": int64(1)}}
	if l := decodeDeadLetter(t, generic, produceDeadLetter(t, generic, want, passThrough)); l.Value == nil || !reflect.DeepEqual(*l.Value, want) {
		t.Errorf("got %+v", l)
	}
	if l := decodeDeadLetter(t, generic, produceDeadLetter(t, codec.JSON[struct{}], struct{}{}, passThrough)); l.Value != nil {
		t.Errorf("got %+v", l)
	}
}
