package sim_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/deadletter"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/runtime/task"
	"github.com/millrace-go/millrace/topology"
)

var (
	firstSeed     = flag.Uint64("seed", 1, "the first seed")
	seedCountFlag = flag.Uint64("seeds", 400, "how many seeds to run")
)

// TestSimulation runs random jobs through random faults, and compares their output with a sequential model.
func TestSimulation(t *testing.T) {
	if testing.Short() {
		*seedCountFlag = min(*seedCountFlag, 20)
	}
	coverage := map[string]bool{}
	for seed := *firstSeed; seed < *firstSeed+*seedCountFlag; seed++ {
		m := selectRunMode(seed)
		g, err := simulateSeed(seed, m, plan.Trimmed)
		if err != nil {
			t.Fatalf("seed %d: %s: %v\nthe job:\n  %s\nrepeat with: go test ./internal/runtime/sim -run Simulation -seed %d -seeds 1 -features=%s",
				seed, m, err, strings.Join(g.steps, "\n  "), seed, *forcedFeatures)
		}
		maps.Copy(coverage, g.coverage)
	}
	if *seedCountFlag >= 400 && !coverage["rescale"] {
		t.Error("no job was rescaled")
	}
	for _, op := range slices.AppendSeq(slices.Clone(operators), maps.Values(featureOperators)) {
		if *seedCountFlag >= 400 && *forcedFeatures == "" && !coverage[op.name] {
			t.Errorf("no job used %s", op.name)
		}
	}
}

// TestCompactedRepartitions is TestSimulation with tombstones in place of trimming, for a quarter of the seeds.
func TestCompactedRepartitions(t *testing.T) {
	seedCount := (*seedCountFlag + 3) / 4
	if testing.Short() {
		seedCount = min(seedCount, 5)
	}
	for seed := *firstSeed; seed < *firstSeed+seedCount; seed++ {
		if g, err := simulateSeed(seed, selectRunMode(seed), plan.Compacted); err != nil {
			t.Fatalf("seed %d: %v\nthe job:\n  %s", seed, err, strings.Join(g.steps, "\n  "))
		}
	}
}

// selectRunMode returns the mode for seed. Even seeds generate jobs whose results must be the same in all modes.
func selectRunMode(seed uint64) runMode {
	if seed%2 != 0 {
		return replayMode
	}
	return []runMode{replayMode, liveMode, batchMode}[seed/6%3]
}

// checkFramesDeleted returns an error if a compacted repartition topic of an idle job has a frame after compaction.
func checkFramesDeleted(s *sim.Sim) error {
	for topic := range s.Plan.FrameCleanup {
		s.Log.Compact(topic)
		for i := range int32(s.Log.PartitionCount(topic)) {
			start := record.Position{Topic: topic, Index: i}
			records, err := s.Log.Read(start, math.MaxInt)
			if err != nil {
				return err
			}
			if j := slices.IndexFunc(records, func(r record.Record) bool { return r.Value != nil }); j >= 0 {
				return fmt.Errorf("%v has no tombstone for the frame at offset %d", start.Partition, records[j].Offset)
			}
		}
	}
	return nil
}

// runMode is how a job receives and processes its input.
type runMode string

const (
	replayMode runMode = "replayed" // all input exists at startup
	liveMode   runMode = "live"     // input arrives while the job runs
	batchMode  runMode = "batch"
)

// maxIdleSteps is the number of steps per task without committed output or state after which a job counts as idle.
const maxIdleSteps = 60

