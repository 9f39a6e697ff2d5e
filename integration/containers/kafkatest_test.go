//go:build integration

package containers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest/kafkatest"
	"github.com/millrace-go/millrace/topology"
)

func TestKafkatestOnTestcontainer(t *testing.T) {
	t.Parallel()
	var container string
	t.Cleanup(func() {
		if container != "" && runDocker(t, "ps", "-aq", "--filter", "id="+container) != "" {
			t.Error("the container outlives its test")
		}
	})
	cluster := kafkatest.New(t)
	for line := range strings.Lines(runDocker(t, "ps", "--format", "{{.ID}} {{.Ports}}")) {
		if id, ports, _ := strings.Cut(strings.TrimSpace(line), " "); ports == cluster.Brokers()[0]+"->9092/tcp" {
			container = id
		}
	}
	if container == "" || !strings.HasPrefix(cluster.Brokers()[0], "127.0.0.1:") {
		t.Fatalf("no container is published on loopback alone, at %s:\n%s", cluster.Brokers(), runDocker(t, "ps"))
	}

	// These checks share one broker, to avoid starting a container for each.
	checkCountsAcrossMembershipChanges(t, cluster)
	checkBoundedAvroCopy(t, cluster)
	checkAbortedRecordsAreSkipped(t, cluster)
}

func checkCountsAcrossMembershipChanges(t *testing.T, cluster *kafkatest.Kafka) {
	var table topology.Table[string, int64]
	wordCount := func(job *topology.Job) {
		counted := kafkaio.Read(job, "lines", codec.String).FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower).Count()
		kafkaio.Write(counted, "counts", codec.JSON)
		table = topology.ToTable(counted)
	}
	lines := kafkatest.NewTopic(cluster, "lines", 4, codec.String)
	counts := kafkatest.NewTopic(cluster, "counts", 4, codec.JSON[int64])
	model := newWordCountModel()
	// runUnderLoad sends a batch, calls change while the batch is in flight, and checks the batch's output.
	runUnderLoad := func(change func()) {
		batch := make([]string, 500)
		for i := range batch {
			batch[i] = fmt.Sprintf("a%d b%d", i%7, i%101)
			model.addInput(batch[i])
		}
		lines.Send(batch...)
		change()
		for _, r := range counts.Await(2 * len(batch)) {
			model.checkOutput(t, r.Key, r.Value)
		}
		testutil.NoError(t, model.checkComplete())
	}
	var first, second, third *kafkatest.Instance
	runUnderLoad(func() { first = cluster.Start(wordCount) })
	runUnderLoad(func() { second = cluster.Start(wordCount) })
	for word, want := range model.inputCounts {
		waitUntil(t, func() error {
			n, _, err := millrace.Query(t.Context(), second.Instance, table, word)
			if !errors.Is(err, millrace.ErrUnavailable) && (err != nil || n != want) {
				t.Fatalf("a query for %q gives %d, %v; want %d", word, n, err, want)
			}
			return err
		})
	}
	runUnderLoad(first.Stop)
	runUnderLoad(func() {
		second.Stop()
		third = cluster.Start(wordCount)
	})
	third.Stop()
	if len(counts.Rest()) > 0 {
		t.Error("there are more counts than words")
	}
}

type order struct {
	Item  string
	Cents int64
}

func checkBoundedAvroCopy(t *testing.T, cluster *kafkatest.Kafka) {
	orders := kafkatest.NewTopic(cluster, "orders", 5, codec.Avro[order])
	copies := kafkatest.NewTopic(cluster, "copies", 1, codec.Avro[order])
	var want []kafkatest.Record[order]
	for i, key := range strings.Fields("ann bob cy di ed flo") {
		want = append(want, kafkatest.Record[order]{Key: key, Value: order{"kettle", int64(i)}})
		orders.SendKeyed(key, want[i].Value)
	}
	cluster.Start(func(job *topology.Job) {
		// ReadKeyed stops the job if a key is not in the partition that Java's default partitioner selects.
		kafkaio.Write(kafkaio.ReadKeyed(job, "orders", codec.String, codec.Avro[order]), "copies", codec.Avro)
	}, func(c *millrace.Config) {
		c.App = "copy"
		c.Bounded = true
	})
	got := copies.Await(len(want))
	slices.SortFunc(got, func(a, b kafkatest.Record[order]) int { return strings.Compare(a.Key, b.Key) })
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func checkAbortedRecordsAreSkipped(t *testing.T, cluster *kafkatest.Kafka) {
	topic := kafkatest.NewTopic(cluster, "mixed", 1, codec.String)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Brokers()...),
		kgo.TransactionalID("mixer"), kgo.DefaultProduceTopic("mixed"))
	testutil.NoError(t, err)
	defer client.Close()
	topic.Send("")
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		testutil.NoError(t, client.BeginTransaction())
		testutil.NoError(t, client.ProduceSync(t.Context(), kgo.KeySliceRecord(fmt.Append(nil, "commit=", end), nil)).FirstErr())
		testutil.NoError(t, client.EndTransaction(t.Context(), end))
	}
	if got, want := topic.Rest(), []kafkatest.Record[string]{{}, {Key: "commit=true", Tombstone: true}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
