package kafkaio_test

import (
	"hash/crc32"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestKeyByJoinsTopicsHashedDifferentlyAndWritesAsJavaDoes(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		keyed := func(topic string) topology.KeyedStream[string, string] {
			return kafkaio.Read(job, topic, codec.String).KeyBy(strings.Clone)
		}
		kafkaio.Write(keyed("murmur").Union(keyed("crc")).Count(), "out", codec.JSON)
	}, millracetest.Partitions("murmur", 4), millracetest.Partitions("crc", 4), millracetest.Partitions("out", 7))
	for _, key := range []string{"", "a", "ab", "abc", "abcd", "żółw", "a longer key"} {
		d.Send("murmur", record{Key: key, Value: key, Partition: getJavaPartition(key, 4)})
		d.Send("crc", record{Key: key, Value: key, Partition: new(int(crc32.ChecksumIEEE([]byte(key)) % 4))})
		d.Expect("out", record{Key: key, Value: 1, Partition: getJavaPartition(key, 7)}, record{Key: key, Value: 2, Time: d.Now()})
	}
}

func TestKeysAreWrittenAsTextUnlessGivenAFormat(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.String)
		kafkaio.Write(in.KeyBy(func(s string) int { return -len(s) }), "text", codec.String)
		arrays := in.KeyBy(func(s string) [2]string { return [2]string{s, s} })
		kafkaio.WriteKeyed(arrays, "json", codec.JSON, codec.String)
		kafkaio.Write(arrays.Unkeyed(), "none", codec.String)
	})
	d.Send("in", "ab")
	d.Expect("text", record{Key: "-2", Value: "ab"})
	d.Expect("json", record{Key: [2]string{"ab", "ab"}, Value: "ab"})
	d.Expect("none", record{Value: "ab"})
}

func TestUnwritableRecordIsDeadLettered(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.JSON[int])
		kafkaio.Write(in.Map(func(n int) float64 { return math.Log(float64(n)) }), "logs", codec.JSON)
		kafkaio.Write(in.Map(func(n int) string { return strings.Repeat("x", n) }), "texts", codec.String)
	})
	d.Send("in", 0, 1_000_001)
	d.Expect("logs", math.Log(1_000_001))
	d.Expect("texts", "")
	assertDeadLetters(t, d, "Inf", "takes at most")
}

func TestWriteFuncRoutesEachRecordAndDeadLettersInvalidEnvelopes(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.WriteFunc(kafkaio.Read(job, "in", codec.JSON[kafkaio.Envelope]), codec.String, func(e kafkaio.Envelope) (string, kafkaio.Envelope) { return "v", e })
	})
	for _, e := range []kafkaio.Envelope{{Topic: "a"}, {Topic: "b"}, {}, {Topic: "test-dead-letters"}, {Topic: "a", Time: time.Unix(-1, 0)}} {
		d.Send("in", e)
	}
	d.Expect("a", record{Value: "v", Time: d.Now()})
	d.Expect("b", "v")
	assertDeadLetters(t, d, "may hold only", "internal topics", "before 1970")
}
