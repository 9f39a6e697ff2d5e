//go:build integration

package sim_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/internal/testutil"
)

// A mutant is a fault of a kind that stream processors have had. It replaces original, in a file under internal/, with
// replacement, in which ON is true only while the mutant is enabled. One build therefore serves all mutants.
type mutant struct {
	name, file, original, replacement string
	// feature, if not empty, is the only one that the simulation draws, so that it needs fewer seeds.
	feature feature
}

var mutants = []mutant{
	{"restore stops short of an open transaction", "runtime/task/recover.go",
		"r.storePosition.Offset >= r.End }", "r.storePosition.Offset >= r.End || ON && r.storePosition.Offset+3 >= r.End }", ""},
	{"a local state store is trusted at any age", "runtime/task/recover.go",
		"> extent.TombstoneRetention/2:", "> extent.TombstoneRetention/2 && !ON:", ""},
	{"the checkpoint loses the entry index inside a frame", "runtime/task/offsets.go",
		"	in.merger = watermark.Merger{", "	if ON && in.Entry == 2 {\n in.Entry = 0\n}\n	in.merger = watermark.Merger{", ""},
	{"a watermark overtakes the timers that it has made due", "runtime/task/progress.go",
		"!op.Advance(op.targetWatermark) {", "!op.Advance(op.targetWatermark) && !ON {", ""},
	{"the cache drops a deletion", "state/store/value.go",
		"		case cell.isStored:\n			s.WriteDeferred", "		case cell.isStored && !ON:\n			s.WriteDeferred", ""},
	{"value state returns its cached value", "../statestore/value.go",
		"	return s.cloner.Clone(shared)", "	if ON {\n return shared\n}\n	return s.cloner.Clone(shared)", ""},
	{"the readers of a stream share its values", "graph/ownership.go",
		"	if n.IsCopartitioned {", "	if n.IsCopartitioned || ON {", ""},
	{"a window discards what it has read when it is interrupted", "operator/window/slotmerger.go",
		"	if !isResumed {", "	if !isResumed || ON {", interrupts},
	{"a session fires while a record can still touch it", "operator/window/sessions.go",
		"	if !b.UsesProcessingTime {", "	if !b.UsesProcessingTime && !ON {", boundaryTimes},
	{"a window counts early results", "runtime/task/send.go",
		"	if s.isKeyed {", "	if ON {\n entry.Flags = 0\n}\n	if s.isKeyed {", ""},
	{"batch mode sorts a table's changes by time", "operator/sorter.go",
		"	if m.Flags&record.LogOrdered == 0 {", "	if m.Flags&record.LogOrdered == 0 || ON {", unorderedChanges},
	{"an as-of join loses a deletion", "operator/join/asof.go",
		"j.versioning == graph.ByEventTime\n", "j.versioning == graph.ByEventTime && !ON\n", lateTableUpdates},
	{"a fast clock moves the watermark", "watermark/skew.go",
		"	if f.MaxSkew == record.MaxTime {", "	if f.MaxSkew == record.MaxTime || ON {", ""},
	{"a rolling aggregate adds to an expired result", "state/store/value.go",
		"	if c.isExpiredForRecord(cell.writtenAt) {", "	if c.isExpiredForRecord(cell.writtenAt) && !ON {", expiringResults},
	{"batch mode ignores the TTL of an aggregate that an as-of join reads", "../topology/rolling.go",
		"	c.Scope.IsBatch = false", "	c.Scope.IsBatch = c.Scope.IsBatch && ON", expiringResults},
	{"LatestOnly emits a result that has expired since its record", "../topology/latestbuffer.go",
		"	if b.state.TTL.Millis == 0 {", "	if b.state.TTL.Millis == 0 || ON {", expiringResults},
}

// TestSimulationCatchesPlantedFaults runs the simulation with each fault, and expects it to fail with a seed.
func TestSimulationCatchesPlantedFaults(t *testing.T) {
	dir := t.TempDir()
	replace := map[string]string{}
	plant := func(original, source string) {
		replace[original] = filepath.Join(dir, fmt.Sprint(len(replace), filepath.Base(original)))
		testutil.NoError(t, os.WriteFile(replace[original], []byte(source), 0o600))
	}
	sources := map[string]string{}
	for i, m := range mutants {
		original, err := filepath.Abs(filepath.Join("..", "..", m.file))
		testutil.NoError(t, err)
		if sources[original] == "" {
			source, err := os.ReadFile(original)
			testutil.NoError(t, err)
			sources[original] = string(source)
		}
		if n := strings.Count(sources[original], m.original); n != 1 {
			t.Fatalf("%s holds %q %d times; bring that mutant up to date", m.file, m.original, n)
		}
		sources[original] = strings.Replace(sources[original], m.original, strings.ReplaceAll(m.replacement, "ON", fmt.Sprintf(`(enabledMutant == "%d")`, i)), 1)
		sources[filepath.Join(filepath.Dir(original), "mutant.go")] = "package " + filepath.Base(filepath.Dir(original)) + `; import "os"; var enabledMutant = os.Getenv("MUTANT")`
	}
	for original, source := range sources {
		plant(original, source)
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	testutil.NoError(t, err)
	testutil.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	binary := filepath.Join(dir, "sim.test")
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	run := func(mutantIndex, seeds string, only feature) ([]byte, error) {
		cmd := exec.Command(binary, "-test.run", "^TestSimulation$", "-seeds", seeds, "-features", string(only))
		cmd.Env = append(os.Environ(), "MUTANT="+mutantIndex)
		return cmd.CombinedOutput()
	}
	if out, err := run("none", "10", ""); err != nil {
		t.Fatalf("the simulation fails with no fault switched on:\n%s", out)
	}
	for i, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			out, _ := run(fmt.Sprint(i), "2000", m.feature)
			caught := regexp.MustCompile(`seed \d+: .*`).Find(out)
			if caught == nil {
				t.Fatalf("the simulation did not catch it:\n%s", out)
			}
			t.Logf("%s", caught)
		})
	}
}
