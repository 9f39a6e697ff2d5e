package fileio_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/topology"
)

func assertContains(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from: %.500v", part, got)
		}
	}
}

func assertEqual[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %.300s, want %.300s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

// createFile writes content to a file in a new directory, and returns its path.
func createFile(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "input")
	testutil.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func compressGzip(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func runJobInMode(ctx context.Context, t *testing.T, mode millrace.Mode, build func(*topology.Job)) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	job := topology.NewJob("job")
	stateDirectory := t.TempDir()
	build(job)
	err := millrace.Run(ctx, job, millrace.Config{
		Mode:           mode,
		StateDir:       stateDirectory,
		Memory:         32 << 20,
		CommitInterval: time.Millisecond,
		Logger:         slog.New(slog.DiscardHandler),
	})
	remaining, _ := filepath.Glob(filepath.Join(stateDirectory, "*", "*"))
	if len(remaining) > 0 {
		t.Errorf("the run did not delete the state files %q", remaining)
	}
	return err
}

func runJob(t *testing.T, build func(*topology.Job)) error {
	return runJobInMode(t.Context(), t, millrace.Streaming, build)
}

// readOutput returns the lines of the parts in dir, which must contain no other files.
func readOutput(t *testing.T, dir string) (lines []string) {
	t.Helper()
	entries, _ := os.ReadDir(dir) // a rejected run creates no directory
	for _, e := range entries {
		b, err := os.ReadFile(filepath.Join(dir, e.Name()))
		testutil.NoError(t, err)
		if !strings.HasPrefix(e.Name(), "part-") {
			t.Errorf("unexpected file %s in the output directory", e.Name())
		}
		lines = append(lines, strings.Split(strings.TrimSuffix(string(b), "\n"), "\n")...)
	}
	return lines
}

func newLineCopyJob(glob, dir string) func(*topology.Job) {
	return func(job *topology.Job) { fileio.Write(fileio.Read(job, glob, codec.String), dir, codec.String) }
}

// collectValues appends the values of in to *into. The stream must have only one task.
func collectValues[T any](t *testing.T, in topology.Stream[T], into *[]T) {
	collected := in.Map(func(v T) string {
		*into = append(*into, v)
		return ""
	})
	fileio.Write(collected.Filter(func(string) bool { return false }), t.TempDir(), codec.String)
}
