package fileio_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/topology"
)

func TestLineEndingsAndEncodingsAreNormalized(t *testing.T) {
	for name, content := range map[string]string{
		"CRLF":                "1\r\n2\r\n",
		"CR":                  "1\r2\r",
		"BOM":                 "\ufeff1\n2\n",
		"blank lines":         "\n1\n \t\n\n2\n\n",
		"no last newline":     "1\n2",
		"UTF-16":              "\xff\xfe1\x00\n\x002\x00",
		"gzip in two members": compressGzip("\ufeff1\r\n") + compressGzip("2"),
	} {
		t.Run(name, func(t *testing.T) {
			out := t.TempDir()
			testutil.NoError(t, runJob(t, func(job *topology.Job) {
				fileio.Write(fileio.Read(job, createFile(t, content), codec.JSON[int]), out, codec.JSON)
			}))
			assertEqual(t, readOutput(t, out), "1", "2")
		})
	}
}

func TestGlobsAndDirectoriesSkipHiddenAndMetadataFiles(t *testing.T) {
	in := t.TempDir()
	for name, content := range map[string]string{"a.txt": "a", "b.txt": "b", "c.log": "c", "empty.txt": "", ".d.txt": "d", "_SUCCESS": "e"} {
		testutil.NoError(t, os.WriteFile(filepath.Join(in, name), []byte(content), 0o600))
	}
	testutil.NoError(t, os.Mkdir(filepath.Join(in, "directory.txt"), 0o700))
	for glob, want := range map[string][]string{"": {"a", "b", "c"}, "*.txt": {"a", "b"}, "_*": {"e"}, "empty.txt": nil} {
		out := t.TempDir()
		testutil.NoError(t, runJob(t, newLineCopyJob(filepath.Join(in, glob), out)))
		assertEqual(t, readOutput(t, out), want...)
	}
}

func TestUnreadableInputErrorNamesThePathAndCause(t *testing.T) {
	complete := compressGzip(strings.Repeat("some text\n", 100))
	for glob, cause := range map[string]string{
		filepath.Join(t.TempDir(), "*.log"):             "no file matches",
		filepath.Join(t.TempDir(), "["):                 "syntax error",
		t.TempDir():                                     "no file matches",
		createFile(t, complete[:len(complete)-6]):       "truncated",
		createFile(t, "a\n"+strings.Repeat("x", 9<<20)): "line 2: the line is longer than 8 MiB",
	} {
		out := t.TempDir()
		assertContains(t, runJob(t, newLineCopyJob(glob, out)), glob, cause)
		assertEqual(t, readOutput(t, out))
	}
}

func TestFileThatChangesStopsTheJob(t *testing.T) {
	in := createFile(t, "a\nb\n")
	out := t.TempDir()
	assertContains(t, runJob(t, func(job *topology.Job) {
		fileio.Write(fileio.Read(job, in, codec.String).Filter(func(string) bool {
			return os.WriteFile(in, []byte("c\n"), 0o600) == nil
		}), out, codec.String)
	}), in, "has changed")
	assertEqual(t, readOutput(t, out))
}

func TestUndecodableLineIsAFailureOrStopsTheRun(t *testing.T) {
	in := createFile(t, "1\r\n\r\nx\r\n2\r\ny")
	out := t.TempDir()
	assertContains(t, runJob(t, func(job *topology.Job) {
		fileio.Write(fileio.Read(job, in, codec.JSON[int]), out, codec.JSON)
	}), in+" line 3", "Failures")
	assertEqual(t, readOutput(t, out))

	invalid := t.TempDir()
	testutil.NoError(t, runJob(t, func(job *topology.Job) {
		numbers := fileio.Read(job, in, codec.JSON[int])
		fileio.Write(numbers, out, codec.JSON)
		fileio.Write(numbers.Failures().Map(func(f topology.Failure) string {
			return fmt.Sprint(f.File, ":", f.Line, ":", string(f.Input))
		}), invalid, codec.String)
	}))
	assertEqual(t, readOutput(t, out), "1", "2")
	assertEqual(t, readOutput(t, invalid), in+":3:x", in+":5:y")
}

func TestValueWithALineBreakIsNotWritten(t *testing.T) {
	in := createFile(t, `"a"`+"\n"+`"b\nc"`)
	assertContains(t, runJob(t, func(job *topology.Job) {
		fileio.Write(fileio.Read(job, in, codec.JSON[string]), t.TempDir(), codec.String)
	}), in+" line 2", "line break")
}