func simulateSeed(seed uint64, m runMode, cleanup plan.FrameCleanup) (*generator, error) {
	r := rand.New(rand.NewPCG(seed, 0))
	job := topology.NewJob("sim")
	g := generateJob(job, r, m, seed%2 == 0)
	build := func(old *plan.Manifest) (*plan.Plan, error) {
		p, err := plan.Build((*graph.Job)(job), plan.Options{MayEnd: true, Batch: m == batchMode, NoCombiners: seed%3 == 0})
		if err != nil {
			return nil, err
		}
		for _, stage := range p.Stages {
			if old != nil {
				stage.Parallelism = 0 // as if the job's code had followed the rescale
			}
		}
		if err := p.Resolve(g.partitions, old); err != nil {
			return nil, err
		}
		p.FrameCleanup = map[string]plan.FrameCleanup{}
		for _, topic := range p.InternalTopics() {
			if topic.Role == plan.Repartition && cleanup != plan.Trimmed {
				p.FrameCleanup[topic.Name] = cleanup
			}
		}
		return p, nil
	}
	p, err := build(nil)
	if err != nil {
		return g, err
	}
	s, err := sim.New(p, g.partitions, 1+r.IntN(3), startTime)
	if err != nil {
		return g, err
	}
	defer s.Close()
	s.Limits = task.Limits{
		EpochBytes:     200 << r.IntN(8),
		CacheBytes:     400 << r.IntN(8),
		FilterBytes:    8 << 10 * r.IntN(3),
		Records:        []int{3, 20, math.MaxInt}[r.IntN(3)],
		AlignmentBytes: 200 << r.IntN(8),
	}
	if g.features[interrupts] {
		s.WorkPerEpoch = 2 << r.IntN(6)
		g.countWork = s.CountWork
	}
	got := map[string][]record.Record{}
	idleSteps := 0
	s.Log.OnCommit = func(p record.Partition, rec record.Record) {
		got[p.Topic] = append(got[p.Topic], rec)
		// Ignore checkpoints and watermark-only frames, which a task commits whenever it reopens.
		if len(rec.Key) > len(changelog.CheckpointKey) || !strings.HasPrefix(p.Topic, "sim-") {
			idleSteps = 0
		}
	}
	var pendingInput []record.Outgoing
	for _, o := range g.input {
		if m == liveMode && strings.HasPrefix(o.Topic, "in") {
			pendingInput = append(pendingInput, o)
		} else {
			s.Log.Append(&o)
		}
	}
	taskCount := len(p.Tasks())
	steps := 400 * taskCount
	faultEvery := 20<<r.IntN(5)*taskCount/4 + 10
	for i, endAt := 0, r.IntN(steps); i < steps; i++ {
		// Faults in an idle job test nothing, so advance to the end of input, or stop if that has passed.
		idleSteps++
		if idleSteps > maxIdleSteps*taskCount && len(pendingInput) == 0 {
			if i > endAt {
				break
			}
			endAt = i
			idleSteps = 0
		}
		for len(pendingInput) > 0 && r.IntN(max(endAt-i, 0)+1) < len(pendingInput) {
			s.Log.Append(&pendingInput[0])
			pendingInput = pendingInput[1:]
		}
		if i == endAt {
			s.EndSources()
		}
		if m != batchMode && r.IntN(steps/2) == 0 {
			if err := rescaleRandomStage(s, r, g, build); err != nil {
				return g, fmt.Errorf("rescaling: %w", err)
			}
		}
		if err := s.RunRandomStep(r, faultEvery); err != nil {
			return g, err
		}
	}
	if err := s.RunUntilIdle(1 << 17); err != nil {
		return g, err
	}
	if deadLetters := got[p.DeadLetterTopic()]; len(deadLetters) != g.deadLetterCount {
		return g, fmt.Errorf("%d dead letters, want %d; their causes:\n%s",
			len(deadLetters), g.deadLetterCount, formatCauses(deadLetters))
	}
	for _, topic := range slices.Sorted(maps.Keys(g.outputs)) {
		if err := compareWithModel(g.outputs[topic], got[topic]); err != nil {
			return g, fmt.Errorf("topic %s: %w", topic, err)
		}
	}
	return g, checkFramesDeleted(s)
}

func formatCauses(deadLetters []record.Record) string {
	causes := map[string]bool{}
	for _, r := range deadLetters {
		_, headers := deadletter.SplitHeaders(r.Headers)
		causes[headers.GetString("operator")+": "+headers.GetString("error")] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(causes)), "\n")
}

// rescaleRandomStage gives a random stage a random task count. It does nothing if it draws a source or global stage.
func rescaleRandomStage(s *sim.Sim, r *rand.Rand, g *generator, build func(*plan.Manifest) (*plan.Plan, error)) error {
	stage := s.Plan.Stages[r.IntN(len(s.Plan.Stages))]
	taskCount := 1 + r.Int32N(4)
	if stage.Source() != nil || slices.ContainsFunc(stage.Inputs, func(in *plan.Input) bool {
		return in.Node.Route == graph.ToGlobal
	}) {
		return nil
	}
	g.steps = append(g.steps, fmt.Sprintf("rescale %s from %d to %d", stage.Name, stage.TaskCount(), taskCount))
	g.coverage["rescale"] = true
	if err := s.Rescale(stage.Name, taskCount); err != nil {
		return err
	}
	p, err := build(s.Manifest)
	if err != nil {
		return err
	}
	return s.Deploy(p)
}

func compareWithModel(want model, written []record.Record) error {
	var got []modelRecord
	for _, w := range written {
		r := modelRecord{key: string(w.Key)}
		if err := json.Unmarshal(w.Value, &r.event); err != nil {
			return err
		}
		got = append(got, r)
	}
	wantRecords := slices.Clone(want.records)
	for _, records := range []*[]modelRecord{&wantRecords, &got} {
		slices.SortStableFunc(*records, func(a, b modelRecord) int {
			switch want.order {
			case totallyOrdered, orderedByKey:
				return cmp.Compare(a.key, b.key)
			case orderedByName:
				return cmp.Compare(a.Name, b.Name)
			}
			return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.Name, b.Name),
				cmp.Compare(a.Value, b.Value), cmp.Compare(a.At, b.At))
		})
		if want.lastOnly {
			slices.Reverse(*records)
			*records = slices.CompactFunc(*records, func(a, b modelRecord) bool { return a.key == b.key })
		}
	}
	for i := range min(len(wantRecords), len(got)) {
		if wantRecords[i].key != got[i].key || wantRecords[i].event != got[i].event {
			return fmt.Errorf("record %d is %q %+v, want %q %+v (%d records, want %d)", i, got[i].key,
				got[i].event, wantRecords[i].key, wantRecords[i].event, len(got), len(wantRecords))
		}
	}
	if len(got) != len(wantRecords) {
		return fmt.Errorf("%d records, want %d", len(got), len(wantRecords))
	}
	return nil
}
