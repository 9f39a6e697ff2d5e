//go:build integration

package integration

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testutil"
)

// lostMarkerApp commits the record "2" while its output has no leader, and so loses that commit marker.
// It then aborts the next transaction that writes to the output under the same transactional id.
type lostMarkerApp struct {
	*testApp
	mayReadOutput, hasForeignTransaction, isRestarted bool
	// isIdle means that the job receives no input after "2".
	isIdle bool
	// isKilledInRewrite means that the instance is killed between the two requests that rewrite the marker, and
	// isRewriteAborted that Kafka then aborts the rewrite.
	isKilledInRewrite, isRewriteAborted bool
	// hasBegunRewrite is set by a successful AddPartitionsToTxn, after which EndTxn fails until allowsRewrite is set.
	hasBegunRewrite, allowsRewrite atomic.Bool

	outputID   [16]byte
	endForeign func(kgo.TransactionEndTry)

	mu sync.Mutex
	// transactionalID is that of the commit of "2".
	transactionalID         string
	hasRewritten, isAborted bool
}

func (a *lostMarkerApp) newInterceptor(leaderless context.Context) interceptor {
	return interceptor{reconnects: true, respond: func(req kmsg.Request) kmsg.Response {
		resp, shouldHold := a.observeRequest(req)
		if shouldHold {
			<-leaderless.Done()
		}
		return resp
	}, rewrite: func(_ kmsg.Request, resp kmsg.Response) {
		if !a.mayReadOutput {
			denyDescribeProducers(resp, a.outputTopic)
		}
		if added, ok := resp.(*kmsg.AddPartitionsToTxnResponse); ok && added.Topics[0].Topic == a.outputTopic {
			a.hasBegunRewrite.CompareAndSwap(false, added.Topics[0].Partitions[0].ErrorCode == 0)
		}
	}}
}

func (a *lostMarkerApp) observeRequest(req kmsg.Request) (_ kmsg.Response, shouldHold bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		isOutput := func(t kmsg.ProduceRequestTopic) bool { return t.TopicID == a.outputID || t.Topic == a.outputTopic }
		if req.TransactionID != nil && *req.TransactionID == a.transactionalID && slices.ContainsFunc(req.Topics, isOutput) {
			a.hasRewritten = true
		}
	case *kmsg.EndTxnRequest:
		if a.isKilledInRewrite && a.hasBegunRewrite.Load() && !a.allowsRewrite.Load() {
			return &kmsg.EndTxnResponse{Version: req.Version, ErrorCode: kerr.CoordinatorLoadInProgress.Code}, false
		}
	case *kmsg.TxnOffsetCommitRequest:
		topic := req.Topics[0]
		if a.transactionalID == "" && topic.Partitions[0].Offset == 2 {
			a.transactionalID = req.TransactionalID
			return nil, true
		}
		if a.hasRewritten && !a.isAborted {
			a.isAborted = true
			return &kmsg.TxnOffsetCommitResponse{Version: req.Version, Topics: []kmsg.TxnOffsetCommitResponseTopic{{
				Topic: topic.Topic, TopicID: topic.TopicID,
				Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.TransactionAbortable.Code}},
			}}}, false
		}
	}
	return nil, false
}

func (a *lostMarkerApp) getState() (isHeld, isAborted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.transactionalID != "", a.isAborted
}

