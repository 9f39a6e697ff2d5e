package main

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func TestBlockedOutputOfWriteFuncIsReported(t *testing.T) {
	t.Parallel()
	s := new(stallScenario)
	s.commandRunner, s.cluster = startFakeCluster(t, 2)
	j := startObservedJob(s.commandRunner, func(job *topology.Job) {
		kafkaio.WriteFunc(kafkaio.Read(job, "in", codec.String), codec.String, func(topic string) (string, kafkaio.Envelope) {
			return topic, kafkaio.Envelope{Topic: topic}
		})
	})
	s.produce(0, "other", "out")
	producer := s.newKafkaClient(kgo.TransactionalID("killed-instance"), kgo.TransactionTimeout(5*time.Minute),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	testutil.NoError(t, producer.BeginTransaction())
	testutil.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "out", Partition: 1}).FirstErr())

	// The deletion of one selected topic must not prevent the polls of another.
	time.Sleep(25 * time.Second) // less than the threshold of 30 s
	request := &kmsg.DeleteTopicsRequest{TopicNames: []string{"other"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("other")}}}
	if code := testutil.Must(request.RequestWith(t.Context(), producer)).Topics[0].ErrorCode; code != 0 {
		t.Fatalf("DeleteTopics returned error code %d, expected 0", code)
	}
	j.waitForPage("/metrics", `millrace_task_stalled_seconds{cause="blocked_output",partition="0",stage="in"}`)
	s.waitForOutput(`topic "out" partition 1 offset 0`, "status", "job")
}
