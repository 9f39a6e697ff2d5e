package txn

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/group"
)

const (
	outputTopic          = "output"
	changelogTopic       = "changelog"
	inputTopic           = "input"
	journalTopic         = "journal"
	instanceID           = "instanceinstance"
	firstTransactionalID = "job-" + instanceID + "-0"
	waitTimeout          = 30 * time.Second
)

type stubTopics struct{}

func (stubTopics) ListWritten() []string                { return []string{outputTopic} }
func (stubTopics) CheckID(string, record.TopicID) error { return nil }
func (stubTopics) NewMissingError(name string) error    { return errors.New(name + " is missing") }
func (stubTopics) ObservePartitionCount(string, int)    {}
func (stubTopics) GetMaxRecordBytes(string) (int, bool) { return 0, false }

// fixture is an open Committer on a kfake cluster with two brokers.
type fixture struct {
	t         *testing.T
	cluster   *kfake.Cluster
	committer *Committer
	// rejectsOffsets makes the next TxnOffsetCommit fail.
	rejectsOffsets atomic.Bool
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	cluster := testutil.Must(kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, inputTopic, outputTopic, changelogTopic, journalTopic)))
	t.Cleanup(cluster.Close)
	f := &fixture{t: t, cluster: cluster}
	// The mock accepts offsets from a member that has not joined the group.
	f.intercept(kmsg.TxnOffsetCommit, func(req kmsg.Request) kmsg.Response {
		resp := req.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
		if f.rejectsOffsets.Swap(false) {
			partitions := []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.UnknownServerError.Code}}
			resp.Topics = []kmsg.TxnOffsetCommitResponseTopic{{Topic: inputTopic, Partitions: partitions}}
		}
		return resp
	})
	f.committer = f.newCommitter("")
	testutil.NoError(t, f.committer.Open(t.Context()))
	return f
}

// newCommitter returns a Committer with its own connection, whose producers are not open.
func (f *fixture) newCommitter(exclusiveID string) *Committer {
	logger := slog.New(slog.NewTextHandler(f.t.Output(), nil))
	connection := testutil.Must(client.Connect(f.t.Context(), client.Config{Brokers: f.cluster.ListenAddrs(), Logger: logger}))
	f.t.Cleanup(connection.Close)
	identity := group.NewIdentityStore()
	identity.Store(transport.GroupIdentity{MemberID: "member", Generation: 1})
	committer := testutil.Must(NewCommitter(connection, Config{
		GroupID: "job", InstanceID: instanceID, Identity: identity, Journal: Journal{Topic: journalTopic}, ExclusiveID: exclusiveID,
	}))
	committer.Topics = stubTopics{}
	f.t.Cleanup(committer.Close)
	return committer
}

// intercept passes each request of type key to handle. The cluster answers it if handle returns nil.
func (f *fixture) intercept(key kmsg.Key, handle func(kmsg.Request) kmsg.Response) {
	f.cluster.ControlKey(key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		f.cluster.KeepControl()
		resp := handle(req)
		return resp, nil, resp != nil
	})
}

// observe passes each request of type key to handle, which must not block.
func (f *fixture) observe(key kmsg.Key, handle func(kmsg.Request)) {
	f.intercept(key, func(req kmsg.Request) kmsg.Response {
		handle(req)
		return nil
	})
}

// commit commits an epoch with one record for each of topics.
func (f *fixture) commit(topics ...string) error {
	epoch := &transport.Epoch{
		Token:      context.Background(),
		Checkpoint: record.Outgoing{Topic: changelogTopic, Time: record.NoTime},
		Offsets:    []transport.Offset{{Topic: inputTopic}},
		Output:     &record.Buffer{},
		Changes:    emptyChanges{},
	}
	for _, topic := range topics {
		epoch.Output.Add(&record.Outgoing{Topic: topic, Value: []byte("value"), Time: record.NoTime})
	}
	_, err := f.committer.Commit(f.t.Context(), []*transport.Epoch{epoch})
	return err
}

