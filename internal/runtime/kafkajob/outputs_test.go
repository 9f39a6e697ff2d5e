package kafkajob

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

func TestOutputMonitorReportsOnlyTransactionsOpenForHangingTimeout(t *testing.T) {
	cluster := testutil.Must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "output")))
	defer cluster.Close()
	var requestCount atomic.Int32
	cluster.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		requestCount.Add(1)
		return nil, nil, false
	})
	connection := testutil.Must(client.Connect(t.Context(), client.Config{Brokers: cluster.ListenAddrs(), Logger: slog.New(slog.DiscardHandler)}))
	defer connection.Close()
	producer := testutil.Must(kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.TransactionalID("producer"),
		kgo.TransactionTimeout(5*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	defer producer.Close()
	beginTransaction := func() record.Position {
		r := &kgo.Record{Topic: "output", Partition: 1}
		testutil.NoError(t, producer.BeginTransaction(), producer.ProduceSync(t.Context(), r).FirstErr())
		return record.Position{Topic: r.Topic, Index: r.Partition, Offset: r.Offset}
	}
	monitor := newOutputMonitor(connection, []string{"output"})
	now := time.Now()
	pollAndAssertProblemCount := func(expectedCount int) {
		t.Helper()
		now = now.Add(outputPollInterval)
		monitor.pollOffsets(t.Context(), now)
		if problems := connection.GetProblems(); len(problems) != expectedCount {
			t.Fatalf("poll %d: got problems %v, expected %d", monitor.pollCount, problems, expectedCount)
		}
	}

	for range 4 {
		pollAndAssertProblemCount(0)
	}
	if count := requestCount.Load(); count != 4 {
		t.Errorf("4 polls sent %d ListOffsets requests, expected 4", count)
	}
	// Each poll finds a different transaction open.
	for range 6 {
		beginTransaction()
		pollAndAssertProblemCount(0)
		testutil.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	}

	expectedPosition := beginTransaction()
	for _, expectedCount := range []int{0, 0, 1, 1} {
		pollAndAssertProblemCount(expectedCount)
	}
	if problem := connection.GetProblems()[0]; problem.Partition != expectedPosition.Partition || problem.Offset != expectedPosition.Offset {
		t.Errorf("got problem %+v, expected position %v", problem, expectedPosition)
	}
	testutil.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	pollAndAssertProblemCount(0)
}
