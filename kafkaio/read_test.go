package kafkaio_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func newCopyJob(options ...kafkaio.Option) func(*topology.Job) {
	return func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.JSON[int], options...), "out", codec.JSON)
	}
}

func TestStartOptionAppliesOnlyAtTheFirstStart(t *testing.T) {
	preload := millracetest.Preload("in",
		record{Value: 1, Time: time.Unix(10, 0)},
		record{Value: 2, Time: time.Unix(20, 0)},
		record{Value: 3, Time: time.Unix(15, 0)})
	for name, c := range map[string]struct {
		options []kafkaio.Option
		want    []any
	}{
		"earliest":      {nil, []any{1, 2, 3, 4}},
		"latest":        {[]kafkaio.Option{kafkaio.FromLatest()}, []any{4}},
		"a time":        {[]kafkaio.Option{kafkaio.FromTime(time.Unix(20, 0))}, []any{2, 4}},
		"after the end": {[]kafkaio.Option{kafkaio.FromTime(time.Unix(21, 0))}, []any{4}},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, newCopyJob(c.options...), preload)
			d.Pause("in")
			d.Send("in", 4)
			d.Crash()
			d.Resume("in")
			d.Expect("out", c.want...)
		})
	}
}

func TestSourceReadsEachOfItsTopicsOnce(t *testing.T) {
	d := millracetest.New(t, newCopyJob(kafkaio.AndTopics("more", "in", "more")), millracetest.Partitions("more", 2))
	d.Send("in", 1)
	d.Send("more", 2, 3)
	d.Expect("out", 1, 2, 3)
}

func TestUndecodableAndNullValuesAreDeadLettered(t *testing.T) {
	d := millracetest.New(t, newCopyJob())
	d.Send("in", millracetest.Raw("{"), nil, 1)
	d.Expect("out", 1)
	assertDeadLetters(t, d, "", "value is null")
}

func TestConsecutiveUndecodableRecordsStopTheJobUnlessItReadsFailures(t *testing.T) {
	undecodable := slices.Repeat([]any{millracetest.Raw("junk")}, 999)
	d := millracetest.New(t, newCopyJob(), millracetest.Preload("in", slices.Concat(undecodable, []any{1}, undecodable)...))
	d.Crash()
	err := d.Stops(func() { d.Send("in", undecodable[0]) })
	if !strings.Contains(err.Error(), "1000 records in a row") {
		t.Errorf("got error %v, want it to report 1000 records in a row", err)
	}
	d.Upgrade(func(job *topology.Job) {
		failures := kafkaio.Read(job, "in", codec.JSON[int]).Failures()
		kafkaio.Write(failures.Map(func(f topology.Failure) int { return int(f.Offset) }), "out", codec.JSON)
	})
	d.Expect("out", 1, 1999)
}

func TestNullAndEmptyStayDistinctThroughAShuffle(t *testing.T) {
	type message struct {
		Value  string
		Origin kafkaio.Origin
	}
	d := millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.ReadFunc(job, "in", codec.String, func(v string, o kafkaio.Origin) message { return message{v, o} })
		kafkaio.WriteFunc(in.Shuffle(), codec.String, func(m message) (string, kafkaio.Envelope) {
			return m.Value, kafkaio.Envelope{Topic: "out", Key: m.Origin.Key, Time: m.Origin.Time, Headers: m.Origin.Headers, Tombstone: m.Origin.Tombstone}
		})
	}, millracetest.Parallelism(2))
	headers := kafkaio.Headers{{Key: "null"}, {Key: "empty", Value: []byte{}}}
	records := []any{record{}, record{Key: ""}, record{Value: ""}, record{Key: "", Value: "", Time: time.Unix(7, 0), Headers: headers}}
	d.Send("in", records...)
	d.Expect("out", records...)
}

func TestReadFuncProvidesTheRecordOrigin(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(kafkaio.ReadFunc(job, "in", codec.String, func(_ string, o kafkaio.Origin) string {
			return fmt.Sprintf("%s/%d@%d %s", o.Topic, o.Partition, o.Offset, o.Headers.Get("h"))
		}, kafkaio.AndTopics("more")), "out", codec.String)
	}, millracetest.Partitions("more", 2))
	d.Send("more", "", "", record{Partition: new(1), Headers: kafkaio.Headers{{Key: "h", Value: []byte("first")}, {Key: "h", Value: []byte("last")}}})
	d.Expect("out", "more/0@0 ", "more/1@0 ", "more/1@1 last")
}

func TestTableKeepsTombstonesAndEmptyKeysAndRejectsNullKeys(t *testing.T) {
	type change = topology.Change[string]
	d := millracetest.New(t, func(job *topology.Job) {
		table := kafkaio.ReadTable(job, "in", codec.String, codec.String)
		kafkaio.WriteTable(table, "copy", codec.String, codec.String)
		kafkaio.Write(table.Changes().Fold(func(all []change, c change) []change { return append(all, c) }), "out", codec.JSON)
	}, millracetest.Parallelism(3))
	d.Send("in", record{Key: "", Value: ""}, record{Value: "no key"})
	d.Crash()
	d.Send("in", record{Key: ""})
	d.Expect("copy", record{Key: "", Value: ""}, record{Key: ""})
	d.Expect("out", record{Key: "", Value: []change{{}}}, record{Key: "", Value: []change{{}, {Deleted: true}}})
	assertDeadLetters(t, d, "key is null")
}

func TestReadKeyedChecksThePartitionOfEachRecord(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(kafkaio.ReadKeyed(job, "in", codec.String, codec.String).Count(), "out", codec.JSON)
	}, millracetest.Partitions("in", 5))
	valid := record{Key: "a", Value: "", Partition: getJavaPartition("a", 5)}
	d.Send("in", valid, record{Key: "a"}, valid)
	d.Expect("out", record{Key: "a", Value: 1}, record{Key: "a", Value: 2})
	assertDeadLetters(t, d, "value is null")
	err := d.Stops(func() { d.Send("in", record{Key: "a", Value: "", Partition: new((*valid.Partition + 1) % 5)}) })
	if want := fmt.Sprintf(`key "a" belongs in partition %d`, *valid.Partition); !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want it to contain %s", err, want)
	}
}