func TestAbortAfterALostCommitMarkerLosesNoOutput(t *testing.T) {
	nodes := startCluster(t)
	cluster, proxies := combineBrokers(nodes)
	leaderless, setLeaderless := context.WithCancel(t.Context())
	defer setLeaderless()
	apps := []*lostMarkerApp{
		{mayReadOutput: true}, {}, {hasForeignTransaction: true},
		{isRestarted: true}, {isRestarted: true, mayReadOutput: true},
		{isIdle: true}, {isIdle: true, mayReadOutput: true},
		{isKilledInRewrite: true}, {isKilledInRewrite: true, isRewriteAborted: true, mayReadOutput: true},
	}
	for _, app := range apps {
		app.testApp = newSerialApp(t, cluster, copyNumbersJob, 1)
		app.recreateTopicOn(app.outputTopic, 3)
		app.recreateTopicOn(app.inputTopic, 1, 2)
		app.outputID = app.getTopicID(app.outputTopic)
		for _, b := range nodes {
			b.proxy.interceptors.Store(app.name, app.newInterceptor(leaderless))
		}
		app.produceValues("1")
		app.startInstance("-brokers="+proxies, "-session-timeout=60s")
		app.waitForValues(app.outputTopic, "1")
		if app.hasForeignTransaction {
			app.endForeign = app.beginTransaction(&kgo.Record{Topic: app.outputTopic, Value: []byte("foreign")})
		}
	}
	apps[0].moveCoordinatorsTo(1, 2)
	for _, app := range apps {
		app.produceValues("2")
	}
	for _, app := range apps {
		app.waitUntil(func() error {
			isHeld, _ := app.getState()
			return errorUnless(isHeld, "the commit of %s is not paused", app.name)
		})
	}
	// A controlled shutdown removes the leader well within the transaction timeout.
	testutil.NoError(t, nodes[2].cmd.Process.Signal(syscall.SIGTERM))
	apps[0].waitForLeader(apps[0].outputTopic, -1, 0)
	setLeaderless()
	for _, app := range apps {
		app.waitForOffset(2)
		if app.isRestarted {
			// A running instance would rewrite the marker once the output has a leader.
			app.instances[0].kill()
		}
	}
	nodes[2].signalAndWait(syscall.SIGTERM)
	testutil.NoError(t, nodes[2].start())
	for _, app := range apps {
		app.waitForLeader(app.outputTopic, 3, 1)
		name := fmt.Sprintf("Read=%v,foreign=%v,restart=%v,idle=%v,killedInRewrite=%v",
			app.mayReadOutput, app.hasForeignTransaction, app.isRestarted, app.isIdle, app.isKilledInRewrite)
		t.Run(name, func(subtest *testing.T) {
			app.t = subtest
			defer func() { app.t = t }()
			switch {
			case app.isRestarted:
				app.checkRestart()
			case app.isKilledInRewrite:
				app.checkKillInRewrite()
			case app.isIdle:
				app.waitForValues(app.outputTopic, "1", "2")
			default:
				app.checkRepair()
			}
		})
	}
}

// moveCoordinatorsTo moves all transaction and group coordinators to the brokers whose ids are in replicas.
func (a *testApp) moveCoordinatorsTo(replicas ...int32) {
	a.t.Helper()
	a.waitUntil(func() error {
		topics, err := a.admin.ListTopicsWithInternal(a.t.Context(), "__transaction_state", "__consumer_offsets")
		testutil.NoError(a.t, err)
		var moves kadm.AlterPartitionAssignmentsReq
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if !slices.Equal(p.Replicas, replicas) {
				moves.Assign(p.Topic, p.Partition, replicas)
			}
		})
		_, err = a.admin.AlterPartitionAssignments(a.t.Context(), moves)
		return cmp.Or(err, errorUnless(len(moves) == 0, "partitions have yet to move: %v", moves))
	})
}

// waitForOffset waits for the group's offset in the input's first partition.
func (a *testApp) waitForOffset(want int64) {
	a.t.Helper()
	a.waitUntil(func() error {
		offsets, err := a.admin.FetchOffsets(a.t.Context(), a.name)
		got, _ := offsets.Lookup(a.inputTopic, 0)
		return errorUnless(err == nil && got.At >= want, "the group is at offset %d, expected %d (error: %v)", got.At, want, err)
	})
}

// commitEach produces values one at a time, so that the job commits each in a separate transaction.
func (a *testApp) commitEach(values ...string) {
	a.t.Helper()
	for _, value := range values {
		a.produceValues(value)
		a.waitForZeroLag(a.inputTopic)
	}
}

