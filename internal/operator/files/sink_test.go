package files_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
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

// readParts returns the text of each published file in dir, and the names of the hidden files.
func readParts(t *testing.T, dir string) (parts map[string]string, hidden []string) {
	parts = map[string]string{}
	entries, _ := os.ReadDir(dir) // the directory may not exist yet
	for _, e := range entries {
		if e.Name()[0] == '.' {
			hidden = append(hidden, e.Name())
			continue
		}
		b, err := os.ReadFile(filepath.Join(dir, e.Name()))
		testutil.NoError(t, err)
		if strings.HasSuffix(e.Name(), ".gz") {
			r, err := gzip.NewReader(bytes.NewReader(b))
			testutil.NoError(t, err)
			b, err = io.ReadAll(r)
			testutil.NoError(t, err)
		}
		parts[e.Name()] = string(b)
	}
	return parts, hidden
}

func TestSinkIsExactlyOnceThroughFaults(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runSinkWithFaults(t, seed) })
	}
}

func runSinkWithFaults(t *testing.T, seed uint64) {
	type row struct{ Text string }
	r := rand.New(rand.NewPCG(seed, 0))
	dir := t.TempDir()
	job := topology.NewJob("job")
	rows := kafkaio.Read(job, "in", codec.String).Map(func(s string) row { return row{s} })
	fileio.WriteCSV(rows, dir, []fileio.Option{fileio.Gzip()}[:seed%2]...)
	// An unbounded job finishes its parts by their age.
	isBounded := seed%4 < 2
	partitions := map[string]int32{"in": 2}
	p, err := plan.Build((*graph.Job)(job), plan.Options{MayEnd: isBounded})
	testutil.NoError(t, err)
	testutil.NoError(t, p.Resolve(partitions, nil))
	s, err := sim.New(p, partitions, 2, time.Unix(1e9, 0))
	testutil.NoError(t, err)
	defer s.Close()
	s.Limits.Records = pickRandom(r, 3, math.MaxInt)

	var want, got []string
	published := map[string]string{}
	checkPublishedParts := func() (hidden []string) {
		parts, hidden := readParts(t, dir)
		for name, text := range published {
			if parts[name] != text {
				t.Fatalf("%s changed after it was published", name)
			}
		}
		published = parts
		return hidden
	}
	for i := range 900 {
		if i < 700 && r.IntN(5) == 0 {
			want = append(want, fmt.Sprintf("%04d", i))
			s.Log.Append(&record.Outgoing{Topic: "in", Route: record.Route(r.IntN(2)), Time: record.NoTime, Value: []byte(want[len(want)-1])})
		}
		if i == 700 && isBounded {
			s.EndSources()
		}
		testutil.NoError(t, s.RunRandomStep(r, 20))
		if i%100 == 0 {
			s.Now = s.Now.Add(time.Minute)
			checkPublishedParts()
		}
	}
	for range 2 {
		testutil.NoError(t, s.RunUntilIdle(1<<16))
		s.Now = s.Now.Add(2 * time.Minute)
	}
	if hidden := checkPublishedParts(); len(hidden) > 0 {
		t.Errorf("hidden files are left: %q", hidden)
	}
	for text := range maps.Values(published) {
		lines := strings.Fields(text)
		if lines[0] != "Text" || !slices.IsSorted(lines[1:]) {
			t.Errorf("a part lacks its header or is out of order: %q", lines)
		}
		got = append(got, lines[1:]...)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