func (f *fixture) waitUntil(description string, isDone func() bool) {
	f.t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for !isDone() {
		if time.Now().After(deadline) {
			f.t.Fatalf("timed out after %v waiting until %s", waitTimeout, description)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// lostMarker mocks the loss of the first commit marker in the output, until its producer ends an empty transaction.
type lostMarker struct {
	producerID                       atomic.Int64
	isOpen, isRewriting, isCommitted atomic.Bool
	// rejectsRewrite makes the EndTxn request of each rewrite fail.
	rejectsRewrite atomic.Bool
	// minRewriteEpoch is the lowest producer epoch that has not been fenced.
	minRewriteEpoch atomic.Int32
}

func (f *fixture) commitAndLoseMarker() *lostMarker {
	marker := f.loseNextMarker()
	testutil.NoError(f.t, f.commit(outputTopic))
	if !marker.isOpen.Load() {
		f.t.Fatal("the mock has not lost the commit marker")
	}
	return marker
}

func (f *fixture) loseNextMarker() *lostMarker {
	marker := &lostMarker{}
	f.intercept(kmsg.EndTxn, func(req kmsg.Request) kmsg.Response {
		end := req.(*kmsg.EndTxnRequest)
		if marker.isRewriting.Load() && marker.rejectsRewrite.Load() {
			return &kmsg.EndTxnResponse{Version: end.Version, ErrorCode: kerr.UnknownServerError.Code}
		}
		if int32(end.ProducerEpoch) < marker.minRewriteEpoch.Load() {
			return nil
		}
		if marker.producerID.CompareAndSwap(0, end.ProducerID) {
			marker.isOpen.Store(true)
		} else if end.ProducerID == marker.producerID.Load() && marker.isRewriting.Swap(false) {
			marker.isCommitted.Store(end.Commit)
			marker.isOpen.Store(false)
		}
		return nil
	})
	f.observe(kmsg.AddPartitionsToTxn, func(req kmsg.Request) {
		add := req.(*kmsg.AddPartitionsToTxnRequest)
		marker.isRewriting.Store(add.ProducerID == marker.producerID.Load() && add.Topics[0].Topic == outputTopic)
	})
	f.intercept(kmsg.ListOffsets, func(req kmsg.Request) kmsg.Response {
		list := req.(*kmsg.ListOffsetsRequest)
		if !marker.isOpen.Load() || list.IsolationLevel != client.ReadCommitted {
			return nil
		}
		resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
		for _, topic := range list.Topics {
			// The last stable offset is 0.
			partitions := make([]kmsg.ListOffsetsResponseTopicPartition, 1)
			resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: partitions})
		}
		return resp
	})
	f.intercept(kmsg.DescribeProducers, func(req kmsg.Request) kmsg.Response {
		resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
		for _, topic := range req.(*kmsg.DescribeProducersRequest).Topics {
			partitions := make([]kmsg.DescribeProducersResponseTopicPartition, 1)
			if topic.Topic == outputTopic && marker.isOpen.Load() {
				partitions[0].ActiveProducers = []kmsg.DescribeProducersResponseTopicPartitionActiveProducer{{ProducerID: marker.producerID.Load()}}
			}
			resp.Topics = append(resp.Topics, kmsg.DescribeProducersResponseTopic{Topic: topic.Topic, Partitions: partitions})
		}
		return resp
	})
	return marker
}

func TestLostMarkerIsRewrittenWhileIdle(t *testing.T) {
	f := newFixture(t)
	marker := f.commitAndLoseMarker()
	f.waitUntil("the commit marker is rewritten", marker.isCommitted.Load)
	testutil.NoError(t, f.commit(outputTopic), f.commit(outputTopic))
}

func TestLostMarkerIsRewrittenWhileOtherPartitionsAreWritten(t *testing.T) {
	f := newFixture(t)
	marker := f.commitAndLoseMarker()
	f.waitUntil("the commit marker is rewritten", func() bool {
		testutil.NoError(t, f.commit())
		return marker.isCommitted.Load()
	})
}

func TestLostMarkerIsRewrittenByClose(t *testing.T) {
	f := newFixture(t)
	marker := f.commitAndLoseMarker()
	f.committer.Close()
	if !marker.isCommitted.Load() {
		t.Error("Close returned without rewriting the commit marker")
	}
}

func TestPendingMarkerErrorNamesPartitionAndOffset(t *testing.T) {
	f := newFixture(t)
	f.commitAndLoseMarker()
	testutil.NoError(t, f.commit())
	if err := f.commit(outputTopic); !errors.Is(err, errLostMarker) {
		t.Fatalf("got error %v, want %v", err, errLostMarker)
	}
	want := record.Position{Topic: outputTopic}
	for _, problem := range f.committer.GetProblems() {
		if problem.Partition == want.Partition && strings.Contains(problem.Detail, want.String()) {
			return
		}
	}
	t.Errorf("got problems %v, want one that names %v", f.committer.GetProblems(), want)
}

func TestSweepsSendNoRequestsOnceMarkersAreVerified(t *testing.T) {
	f := newFixture(t)
	testutil.NoError(t, f.commit(outputTopic))
	f.waitUntil("the markers are verified", func() bool {
		f.committer.mu.Lock()
		defer f.committer.mu.Unlock()
		return len(f.committer.producers[0].markers.listUnclosed(0)) == 0
	})
	var requestCount atomic.Int32
	for _, key := range []kmsg.Key{kmsg.ListOffsets, kmsg.DescribeProducers, kmsg.DescribeTransactions, kmsg.OffsetFetch} {
		f.observe(key, func(kmsg.Request) { requestCount.Add(1) })
	}
	time.Sleep(2 * sweepInterval)
	f.committer.Close()
	if got := requestCount.Load(); got != 0 {
		t.Errorf("got %d requests, want 0", got)
	}
}

func TestCloseIsBoundedWhenClusterIsUnreachable(t *testing.T) {
	f := newFixture(t)
	f.commitAndLoseMarker()
	f.cluster.Close()
	start := time.Now()
	f.committer.Close()
	if got := time.Since(start); got > finalSweepTimeout {
		t.Errorf("Close took %v, want at most %v", got, finalSweepTimeout)
	}
}

func TestFailedRewriteBehindForeignTransactionIsCommitted(t *testing.T) {
	f := newFixture(t)
	f.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeProducers}, Topic: outputTopic, Err: kerr.TopicAuthorizationFailed, Count: -1})
	foreign := testutil.Must(kgo.NewClient(kgo.SeedBrokers(f.cluster.ListenAddrs()...),
		kgo.TransactionalID("foreign"), kgo.TransactionTimeout(5*time.Minute)))
	defer foreign.Close()
	testutil.NoError(t, foreign.BeginTransaction())
	testutil.NoError(t, foreign.ProduceSync(t.Context(), &kgo.Record{Topic: outputTopic}).FirstErr())
	testutil.NoError(t, f.commit(outputTopic), f.commit(outputTopic))

	// Under transaction version 2, only a rewrite sends AddPartitionsToTxn. The first rewrite's EndTxn fails.
	var isRewriting, isCommitted atomic.Bool
	var failed atomic.Pointer[kmsg.EndTxnRequest]
	f.observe(kmsg.AddPartitionsToTxn, func(kmsg.Request) { isRewriting.Store(true) })
	f.intercept(kmsg.EndTxn, func(req kmsg.Request) kmsg.Response {
		end := req.(*kmsg.EndTxnRequest)
		if !isRewriting.Swap(false) {
			return nil
		}
		if failed.CompareAndSwap(nil, end) {
			return &kmsg.EndTxnResponse{Version: req.GetVersion(), ErrorCode: kerr.UnknownServerError.Code}
		}
		if first := failed.Load(); end.Commit && end.ProducerID == first.ProducerID && end.ProducerEpoch == first.ProducerEpoch {
			isCommitted.Store(true)
		}
		return nil
	})
	testutil.NoError(t, f.cluster.MoveTopicPartition(outputTopic, 0, 1-f.cluster.LeaderFor(outputTopic, 0)))
	f.waitUntil("a commit succeeds after the failed rewrite is committed in its producer epoch", func() bool {
		err := f.commit(outputTopic)
		if retry.IsFatal(err) {
			t.Fatalf("got fatal error %v, want a transient one", err)
		}
		return err == nil && isCommitted.Load()
	})
	f.assertJournalSize(0)
}

