package sim_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport/memory"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

var newFixture = flag.String("new-fixture", "", "record what this release stores in a new subdirectory of testdata")

type visit struct {
	User string
	N    int64
	At   time.Time
}

// newFixtureJob uses every state layout. The fixtures were recorded with it, so only additions are allowed.
func newFixtureJob() *topology.Job {
	job := topology.NewJob("stored")
	visits := kafkaio.Read(job, "visits", codec.JSON[visit]).
		WithEventTime(func(v visit) time.Time { return v.At }, time.Second, topology.NeverIdle())
	keyed := func() topology.KeyedStream[string, visit] {
		return visits.KeyBy(func(v visit) string { return v.User })
	}
	names := kafkaio.Read(job, "names", codec.String).Broadcast().FoldBroadcast(func(m *statestore.Map[string, string], name string) error {
		m.Set(strings.ToLower(name), name)
		return nil
	})
	processed := keyed().ProcessBroadcast(names, func(c *topology.KeyedContext[string, string], names statestore.View[string, string]) func(visit) error {
		last := statestore.NewValue[visit](c, "last").WithEventTTL(time.Hour)
		all := statestore.NewList[int64](c, "all")
		odd := statestore.NewMap[int64, int](c, "odd")
		timer := c.EventTimer("later", func(at time.Time) error {
			name, _ := names.Lookup(c.Key())
			c.Emit(fmt.Sprint(name, at.Unix(), last.Get().N, slices.Collect(all.All()), odd.Get(0), odd.Get(1)))
			return nil
		})
		return func(v visit) error {
			last.Set(v)
			all.Append(v.N)
			odd.Set(v.N%2, odd.Get(v.N%2)+1)
			timer.Set(v.At.Add(time.Minute))
			return nil
		}
	})
	kafkaio.Write(processed, "process", codec.String)
	kafkaio.Write(keyed().Count(), "count", codec.JSON)
	kafkaio.Write(keyed().Window(topology.Sliding(20*time.Second, 10*time.Second)).Count().WithName("sliding"),
		"sliding", codec.JSON)
	kafkaio.Write(keyed().Window(topology.Session(5*time.Second)).Count().WithName("sessions"), "sessions", codec.JSON)
	joined := keyed().Interval(keyed(), time.Second, 9*time.Second).LeftJoin(func(a visit, b *visit) []*visit {
		return []*visit{&a, b}
	})
	kafkaio.Write(joined, "join", codec.JSON)
	return job
}

// fixtureRun runs the fixture job on one instance. Its input has three parts: when the fixture is recorded, the first
// is processed, the second is in the repartition topics, and the third has not been sent.
type fixtureRun struct {
	*sim.Sim
	t      *testing.T
	log    bytes.Buffer
	output []string
}

func startFixtureRun(t *testing.T, old *plan.Manifest, storeDir string) *fixtureRun {
	partitions := map[string]int32{"visits": 1, "names": 1}
	p, err := plan.Build((*graph.Job)(newFixtureJob()), plan.Options{MayEnd: true})
	testutil.NoError(t, err)
	for _, s := range p.Stages[2:] {
		if s.Source() == nil {
			s.Parallelism = 2
		}
	}
	testutil.NoError(t, p.Resolve(partitions, old))
	for _, sink := range p.Sinks() {
		partitions[sink] = 1
	}
	r := &fixtureRun{t: t}
	r.Sim, err = sim.New(p, partitions, 1, time.Unix(2e9, 0))
	testutil.NoError(t, err)
	r.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	db, err := backend.Open(storeDir, 4<<20, r.Logger)
	testutil.NoError(t, err)
	testutil.NoError(t, r.ReplaceDB(db))
	r.Log.OnCommit = func(at record.Partition, rec record.Record) {
		if !strings.HasPrefix(at.Topic, "stored-") || at.Topic == p.DeadLetterTopic() {
			r.output = append(r.output, fmt.Sprintf("%s %s %s", at.Topic, rec.Key, rec.Value))
		}
	}
	return r
}

func (r *fixtureRun) sendPart(part int64) {
	for n := 12 * part; n < 12*part+12; n++ {
		value, err := json.Marshal(visit{[]string{"ada", "bo", "cy", "ada", "di"}[n%5], n, time.Unix(1e9+n, 0).UTC()})
		testutil.NoError(r.t, err)
		r.Log.Append(&record.Outgoing{Topic: "visits", Value: value, Time: record.NoTime})
	}
}

