package kafkatest_test

import (
	"strings"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest/kafkatest"
	"github.com/millrace-go/millrace/topology"
)

func wordCount(job *topology.Job) {
	counts := kafkaio.Read(job, "lines", codec.String).FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower).Count()
	kafkaio.Write(counts, "counts", codec.JSON)
}

func Example() {
	var t *testing.T // your test's

	k := kafkatest.New(t)
	lines := kafkatest.NewTopic(k, "lines", 2, codec.String)
	counts := kafkatest.NewTopic(k, "counts", 2, codec.JSON[int64])

	first := k.Start(wordCount)
	lines.Send("to be or not to be")
	counts.Await(6)

	k.Start(wordCount)
	first.Stop()
	lines.Send("be")
	if got := counts.Await(1)[0]; got.Key != "be" || got.Value != 3 {
		t.Errorf("after the handover: %+v", got)
	}
}
