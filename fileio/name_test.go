package fileio_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestDeadLettersHaveTheNameOfTheSink(t *testing.T) {
	type row struct{ Time time.Time }
	type counter struct{ Count uint64 }
	d := millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.String)
		fileio.Write(in, t.TempDir(), codec.String)
		fileio.Write(in, t.TempDir(), codec.String).WithName("lines")
		fileio.WriteCSV(in.Map(func(string) row { return row{time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC)} }), t.TempDir()).WithName("csv")
		fileio.WriteAvro(in.Map(func(string) counter { return counter{1 << 63} }), t.TempDir(), codec.Avro).WithName("avro")
	})
	d.Send("in", "two\nlines")
	var operatorNames []string
	for _, failure := range d.DeadLetters() {
		operatorNames = append(operatorNames, failure.Operator)
	}
	slices.Sort(operatorNames)
	assertEqual(t, operatorNames, "avro", "csv", "lines", "write-files")
}

func TestNamingASinkWithUnpublishedPartsLosesAndRepeatsNothing(t *testing.T) {
	// A stage without a source or state takes its default name from its sinks.
	for name, repartition := range map[string]func(topology.Stream[string]) topology.Flow[string]{
		"in the stage of a source": func(in topology.Stream[string]) topology.Flow[string] { return in },
		"after KeyBy":              func(in topology.Stream[string]) topology.Flow[string] { return in.KeyBy(strings.ToLower) },
		"after Shuffle":            func(in topology.Stream[string]) topology.Flow[string] { return in.Shuffle() },
		"in the stage of an aggregate": func(in topology.Stream[string]) topology.Flow[string] {
			return in.KeyBy(strings.ToLower).MaxBy(strings.Clone)
		},
	} {
		t.Run(name, func(t *testing.T) {
			directories := []string{t.TempDir(), t.TempDir()}
			newRelease := func(sinkNames [2]string) func(*topology.Job) {
				return func(job *topology.Job) {
					in := repartition(kafkaio.Read(job, "in", codec.String))
					for index, sinkName := range sinkNames {
						sink := fileio.Write(in, directories[index], codec.String)
						if sinkName != "" {
							sink.WithName(sinkName)
						}
					}
				}
			}
			d := millracetest.New(t, newRelease([2]string{}))
			var expected []string
			sendLine := func() {
				expected = append(expected, fmt.Sprint("line ", len(expected)))
				d.Send("in", expected[len(expected)-1])
			}
			sendLine()
			d.AdvanceClock(time.Minute) // publishes the first part
			for _, sinkNames := range [][2]string{{"first", ""}, {"first", "second"}, {"second", "first"}, {"", "write-files"}} {
				sendLine()
				hiddenFiles := testutil.Must(filepath.Glob(filepath.Join(directories[0], ".*")))
				if len(hiddenFiles) != 1 {
					t.Fatalf("the hidden files are %q; expected one unpublished part", hiddenFiles)
				}
				d.Upgrade(newRelease(sinkNames))
				sendLine()
				d.Crash()
			}
			d.End()
			for _, directory := range directories {
				assertEqual(t, readOutput(t, directory), expected...)
			}
		})
	}
}
