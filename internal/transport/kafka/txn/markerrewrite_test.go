package txn

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/testutil"
)

// killCommitter closes the producers without the final sweep.
func (f *fixture) killCommitter() {
	f.committer.stopSweeps()
	f.committer.stopSweeps = nil
	f.committer.sweeps.Wait()
	f.committer.Close()
}

func (f *fixture) restartCommitter() error {
	f.committer = f.newCommitter("")
	if err := f.committer.FinishRewrites(f.t.Context()); err != nil {
		return err
	}
	return f.committer.Open(f.t.Context())
}

func (f *fixture) assertJournalSize(expected int) {
	f.t.Helper()
	if entries := testutil.Must(f.committer.readJournal(f.t.Context())); len(entries) != expected {
		f.t.Errorf("the journal has the entries %v, expected %d", entries, expected)
	}
}

func (f *fixture) assertNotRepaired(err error, expectedPhrases ...string) {
	f.t.Helper()
	if !errors.Is(err, ErrMarkerNotRepaired) || !retry.IsFatal(err) {
		f.t.Fatalf("got error %v, expected the fatal error %v", err, ErrMarkerNotRepaired)
	}
	for _, phrase := range expectedPhrases {
		if !strings.Contains(err.Error(), phrase) {
			f.t.Errorf("got error %v, expected it to contain %q", err, phrase)
		}
	}
}

// killDuringRewrite loses a commit marker, and kills the committer between the two requests of the rewrite.
func (f *fixture) killDuringRewrite() *lostMarker {
	marker := f.commitAndLoseMarker()
	marker.rejectsRewrite.Store(true)
	f.waitUntil("the rewrite has begun", marker.isRewriting.Load)
	f.killCommitter()
	marker.rejectsRewrite.Store(false)
	f.assertJournalSize(1)
	return marker
}

func TestInterruptedRewriteIsFinishedAfterRestart(t *testing.T) {
	f := newFixture(t)
	marker := f.killDuringRewrite()
	testutil.NoError(t, f.restartCommitter())
	if !marker.isCommitted.Load() {
		t.Error("the commit marker was not rewritten")
	}
	f.assertJournalSize(0)
	testutil.NoError(t, f.commit(outputTopic), f.commit(outputTopic))
}

func TestFenceAbsentFinishesInterruptedRewrite(t *testing.T) {
	f := newFixture(t)
	marker := f.killDuringRewrite()
	f.observe(kmsg.InitProducerID, func(req kmsg.Request) {
		if id := req.(*kmsg.InitProducerIDRequest).TransactionalID; id != nil {
			t.Errorf("transactional id %s was fenced", *id)
		}
	})
	f.newCommitter("").FenceAbsent(t.Context(), nil)
	if !marker.isCommitted.Load() {
		t.Error("the commit marker was not rewritten")
	}
}

func TestRewriteWithExpiredEpochIsRepeatedIfTransactionIsOpen(t *testing.T) {
	f := newFixture(t)
	marker := f.killDuringRewrite()
	fenced := testutil.Must(NewFenceRequest(firstTransactionalID).RequestWith(t.Context(), f.committer.Client))
	marker.minRewriteEpoch.Store(int32(fenced.ProducerEpoch))
	testutil.NoError(t, f.restartCommitter())
	if !marker.isCommitted.Load() {
		t.Error("the commit marker was not rewritten")
	}
	f.assertJournalSize(0)
}

func TestRewriteWithExpiredEpochStopsJobUnlessRecordsAreCommitted(t *testing.T) {
	for name, test := range map[string]struct {
		outcome        kgo.TransactionEndTry
		isReadDenied   bool
		expectedPhrase string
	}{
		"committed":    {outcome: kgo.TryCommit},
		"aborted":      {outcome: kgo.TryAbort, expectedPhrase: "has aborted its committed records at offsets 0 to 2"},
		"without Read": {outcome: kgo.TryAbort, isReadDenied: true, expectedPhrase: "needs Read on the topic"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ctx := t.Context()
			owner := testutil.Must(kgo.NewClient(kgo.SeedBrokers(f.cluster.ListenAddrs()...),
				kgo.TransactionalID("owner"), kgo.DefaultProduceTopic(outputTopic)))
			defer owner.Close()
			testutil.NoError(t, owner.BeginTransaction(), owner.ProduceSync(ctx, &kgo.Record{}, &kgo.Record{}, &kgo.Record{}).FirstErr())
			producerID, epoch, err := owner.ProducerID(ctx)
			testutil.NoError(t, err, owner.EndTransaction(ctx, test.outcome))
			testutil.Must(NewFenceRequest("owner").RequestWith(ctx, f.committer.Client))
			rewrite := &markerRewrite{TransactionalID: "owner", ProducerID: producerID, Epoch: epoch, Topic: outputTopic, IsCommitted: true}
			testutil.NoError(t, f.committer.saveRewrite(ctx, rewrite))
			if test.isReadDenied {
				f.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: outputTopic, Err: kerr.TopicAuthorizationFailed, Count: -1})
			}
			if test.expectedPhrase != "" {
				for range 2 {
					f.assertNotRepaired(f.restartCommitter(), `topic "output" partition 0 offset 0`, test.expectedPhrase, rewrite.formatKey())
				}
				testutil.NoError(t, f.committer.writeJournal(ctx, rewrite.formatKey(), nil))
			}
			testutil.NoError(t, f.restartCommitter())
			f.assertJournalSize(0)
		})
	}
}

func TestLostMarkerAtEpochOverflowStopsJob(t *testing.T) {
	const lastEpoch = math.MaxInt16 - 1
	for name, epoch := range map[string]int16{"in the commit": lastEpoch, "in the repair": lastEpoch - 1} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for p := f.committer.producers[0]; p.epoch < epoch; {
				testutil.NoError(t, p.initProducerID(t.Context(), p.transactionTimeout))
			}
			f.commitAndLoseMarker()
			var err error
			f.waitUntil("a commit fails", func() bool {
				err = f.commit()
				return err != nil
			})
			expectedPhrases := []string{`topic "output" partition 0 offset 0`, "still open (committed=true)"}
			f.assertNotRepaired(err, expectedPhrases...)
			f.killCommitter()
			f.assertNotRepaired(f.restartCommitter(), expectedPhrases...)
		})
	}
}

func TestExclusiveCommitterRewritesLostMarker(t *testing.T) {
	for name, commitCount := range map[string]int{"at close": 1, "before the next commit": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			committer := f.newCommitter("replay")
			testutil.NoError(t, committer.Open(t.Context()))
			marker := f.loseNextMarker()
			for range commitCount {
				testutil.NoError(t, commitOneRecord(t, committer))
			}
			testutil.NoError(t, committer.VerifyAndClose())
			if !marker.isCommitted.Load() {
				t.Error("the commit marker was not rewritten")
			}
		})
	}
}

func TestFencedExclusiveCommitterDoesNotFenceItsSuccessor(t *testing.T) {
	f := newFixture(t)
	first, second := f.newCommitter("replay"), f.newCommitter("replay")
	testutil.NoError(t, first.Open(t.Context()), second.Open(t.Context()), commitOneRecord(t, second))
	if err := commitOneRecord(t, first); !retry.IsFatal(err) {
		t.Errorf("got error %v, expected a fatal one", err)
	}
	testutil.NoError(t, commitOneRecord(t, second))
}

func commitOneRecord(t *testing.T, committer *Committer) error {
	return committer.CommitRecords(t.Context(), &record.Buffer{}, record.Outgoing{Topic: outputTopic, Time: record.NoTime})
}