func TestOutputIsPublishedOnlyOnSuccess(t *testing.T) {
	in := createFile(t, strings.Repeat("a\n", 200_000)+"last\n")
	out := filepath.Join(t.TempDir(), "new", "out")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var hasStartedSecondRun atomic.Bool
	assertContains(t, runJobInMode(ctx, t, millrace.Streaming, func(job *topology.Job) {
		fileio.Write(fileio.Read(job, in, codec.String).TryMap(func(s string) (string, error) {
			if s != "last" {
				return s, nil
			}
			if !hasStartedSecondRun.Swap(true) {
				assertContains(t, runJob(t, newLineCopyJob(in, out)), "another run", out)
			}
			cancel()
			return s, topology.Transient(errors.New("transient failure"))
		}), out, codec.String)
	}), "interrupted")
	assertEqual(t, readOutput(t, out))

	// The staged output of a killed run is deleted.
	testutil.NoError(t, os.MkdirAll(filepath.Join(out, ".millrace", "parts"), 0o700))
	testutil.NoError(t, os.WriteFile(filepath.Join(out, ".millrace", "parts", "part-old"), []byte("old\n"), 0o600))
	testutil.NoError(t, runJob(t, newLineCopyJob(createFile(t, "b"), out)))
	assertContains(t, runJob(t, newLineCopyJob(in, out)), out, "earlier run")
	assertEqual(t, readOutput(t, out), "b")
}

func TestTwoSinksCannotShareADirectory(t *testing.T) {
	in := createFile(t, "a")
	out := t.TempDir()
	assertContains(t, runJob(t, func(job *topology.Job) {
		newLineCopyJob(in, out)(job)
		newLineCopyJob(in, out+"/")(job)
	}), "also writes to the folder")
}

// generateWords returns at least size bytes of text, and each word with its count.
func generateWords(size, padding int) (string, []string) {
	var text strings.Builder
	r := rand.New(rand.NewPCG(1, 0))
	counts := map[string]int{}
	for text.Len() < size {
		word := fmt.Sprint("w", r.IntN(1+r.IntN(500)))
		counts[word]++
		text.WriteString(word + strings.Repeat(" ", padding) + "\n")
	}
	var want []string
	for word, n := range counts {
		want = append(want, fmt.Sprint(word, " ", n))
	}
	slices.Sort(want)
	return text.String(), want
}

func writeTotals(words topology.Stream[string], dir string) {
	counts := words.KeyBy(strings.TrimSpace).Count()
	fileio.Write(counts.MapKeyed(func(word string, n int64) string { return fmt.Sprint(word, " ", n) }), dir, codec.String)
}

func TestLargeFileIsSplitAndPassesThroughSeveralStages(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	text, want := generateWords(9<<20, 100)
	in := createFile(t, text)
	copies := t.TempDir()
	totals := t.TempDir()
	testutil.NoError(t, runJobInMode(t.Context(), t, millrace.Automatic, func(job *topology.Job) {
		lines := fileio.Read(job, in, codec.String)
		fileio.Write(lines, copies, codec.String)
		writeTotals(lines.Shuffle(), totals)
	}))
	parts, _ := os.ReadDir(copies)
	if len(parts) != 3 || strings.Join(readOutput(t, copies), "\n")+"\n" != text {
		t.Errorf("got %d parts, want 3 whose concatenation equals the input", len(parts))
	}
	assertEqual(t, slices.Sorted(slices.Values(readOutput(t, totals))), want...)
}

func TestTransientErrorsReopenTasksWithoutKafka(t *testing.T) {
	text, want := generateWords(100_000, 0)
	in := createFile(t, text)
	copies := t.TempDir()
	totals := t.TempDir()
	var before, after atomic.Int64
	testutil.NoError(t, runJobInMode(t.Context(), t, millrace.Batch, func(job *topology.Job) {
		failPeriodically := func(calls *atomic.Int64) error {
			if n := calls.Add(1); n%7000 == 0 && n < 30_000 {
				return topology.Transient(errors.New("transient failure after emitting"))
			}
			return nil
		}
		words := fileio.Read(job, in, codec.String).Process(func(c *topology.Context[string]) func(string) error {
			return func(s string) error {
				c.Emit(s)
				return failPeriodically(&before)
			}
		}).WithName("before")
		fileio.Write(words, copies, codec.String)
		writeTotals(words.KeyBy(strings.ToLower).Process(func(c *topology.KeyedContext[string, string]) func(string) error {
			return func(s string) error {
				c.Emit(s)
				return failPeriodically(&after)
			}
		}).WithName("after").Unkeyed(), totals)
	}))
	assertEqual(t, readOutput(t, copies), strings.Fields(text)...)
	assertEqual(t, slices.Sorted(slices.Values(readOutput(t, totals))), want...)
}
