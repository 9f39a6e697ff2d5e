package kafkaio_test

import (
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

// encodeWithSeparateID returns an account's schema id and payload, as Confluent's HeaderSchemaIdSerializer splits them.
func encodeWithSeparateID(t *testing.T, d *millracetest.Driver, id int64) (schemaID []byte, payload millracetest.Raw) {
	c, err := codec.Avro[account](codec.Env{Topic: "in", Registry: d.Registry()})
	testutil.NoError(t, err)
	framed, err := c.Append(nil, account{id})
	testutil.NoError(t, err)
	return framed[:5], framed[5:]
}

func TestSchemaIDsInHeadersAreRead(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		pairs := kafkaio.ReadKeyFunc(job, "in", codec.Avro[account], codec.Avro[account], func(key, value account, _ kafkaio.Origin) []int64 {
			return []int64{key.ID, value.ID}
		})
		kafkaio.Write(pairs, "out", codec.JSON)
		kafkaio.Write(kafkaio.Read(job, "text", codec.String), "text-out", codec.String)
		letters := kafkaio.ReadDeadLetters(job, "dead-letters", codec.Avro[account])
		kafkaio.Write(letters.Map(func(l kafkaio.DeadLetter[account]) *account { return l.Value }), "recovered", codec.JSON)
	})
	schemaID, key := encodeWithSeparateID(t, d, 2)
	_, value := encodeWithSeparateID(t, d, 3)
	valueHeader := kafkaio.Header{Key: "__value_schema_id", Value: schemaID}
	d.Send("in",
		record{Key: key, Value: value, Headers: kafkaio.Headers{{Key: "__key_schema_id", Value: schemaID}, valueHeader}},
		record{Key: account{4}, Value: value, Headers: kafkaio.Headers{valueHeader}},
		record{Key: account{5}, Value: account{6}, Headers: kafkaio.Headers{{Key: "__value_schema_id"}}})
	d.Expect("out", []int64{2, 3}, []int64{4, 3}, []int64{5, 6})

	d.Send("text", record{Value: "unframed", Headers: kafkaio.Headers{valueHeader}})
	d.Expect("text-out", "unframed")

	d.Send("dead-letters", record{Value: value, Headers: kafkaio.Headers{
		valueHeader, {Key: "millrace.operator", Value: []byte("read")},
		{Key: "millrace.format", Value: []byte("source")}, {Key: "millrace.topic", Value: []byte("in")},
	}})
	d.Expect("recovered", &account{3})
	assertDeadLetters(t, d)
}

func TestCopiedSchemaIDHeaderDoesNotOverrideTheWrittenID(t *testing.T) {
	headers := kafkaio.Headers{{Key: "__value_schema_id", Value: []byte{0, 0, 0, 0, 99}}, {Key: "other", Value: []byte("kept")}}
	d := millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.String)
		kafkaio.WriteFunc(in, codec.Avro[account], func(string) (account, kafkaio.Envelope) {
			return account{1}, kafkaio.Envelope{Topic: "framed", Headers: headers}
		})
		kafkaio.WriteFunc(in, codec.String, func(payload string) (string, kafkaio.Envelope) {
			return payload, kafkaio.Envelope{Topic: "passed-through", Headers: headers}
		})
	})
	d.Send("in", "payload")
	d.Expect("framed", record{Value: account{1}, Headers: headers[1:]})
	d.Expect("passed-through", record{Value: "payload", Headers: headers})
}