// runFirstParts processes the first part of the input, and runs only the source stages on the second.
func (r *fixtureRun) runFirstParts() {
	for _, name := range []string{"Ada", "Bo", "Cy"} {
		r.Log.Append(&record.Outgoing{Topic: "names", Value: []byte(name), Time: record.NoTime})
	}
	r.sendPart(0)
	testutil.NoError(r.t, r.RunUntilIdle(1000))
	for _, id := range r.Plan.Tasks() {
		for _, p := range r.Plan.Stage(id.Stage).OffsetCommitPartitions(id.Partition) {
			r.Paused[p] = r.Plan.Stage(id.Stage).Source() == nil
		}
	}
	r.sendPart(1)
	testutil.NoError(r.t, r.RunUntilIdle(1000))
	clear(r.Paused)
}

func (r *fixtureRun) runLastPart() (output string, err error) {
	defer r.Close()
	r.output = nil
	r.sendPart(2)
	r.EndSources()
	err = r.RunUntilIdle(1000)
	slices.Sort(r.output)
	return strings.Join(r.output, "\n") + "\n", err
}

// recordFixture saves the topics, manifest and store of a run that stops after two parts, and the remaining output of
// an uninterrupted run.
func recordFixture(t *testing.T, dir string) {
	testutil.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	testutil.NoError(t, os.Mkdir(dir, 0o755))
	r := startFixtureRun(t, nil, filepath.Join(dir, "pebble"))
	uninterrupted := startFixtureRun(t, nil, t.TempDir())
	r.runFirstParts()
	uninterrupted.runFirstParts()
	want, err := uninterrupted.runLastPart()
	testutil.NoError(t, err)
	log, err := json.Marshal(r.Log.Save())
	testutil.NoError(t, err)
	testutil.NoError(t, r.Close())
	for name, b := range map[string][]byte{"log.json": log, "manifest.json": r.Manifest.Bytes(), "rest.txt": []byte(want)} {
		testutil.NoError(t, os.WriteFile(filepath.Join(dir, name), b, 0o644))
	}
}

func resumeFixture(t *testing.T, dir string, withDisk bool, modify func(topic string, r *record.Record)) *fixtureRun {
	read := func(name string) []byte {
		b, err := os.ReadFile(filepath.Join(dir, name))
		testutil.NoError(t, err)
		return b
	}
	manifest, err := plan.ParseManifest(read("manifest.json"))
	testutil.NoError(t, err)
	var log []memory.Saved
	testutil.NoError(t, json.Unmarshal(read("log.json"), &log))
	for _, p := range log {
		for i := range p.Records {
			modify(p.Topic, &p.Records[i])
		}
	}
	storeDir := t.TempDir()
	if withDisk {
		testutil.NoError(t, os.CopyFS(storeDir, os.DirFS(filepath.Join(dir, "pebble"))))
	}
	r := startFixtureRun(t, manifest, storeDir)
	r.Log.Load(log)
	return r
}

func TestStoredDataOfEachReleaseIsResumed(t *testing.T) {
	if *newFixture != "" {
		recordFixture(t, filepath.Join("testdata", *newFixture))
	}
	wantFiles, _ := filepath.Glob("testdata/*/rest.txt")
	if len(wantFiles) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, file := range wantFiles {
		want, err := os.ReadFile(file)
		testutil.NoError(t, err)
		for _, withDisk := range []bool{false, true} {
			r := resumeFixture(t, filepath.Dir(file), withDisk, func(topic string, r *record.Record) {
				// Make the changelogs unreadable, so that only the local state store can give the expected output.
				r.IsGap = withDisk && strings.HasSuffix(topic, "-changelog")
			})
			if got, err := r.runLastPart(); err != nil || got != string(want) {
				t.Errorf("%s, withDisk=%v: got error %v and output:\n%s%s", file, withDisk, err, got, &r.log)
			}
		}
	}
}

func TestNewerFormatVersionIsRejected(t *testing.T) {
	for want, part := range map[string]func(topic string, r *record.Record) []byte{
		"the checkpoint has format version 99": func(_ string, r *record.Record) []byte {
			return bytesIf(string(r.Key) == changelog.CheckpointKey, r.Value)
		},
		"frame has format version 99": func(topic string, r *record.Record) []byte {
			return bytesIf(strings.HasSuffix(topic, "-repartition"), r.Value)
		},
		"the changelog entry has format 99": func(topic string, r *record.Record) []byte {
			return bytesIf(strings.HasSuffix(topic, "count-changelog") && len(r.Key) > 1, r.Value)
		},
		"the changelog key has layout 99": func(topic string, r *record.Record) []byte {
			return bytesIf(strings.HasSuffix(topic, "count-changelog") && len(r.Key) > 1, r.Key)
		},
	} {
		r := resumeFixture(t, "testdata/1", false, func(topic string, r *record.Record) { copy(part(topic, r), []byte{99}) })
		if _, err := r.runLastPart(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one that contains %q", err, want)
		}
	}
}

func bytesIf(ok bool, b []byte) []byte {
	if ok {
		return b
	}
	return nil
}
