// Package fileio reads a job's streams from files and writes them to others, exactly once.
//
//	visits := fileio.Read(job, "logs/*.jsonl.gz", codec.JSON[Visit])
//	fileio.WriteCSV(visits.Filter(Visit.Slow), "slow")
//
// A job that uses only files needs no broker. It publishes its output when it has succeeded, and restarts from the
// beginning if it is killed. Files can also be a source or a sink of a job on Kafka; every instance must then see
// the same files.
//
// Input may be compressed with gzip, bzip2 or zstd, may end its lines with LF, CRLF or CR, and may begin with a byte
// order mark, in UTF-8 or UTF-16. Any other binary file is an error. Blank lines are skipped. The maximum line length is 8 MiB.
package fileio

import (
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/topology"
)

// Read returns a bounded stream of the lines of the files that glob matches. A directory matches the files at any
// depth in it, and the path element "**" matches any number of directories. Neither these nor a wildcard match a name
// that begins with '.' or '_'. Large inputs are split among several tasks, with no ordering between tasks. Files are
// not ordered by event time, so the stream's watermark does not advance until they end.
//
// A line that f cannot decode goes to the stream's Failures if the job reads them, else to the dead-letter topic if
// the job has one; otherwise it stops the job.
func Read[T any](job *topology.Job, glob string, f codec.Format[T]) topology.Stream[T] {
	var stream topology.Stream[T]
	graph.Bind(&stream, addLineSource(job, glob, serde.Erase(f)))
	return stream
}

func addLineSource(job *topology.Job, glob string, format serde.Format) *graph.Node {
	source := &files.Source{Glob: glob, JSONLines: format.IsJSONLines()}
	return addSource(job, source, format.Type, func(c *operator.Context) operator.RecordDecoder {
		valueCodec := operator.NewCodec(c, format, codec.Env{Text: true})
		return func(r *record.Record) (erased.Pointer, error) { return valueCodec.Decode(r.Value) }
	})
}

func addSource(job *topology.Job, source *files.Source, output *erased.Type, newDecoder func(*operator.Context) operator.RecordDecoder) *graph.Node {
	node := (*graph.Job)(job).Add(&graph.Node{
		Kind:      "files",
		CanReject: true,
		Source:    &graph.Source{Local: source, Bounded: true},
		Topics:    []string{""},
		Definition: operator.Define(func(c *operator.Context) operator.Operator {
			return operator.FromHandlers(operator.NewSourceHandler(c, newDecoder(c)))
		}),
	})
	if source.Glob == "" {
		node.Job.AddValidationError("the glob is empty")
	}
	node.AddSourcePort(output)
	return node
}

// Option changes what a sink writes.
type Option struct{ apply func(*files.Layout) }

// Gzip compresses the files.
func Gzip() Option { return Option{func(layout *files.Layout) { layout.Gzip = true }} }

// Write writes a stream's values, one per line, to files in the directory dir, which must contain no earlier output.
// Each task writes its own files, named part-STAGE-TASK-NUMBER. A file becomes visible when it is complete: at 256
// MiB, at the end of the input, or after a minute if the input is unbounded. A value whose encoding contains a line
// break is a failure.
func Write[T any](in topology.Flow[T], dir string, f codec.Format[T], options ...Option) topology.Sink {
	return addLineSink(graph.GetRef(in).Port, dir, serde.Erase(f), options)
}

func addLineSink(in *graph.Port, dir string, f serde.Format, options []Option) topology.Sink {
	return addSink(in, dir, func(c *operator.Context) (*files.Sink, func(erased.Pointer) error) {
		var buffer []byte
		valueCodec := operator.NewCodec(c, f, codec.Env{Text: true, Writes: true})
		sink := files.NewSink(c, applyOptions(files.Layout{Extension: files.GetExtension(f)}, options))
		return sink, func(v erased.Pointer) (err error) {
			buffer, err = valueCodec.Append(buffer[:0], v)
			if err != nil {
				return err
			}
			return sink.WriteLine(buffer)
		}
	})
}

func applyOptions(layout files.Layout, options []Option) files.Layout {
	for _, option := range options {
		option.apply(&layout)
	}
	return layout
}

func addSink(in *graph.Port, dir string, newHandler func(*operator.Context) (*files.Sink, func(erased.Pointer) error)) (sink topology.Sink) {
	if dir == "" {
		in.Node.Job.AddValidationError("the output directory's name is empty")
	}
	node := in.Node.Job.Add(&graph.Node{
		Kind:            "write-files",
		Inputs:          []*graph.Port{in},
		OutputDirectory: dir,
		Definition: operator.Define(func(c *operator.Context) operator.Operator {
			writer, handle := newHandler(c)
			if c.Err() != nil {
				return nil
			}
			return operator.WithHandlers(writer, operator.Guard(c, 0, handle))
		}),
	})
	graph.Bind(&sink, node)
	return sink
}