func (a *lostMarkerApp) checkRepair() {
	values := []string{"1", "2"}
	for isAborted := false; !isAborted; _, isAborted = a.getState() {
		assertTrue(a.t, len(values) < 50, "the producer has not written to the output again")
		values = append(values, strconv.Itoa(len(values)+1))
		a.commitEach(values[len(values)-1])
	}
	if a.endForeign != nil {
		a.endForeign(kgo.TryAbort)
	}
	got := a.readTopic(a.outputTopic)
	assertTrue(a.t, len(got) == len(values), "the output has %d records, expected %d", len(got), len(values))
	a.waitForValues(a.outputTopic, values...)
}

// checkKillInRewrite checks that a restarted process finishes the rewrite, or stops if Kafka has aborted it.
func (a *lostMarkerApp) checkKillInRewrite() {
	openAt := a.listOffsets(a.admin.ListCommittedOffsets, a.outputTopic)[0]
	if openAt == a.listEndOffsets(a.outputTopic)[0] && !a.hasBegunRewrite.Load() {
		a.t.Skip("the transaction is closed, so this broker does not lose markers")
	}
	a.waitUntil(func() error { return errorUnless(a.hasBegunRewrite.Load(), "the rewrite has not begun") })
	a.instances[0].kill()
	a.allowsRewrite.Store(true)
	if !a.isRewriteAborted {
		a.instances[0].restart()
		a.waitForValues(a.outputTopic, "1", "2")
		return
	}
	a.waitUntil(func() error {
		_, _, err := a.newClient(kgo.TransactionalID(a.transactionalID)).ProducerID(a.t.Context())
		return err
	})
	inst := a.instances[0].restart()
	inst.mayExit = true
	inst.waitForFailure(a.outputTopic, fmt.Sprintf("aborted its committed records at offsets %d to %d", openAt, openAt))
	// Run the command in the error message.
	match := inst.waitForLog(`echo '(\{"key":".*","value":null\})' \| millrace produce (\S+) --records`)
	tombstoneFile := filepath.Join(a.sharedDir, "tombstone")
	testutil.NoError(a.t, os.WriteFile(tombstoneFile, []byte(match[1]), 0o600))
	a.assertCommand(0, "Wrote 1 record", "produce", match[2], "--records", tombstoneFile)
	inst.restart()
	a.commitEach("3", "4", "5", "6")
	a.waitForValues(a.outputTopic, "1", "3", "4", "5", "6")
}

// checkRestart checks that a restarted process, which cannot know the outcome, leaves the transaction open and reports
// it.
func (a *lostMarkerApp) checkRestart() {
	a.waitUntil(func() error {
		ending, err := a.admin.ListTransactions(a.t.Context(), nil, []string{"PrepareCommit"})
		return cmp.Or(err, errorUnless(len(ending) == 0, "markers are being written for %v", ending.TransactionalIDs()))
	})
	openAt := a.listOffsets(a.admin.ListCommittedOffsets, a.outputTopic)[0]
	if openAt == a.listEndOffsets(a.outputTopic)[0] {
		a.t.Skip("the transaction is closed, so this broker does not lose markers")
	}
	inst := a.instances[0].restart()
	if a.mayReadOutput {
		inst.mayExit = true
		for value := 3; inst.isAlive() && value < 50; value++ {
			a.produceValues(strconv.Itoa(value))
			a.waitUntil(func() error {
				offsets, _ := a.admin.FetchOffsets(a.t.Context(), a.name)
				return errorUnless(!inst.isAlive() || offsets[a.inputTopic][0].At == int64(value), "%d is not committed", value)
			})
		}
		inst.waitForFailure("has lost the marker", a.outputTopic, fmt.Sprint("offset ", openAt))
	} else {
		a.commitEach("3", "4", "5", "6", "7", "8")
	}
	stable := a.listOffsets(a.admin.ListCommittedOffsets, a.outputTopic)[0]
	assertTrue(a.t, stable == openAt,
		"the last stable offset moved from %d to %d, so another transaction's marker has decided the open one", openAt, stable)
	if !a.mayReadOutput {
		inst.waitForLog(fmt.Sprintf("WARN .*new producer id. Grant the job Read.*topic=%s partition=0 offset=%d",
			a.outputTopic, openAt))
	}
}

