package sim_test

import (
	"testing"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport/memory"
)

// compactedRun runs the fixture job with compacted repartition topics.
type compactedRun struct {
	*fixtureRun
	// receiver is a stage that has one repartition input, and inputTopic is that input's topic.
	receiver   *plan.Stage
	inputTopic string
}

func startCompactedRun(t *testing.T) *compactedRun {
	r := &compactedRun{fixtureRun: startFixtureRun(t, nil, t.TempDir())}
	t.Cleanup(func() { testutil.NoError(t, r.Close()) })
	r.Plan.FrameCleanup = map[string]plan.FrameCleanup{}
	for _, stage := range r.Plan.Stages {
		for _, in := range stage.Inputs {
			if in.Source == nil {
				r.Plan.FrameCleanup[in.Topic()] = plan.Compacted
			}
		}
		if stage.Source() == nil && len(stage.Inputs) == 1 {
			r.receiver = stage
			r.inputTopic = stage.Inputs[0].Topic()
		}
	}
	return r
}

// restartWithModifiedLog passes each partition to modify, and restarts the job on a new cluster that has the results.
func (r *compactedRun) restartWithModifiedLog(modify func(*memory.Saved)) {
	partitions := r.Log.Save()
	partitionCounts := map[string]int32{}
	for i := range partitions {
		partitionCounts[partitions[i].Topic]++
		modify(&partitions[i])
	}
	testutil.NoError(r.t, r.Close())
	onCommit := r.Log.OnCommit
	r.Sim = testutil.Must(sim.New(r.Plan, partitionCounts, 1, r.Now))
	r.Log.Load(partitions)
	r.Log.OnCommit = onCommit
	r.output = nil
}

func TestLostChangelogAndOffsetsStopReceiverOfCompactedTopic(t *testing.T) {
	for name, test := range map[string]struct {
		isCompacted   bool
		elapsed       time.Duration
		expectedError string
	}{
		"frames and tombstones": {false, 0, "has no checkpoint"},
		"only tombstones":       {true, 0, "has no checkpoint"},
		"expired tombstones":    {true, 2 * memory.TombstoneRetention * time.Millisecond, "committed records before this frame"},
	} {
		t.Run(name, func(t *testing.T) {
			r := startCompactedRun(t)
			r.sendPart(0)
			testutil.NoError(t, r.RunUntilIdle(1000))
			r.Now = r.Now.Add(test.elapsed)
			if test.isCompacted {
				r.Log.Compact(r.inputTopic)
			}
			r.restartWithModifiedLog(func(p *memory.Saved) {
				p.Group = nil
				if p.Topic == r.receiver.ChangelogTopic() {
					p.Records = nil
					p.End = 0
				}
			})
			err := r.RunUntilIdle(1000)
			assertErrorContains(t, err, test.expectedError)
			assertErrorContains(t, err, r.inputTopic)
			if len(r.output) > 0 {
				t.Errorf("got output %q after the loss, expected none", r.output)
			}
		})
	}
}

func TestLostFirstFramesAreDetectedAfterReceiverReopens(t *testing.T) {
	r := startCompactedRun(t)
	for index := range r.receiver.TaskCount() {
		r.Paused[record.Partition{Topic: r.inputTopic, Index: index}] = true
	}
	r.sendPart(0)
	testutil.NoError(t, r.RunUntilIdle(1000))
	deleteFrames := func(p *memory.Saved) {
		if p.Topic == r.inputTopic {
			p.Records = nil
			p.Start = p.End
		}
	}
	r.restartWithModifiedLog(deleteFrames)

	// The receiver commits at the log start offset. It does not read the frames that the sender writes at startup.
	for index := range r.receiver.TaskCount() {
		r.Paused[record.Partition{Topic: r.inputTopic, Index: index}] = true
	}
	testutil.NoError(t, r.RunUntilIdle(1000))
	clear(r.Paused)
	testutil.NoError(t, r.Restart())
	r.sendPart(1)
	err := r.RunUntilIdle(1000)
	assertErrorContains(t, err, "committed records before this frame")
	assertErrorContains(t, err, r.inputTopic)
}

func TestSenderThatIsRemovedAndAddedAgainReportsNoLoss(t *testing.T) {
	r := startCompactedRun(t)
	input := r.receiver.Inputs[0]
	senders := input.Senders
	input.Senders = nil
	r.sendPart(0)
	testutil.NoError(t, r.RunUntilIdle(1000))
	input.Senders = senders
	testutil.NoError(t, r.Restart())
	r.sendPart(1)
	testutil.NoError(t, r.RunUntilIdle(1000))
}
