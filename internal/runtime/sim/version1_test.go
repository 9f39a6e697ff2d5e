package sim_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func assertErrorContains(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one that contains %q", err, part)
	}
}

func resolveJob(job *topology.Job, partitions map[string]int32, old *plan.Manifest) (*plan.Plan, error) {
	p, err := plan.Build((*graph.Job)(job), plan.Options{MayEnd: true})
	if err != nil {
		return nil, err
	}
	err = p.Resolve(partitions, old)
	return p, err
}

func TestVersion1ManifestIsUpgradedAtFirstStart(t *testing.T) {
	r := resumeFixture(t, "testdata/1", false, func(string, *record.Record) {})
	defer r.Close()
	manifest, err := plan.ParseManifest(r.Manifest.Bytes())
	testutil.NoError(t, err)
	// The first release reads only version 1, and so cannot ignore stored names.
	if manifest.Version != 2 || manifest.Job != "stored" {
		t.Fatalf("the manifest has version %d and job %q, want 2 and \"stored\"", manifest.Version, manifest.Job)
	}
	type renamedVisit struct {
		User  string
		Count int64
		At    time.Time
	}
	job := topology.NewJob("stored")
	kafkaio.Read(job, "visits", codec.JSON[renamedVisit]).
		KeyBy(func(v renamedVisit) string { return v.User }).
		Count()
	_, err = resolveJob(job, nil, manifest)
	assertErrorContains(t, err, `job.RenameField[renamedVisit]("N", "Count")`)

	job = topology.NewJob("ored")
	kafkaio.Read(job, "visits", codec.String)
	p, err := plan.Build((*graph.Job)(job), plan.Options{Prefix: "st", MayEnd: true})
	testutil.NoError(t, err)
	assertErrorContains(t, p.Resolve(nil, manifest), `job "ored" and job "stored" both need topic "stored-manifest"`)
}

// downgradeManifest removes what version 1 did not record.
func downgradeManifest(m *plan.Manifest) {
	m.Version = 1
	m.Job = ""
	for i, s := range m.Stages {
		m.Stages[i].FileSinks = nil
		for j, in := range s.Inputs {
			if in.Codec == "JSON" {
				s.Inputs[j].Shape = nil
				s.Inputs[j].History = nil
			}
		}
		for _, op := range s.Operators {
			for j, st := range op.States {
				op.States[j].Parts = nil
				if st.Codec == "JSON" {
					op.States[j].Shape = nil
					op.States[j].History = nil
				}
			}
		}
	}
}

// Version 1 has no shape for JSON, nor for the sides of a window join.
func TestFieldsWithNoRecordedShapeAreRenamedAtTheFirstStart(t *testing.T) {
	for _, usesJSON := range []bool{false, true} {
		u := &upgradeRun{coverage: map[string]bool{}}
		first := &upgradeRelease{
			variant:   rowVariants[0],
			operators: []string{"window-join", "states", "sessions"},
			usesJSON:  usesJSON,
		}
		first.fieldIDs = [siteCount]map[string]int{{"A": 1, "B": 2}, {"X": 3, "Y": 4}, {"A": 5, "B": 6, "C": 7}, {"A": 8}}
		second := new(*first)
		second.index = 1
		second.declarations = []fieldDeclaration{
			{rowSite, "A", "B"},
			{rowSite, "B", "A"},
			{embeddedSite, "Y", ""},
			{embeddedSite, "X", "Y"},
			{treeSite, "A", ""},
		}
		second.fieldIDs = [siteCount]map[string]int{{"A": 2, "B": 1}, {"X": 9, "Y": 3}, first.fieldIDs[leafSite], {"A": 10}}
		u.releases = []*upgradeRelease{first, second}
		p, err := u.resolvePlan(first, nil, nil)
		testutil.NoError(t, err)
		u.Sim, err = sim.New(p, upgradePartitions, 1, time.Unix(1e9, 0))
		testutil.NoError(t, err)
		var observations [][]byte
		u.Log.OnCommit = func(p record.Partition, rec record.Record) {
			if p.Topic == "observations" {
				observations = append(observations, rec.Value)
			}
		}
		for id := range upgradeRowCount {
			value, err := json.Marshal(id)
			testutil.NoError(t, err)
			u.Log.Append(&record.Outgoing{Topic: "in", Time: record.NoTime, Value: value})
		}
		testutil.NoError(t, u.RunUntilIdle(1000))
		downgradeManifest(u.Manifest)
		p, err = u.resolvePlan(second, second.declarations, u.Manifest)
		testutil.NoError(t, err)
		testutil.NoError(t, u.Deploy(p))
		u.EndSources()
		testutil.NoError(t, u.RunUntilIdle(1000))
		testutil.NoError(t, u.checkObservations(observations))
		testutil.NoError(t, u.Close())
		for _, operator := range first.operators {
			if !u.coverage[operator] {
				t.Errorf("operator %s held no row during the upgrade", operator)
			}
		}
	}
}

func TestFileSinkOfVersion1ManifestLosesNoHiddenPart(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "out")
	partitions := map[string]int32{"in": 1}
	resolve := func(old *plan.Manifest, declare func(*topology.Job, topology.Stream[string])) *plan.Plan {
		job := topology.NewJob("job")
		declare(job, kafkaio.Read(job, "in", codec.String))
		p, err := resolveJob(job, partitions, old)
		testutil.NoError(t, err)
		return p
	}
	// The sink that is kept comes second, so removing the first changes its position.
	keptDirectory := t.TempDir()
	withoutSink := func(_ *topology.Job, in topology.Stream[string]) { fileio.Write(in, keptDirectory, codec.String) }
	withSink := func(job *topology.Job, in topology.Stream[string]) {
		fileio.Write(in, directory, codec.String)
		withoutSink(job, in)
	}
	s, err := sim.New(resolve(nil, withSink), partitions, 1, time.Unix(1e9, 0))
	testutil.NoError(t, err)
	defer s.Close()
	s.Log.Append(&record.Outgoing{Topic: "in", Time: record.NoTime, Value: []byte("7")})
	testutil.NoError(t, s.RunUntilIdle(100))

	downgradeManifest(s.Manifest)
	testutil.NoError(t, s.Deploy(resolve(s.Manifest, withoutSink)))
	assertErrorContains(t, s.RunUntilIdle(100), "run this version once with that sink")
	testutil.NoError(t, s.Deploy(resolve(s.Manifest, withSink)))
	testutil.NoError(t, s.RunUntilIdle(100))

	testutil.NoError(t, os.Rename(directory, directory+".unmounted"))
	assertErrorContains(t, s.Deploy(resolve(s.Manifest, withoutSink)), "job.DropSink(")
	pending := s.Manifest
	testutil.NoError(t, s.Deploy(resolve(pending, func(job *topology.Job, in topology.Stream[string]) {
		withoutSink(job, in)
		job.DropSink(directory)
	})))
	testutil.NoError(t, os.Rename(directory+".unmounted", directory))
	s.Manifest = pending
	testutil.NoError(t, s.Deploy(resolve(pending, withoutSink)))
	s.EndSources()
	testutil.NoError(t, s.RunUntilIdle(100))
	for _, directory := range []string{directory, keptDirectory} {
		if ids, err := readPublishedIDs(directory); err != nil || !slices.Equal(ids, []int{7}) {
			t.Errorf("%s holds %v, want [7]; the error is %v", directory, ids, err)
		}
	}
}