func TestForeignTransactionInAnUnreadableOutputDoesNotStallTheJob(t *testing.T) {
	app := newApp(t, getProxiedBroker, copyNumbersJob, 1)
	app.setInterceptor(interceptor{rewrite: func(_ kmsg.Request, resp kmsg.Response) {
		denyDescribeProducers(resp, app.outputTopic)
	}})
	endForeign := app.beginTransaction(&kgo.Record{Topic: app.outputTopic, Value: []byte("foreign")})
	var values []string
	commitMore := func() {
		for range 8 {
			values = append(values, strconv.Itoa(len(values)))
			app.commitEach(values[len(values)-1])
		}
	}
	countAborts := func(inst *instance) int { return strings.Count(inst.log(), "opening the task again") }
	first := app.startInstance(app.proxyFlag())
	commitMore()
	first.stop()
	assertTrue(t, countAborts(first) == 0, "new producer ids aborted %d transactions, expected none", countAborts(first))

	second := first.restart()
	commitMore()
	commitMore()
	assertTrue(t, countAborts(second) <= 2,
		"inherited producer ids aborted %d transactions, expected at most one each", countAborts(second))
	endForeign(kgo.TryAbort)
	app.waitForValues(app.outputTopic, values...)
}

func TestMarkersAreCheckedDuringTheOtherProducersTransaction(t *testing.T) {
	app := newApp(t, getProxiedBroker, copyNumbersJob, 1)
	var commitCount, checkCount, slowCheckCount atomic.Int32
	app.setInterceptor(interceptor{respond: func(req kmsg.Request) kmsg.Response {
		switch req := req.(type) {
		case *kmsg.EndTxnRequest:
			commitCount.Add(1)
		case *kmsg.ListOffsetsRequest:
			checkCount.Add(int32(req.IsolationLevel))
		case *kmsg.DescribeProducersRequest, *kmsg.DescribeTransactionsRequest:
			slowCheckCount.Add(1)
		}
		return nil
	}})
	app.startInstance(app.proxyFlag())
	for value := range 40 {
		app.commitEach(strconv.Itoa(value))
	}
	counts := fmt.Sprintf("%d commits took %d ListOffsets and %d other requests",
		commitCount.Load(), checkCount.Load(), slowCheckCount.Load())
	t.Log(counts)
	assertTrue(t, checkCount.Load() <= commitCount.Load() && slowCheckCount.Load() < commitCount.Load()/2, "%s", counts)
}

func TestRestartedInstanceAbortsUnstableOffsetsBeforeItsFirstCommit(t *testing.T) {
	app := newApp(t, getProxiedBroker, copyNumbersJob, 2)
	first := app.startInstance(app.proxyFlag())
	app.commitEach("1")
	first.kill()
	// The mock keeps the offset of input partition 1 unstable until the first abort.
	var isAborted, isCommittedWhileUnstable atomic.Bool
	app.setInterceptor(interceptor{rewrite: func(req kmsg.Request, resp kmsg.Response) {
		switch req := req.(type) {
		case *kmsg.EndTxnRequest:
			isCommittedWhileUnstable.CompareAndSwap(false, req.Commit && !isAborted.Load())
			isAborted.CompareAndSwap(false, !req.Commit)
		case *kmsg.OffsetFetchRequest:
			for _, group := range resp.(*kmsg.OffsetFetchResponse).Groups {
				for _, topic := range group.Topics {
					for i, partition := range topic.Partitions {
						if req.RequireStable && partition.Partition == 1 && !isAborted.Load() {
							topic.Partitions[i].ErrorCode = kerr.UnstableOffsetCommit.Code
						}
					}
				}
			}
		}
	}})
	first.restart()
	app.commitEach("2")
	assertTrue(t, !isCommittedWhileUnstable.Load(), "a producer committed before the abort marker was rewritten")
}

