//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var fileCountJob = registerJob("file-count", func(job *topology.Job) {
	words := fileio.Read(job, getSharedPath("*.txt"), codec.String).Filter(func(string) bool {
		throttleUntilGateOpen()
		return true
	})
	counts := words.KeyBy(strings.ToLower).Count().WithParallelism(4)
	lines := counts.MapKeyed(func(word string, n int64) string { return fmt.Sprint(word, " ", n) })
	kafkaio.Write(lines, getOutputTopic(), codec.String)
	fileio.Write(lines, getSharedPath("out"), codec.String)
})

func TestFilesInAKafkaJobAreExactlyOnceAcrossKills(t *testing.T) {
	checker := newApp(t, getSharedBroker, fileCountJob, 1).newOutputChecker()
	var want []string
	counts := map[string]int{}
	for file := range 3 {
		var text []byte
		for i := range 20_000 {
			word := fmt.Sprint("word", i%(100+file))
			counts[word]++
			text = fmt.Appendln(text, word)
			want = append(want, fmt.Sprint(word, " ", counts[word]))
		}
		testutil.NoError(t, os.WriteFile(filepath.Join(checker.sharedDir, fmt.Sprint(file, ".txt")), text, 0o600))
	}
	checker.addExpected(want...)
	instances := []*instance{checker.startInstance(), checker.startInstance()}
	killAndRestartEach(instances, checker.waitForPartialOutput)
	checker.waitForPartialOutput()
	for _, inst := range instances {
		inst.mayExit = true
	}
	checker.openGate()
	waitForCompletion(instances...)
	checker.stopAndVerify()

	var got []string
	parts, err := os.ReadDir(filepath.Join(checker.sharedDir, "out"))
	testutil.NoError(t, err)
	for _, part := range parts {
		assertTrue(t, strings.HasPrefix(part.Name(), "part-"), "%s was left behind", part.Name())
		text, err := os.ReadFile(filepath.Join(checker.sharedDir, "out", part.Name()))
		testutil.NoError(t, err)
		got = append(got, strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")...)
	}
	slices.Sort(got)
	slices.Sort(want)
	assertTrue(t, slices.Equal(got, want), "the files' %d lines differ from the model's %d", len(got), len(want))
}
