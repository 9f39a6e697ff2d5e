package compile

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/internal/testutil"
)

// job is a package to compile.
type job struct {
	name, directory, editedFile string
	// maxInstantiations is about a quarter above the measured count.
	maxInstantiations int
}

var jobs = []job{
	{"nexmark", "../nexmark", "rows.go", 6500},
	{"shop", "shop", "main.go", 9100},
	{"payments", "../../examples/payments", "main.go", 1300},
}

func (j job) getPath() string { return testutil.Must(filepath.Abs(j.directory)) }

// runGo runs the go command, and returns its output and the CPU time of all its processes.
func runGo(tb testing.TB, args ...string) (output string, cpuTime time.Duration) {
	tb.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(tb.Context(), "go", args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(stdout), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// countInstantiations returns the number of functions with type arguments in the job's compiled package.
func countInstantiations(tb testing.TB, j job) (count int) {
	tb.Helper()
	archivePath, _ := runGo(tb, "list", "-export", "-f", "{{.Export}}", j.getPath())
	symbols, _ := runGo(tb, "tool", "nm", strings.TrimSpace(archivePath))
	for line := range strings.Lines(symbols) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[1] == "T" && strings.Contains(line, "[") {
			count++
		}
	}
	return count
}

func TestJobsInstantiateLittleGenericCode(t *testing.T) {
	for _, j := range jobs {
		count := countInstantiations(t, j)
		if count == 0 || count > j.maxInstantiations {
			t.Errorf("%s instantiates %d functions, expected 1 to %d; list them with go list -export and go tool nm",
				j.name, count, j.maxInstantiations)
		}
	}
}

// writeEditOverlay returns a file for go build -overlay, which adds a declaration that no earlier build has seen.
func writeEditOverlay(b *testing.B, j job) string {
	directory := b.TempDir()
	originalPath := filepath.Join(j.getPath(), j.editedFile)
	editedPath := filepath.Join(directory, j.editedFile)
	source := fmt.Appendf(testutil.Must(os.ReadFile(originalPath)), "\nvar editedAt = %d\n", time.Now().UnixNano())
	testutil.NoError(b, os.WriteFile(editedPath, source, 0o600))
	overlay := testutil.Must(json.Marshal(map[string]map[string]string{"Replace": {originalPath: editedPath}}))
	overlayPath := filepath.Join(directory, "overlay.json")
	testutil.NoError(b, os.WriteFile(overlayPath, overlay, 0o600))
	return overlayPath
}

// BenchmarkRecompile times a plain go build after a one-line edit. For a command, that includes the link.
func BenchmarkRecompile(b *testing.B) {
	b.Setenv("GOFLAGS", "")
	for _, j := range jobs {
		b.Run(j.name, func(b *testing.B) {
			count := countInstantiations(b, j) // this also compiles the dependencies
			var totalCPUTime time.Duration
			for b.Loop() {
				_, cpuTime := runGo(b, "build", "-overlay", writeEditOverlay(b, j), "-o", filepath.Join(b.TempDir(), "job"), j.getPath())
				totalCPUTime += cpuTime
			}
			b.ReportMetric(totalCPUTime.Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(count), "instantiations")
		})
	}
}