func TestReplayRewritesLostMarker(t *testing.T) {
	for _, transactionVersion := range []int{1, 2} {
		t.Run(fmt.Sprint("transaction version ", transactionVersion), func(t *testing.T) {
			app := newApp(t, getProxiedBroker, copyNumbersJob, 1)
			inst := app.startInstance()
			app.commitEach("not a number")
			inst.stop()
			// The mock lists the replay's transaction as open in the input until the producer's second commit.
			var producerID, commitCount atomic.Int64
			app.setInterceptor(interceptor{rewrite: func(req kmsg.Request, resp kmsg.Response) {
				if transactionVersion == 1 {
					hideTransactionsV2(resp)
				}
				switch resp := resp.(type) {
				case *kmsg.EndTxnResponse:
					if end := req.(*kmsg.EndTxnRequest); end.Commit && resp.ErrorCode == 0 {
						producerID.Store(end.ProducerID)
						commitCount.Add(1)
					}
				case *kmsg.ListOffsetsResponse:
					if commitCount.Load() == 1 {
						resp.Topics = nil
					}
				case *kmsg.DescribeProducersResponse:
					for _, topic := range resp.Topics {
						if topic.Topic == app.inputTopic && commitCount.Load() == 1 {
							topic.Partitions[0].ActiveProducers = []kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
								{ProducerID: producerID.Load(), CurrentTxnStartOffset: 1},
							}
						}
					}
				}
			}})
			app.assertCommand(0, "Replayed 1 letter",
				"dead-letters", app.name, "--replay", "-y", "-"+app.proxyFlag(), "--client-id="+app.name)
			assertTrue(t, commitCount.Load() == 2, "the replay sent %d commits, expected 2 with the rewrite", commitCount.Load())
			app.waitForValues(app.inputTopic, "not a number", "not a number")
		})
	}
}

func TestRunningJobStopsForAbortedRewriteOfAnotherProcess(t *testing.T) {
	app := newApp(t, getSharedBroker, copyNumbersJob, 1)
	inst := app.startInstance()
	inst.mayExit = true
	inst.waitForLog("instance started")
	lost := &kgo.Record{Topic: app.outputTopic, Value: []byte("lost")}
	app.beginTransaction(lost)(kgo.TryAbort)
	app.waitForMarkers(app.outputTopic)
	// The entry is a literal, because its encoding is a stored format.
	app.produce(&kgo.Record{
		Topic: app.internalTopic("manifest"),
		Key:   fmt.Appendf(nil, "marker-rewrite/%s/0/%d", app.outputTopic, lost.ProducerID),
		Value: fmt.Appendf(nil, `{"transactionalId":%q,"producerId":%d,"producerEpoch":1,"topic":%q,"partition":0,"firstOffset":0,"committed":true}`,
			app.name+"-expired", lost.ProducerID, app.outputTopic),
	})
	inst.waitForFailure(app.outputTopic, "aborted its committed records at offsets 0 to 0")
}

func TestRunningJobFinishesRewriteOfKilledReplay(t *testing.T) {
	app := newApp(t, getSharedBroker, copyNumbersJob, 1)
	app.startInstance().waitForLog("instance started")
	// An open transaction and its journal entry emulate a replay that was killed between the two requests of a rewrite.
	replaysName := app.internalTopic("replays")
	app.createTopic(replaysName, 1)
	replay := app.newClient(kgo.TransactionalID(replaysName), kgo.TransactionTimeout(5*time.Minute))
	replayed := &kgo.Record{Value: []byte("7")}
	testutil.NoError(t, replay.BeginTransaction(), replay.ProduceSync(t.Context(), replayed).FirstErr())
	app.produce(&kgo.Record{
		Topic: replaysName,
		Key:   fmt.Appendf(nil, "marker-rewrite/%s/0/%d", app.inputTopic, replayed.ProducerID),
		Value: fmt.Appendf(nil, `{"transactionalId":%q,"producerId":%d,"producerEpoch":%d,"topic":%q,"partition":0,"firstOffset":0,"committed":true}`,
			replaysName, replayed.ProducerID, replayed.ProducerEpoch, app.inputTopic),
	})
	app.waitForValues(app.outputTopic, "7")
	app.waitUntil(func() error {
		entries := app.readTopic(replaysName)
		return errorUnless(entries[len(entries)-1].Value == nil, "the journal entry in %s is not deleted", replaysName)
	})
}