func TestUnstableOffsetsAreAbortedBeforeProducerIDIsReused(t *testing.T) {
	for name, test := range map[string]struct{ isCuredByAbort, isRestarted bool }{
		"stable after the abort":          {isCuredByAbort: true},
		"always unstable":                 {},
		"restart, stable after the abort": {isCuredByAbort: true, isRestarted: true},
		"restart, always unstable":        {isRestarted: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var isAborted, isReusedWhileUnstable atomic.Bool
			isUnstable := func() bool { return !test.isCuredByAbort || !isAborted.Load() }
			f.cluster.Fault(kfake.Fault{
				Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.UnstableOffsetCommit, Count: -1,
				When: func(kmsg.Request) bool { return isUnstable() },
			})
			f.observe(kmsg.EndTxn, func(req kmsg.Request) {
				end := req.(*kmsg.EndTxnRequest)
				switch {
				case end.TransactionalID != firstTransactionalID:
				case !end.Commit:
					isAborted.Store(true)
				case isUnstable():
					isReusedWhileUnstable.Store(true)
				}
			})
			f.rejectsOffsets.Store(true)
			if err := f.commit(outputTopic); !errors.Is(err, kerr.UnknownServerError) {
				t.Fatalf("got error %v, want %v", err, kerr.UnknownServerError)
			}
			if test.isRestarted {
				f.killCommitter()
				testutil.NoError(t, f.restartCommitter())
				f.committer.CheckInheritedOffsets([]record.Partition{{Topic: inputTopic}})
			}
			testutil.NoError(t, f.commit(outputTopic), f.commit(outputTopic))
			if !isAborted.Load() {
				t.Error("the abort marker was not rewritten")
			}
			if isReusedWhileUnstable.Load() {
				t.Error("the producer id committed while its aborted offsets were unstable")
			}
		})
	}
}
