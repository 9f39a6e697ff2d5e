package fileio

import (
	"errors"
	"fmt"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/avro"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/topology"
)

// ReadAvro is [Read] for Avro container files, plain or compressed with deflate, snappy or zstandard. f is codec.Avro or
// codec.AvroWith, and needs no registry here. A file whose schema it cannot read stops the job. The maximum block size is 64 MiB.
func ReadAvro[T any](job *topology.Job, glob string, f codec.Format[T]) topology.Stream[T] {
	source := &files.Source{Glob: glob, OpenContainer: avro.OpenContainer}
	node := addSource(job, source, erased.TypeFor[T](), func(c *operator.Context) operator.RecordDecoder {
		var (
			avroCodec = newAvroCodec(c, f, false)
			schema    string
			value     T
			decode    func([]byte) (T, error)
		)
		return func(r *record.Record) (_ erased.Pointer, err error) {
			if text := r.Headers[0].Key; text != schema {
				writerSchema, err := avro.ParseWriter(text)
				if err == nil {
					decode, err = avroCodec.NewDecoder(writerSchema)
				}
				if err != nil {
					return nil, retry.Fatal(err)
				}
				schema = text
			}
			value, err = decode(r.Value)
			return &value, err
		}
	})
	var stream topology.Stream[T]
	graph.Bind(&stream, node)
	return stream
}

// WriteAvro is [Write] for Avro container files, compressed with snappy. For codec.AvroRecord, f must be given a schema.
func WriteAvro[T any](in topology.Flow[T], dir string, f codec.Format[T]) topology.Sink {
	return addSink(graph.GetRef(in).Port, dir, func(c *operator.Context) (*files.Sink, func(erased.Pointer) error) {
		avroCodec := newAvroCodec(c, f, true)
		if avroCodec == nil || avroCodec.Schema() == nil {
			c.AddValidationError(errors.New("a container file has one schema; give it with codec.AvroWith"))
			return nil, nil
		}
		var buffer []byte
		packer := avro.NewContainerWriter(avroCodec.Schema())
		sink := files.NewSink(c, files.Layout{Extension: ".avro", Header: packer.Header, Pack: packer.AppendBlock})
		return sink, func(v erased.Pointer) (err error) {
			buffer, err = avroCodec.AppendUnframed(buffer[:0], *v.(*T))
			if err != nil {
				return err
			}
			if len(buffer) > avro.MaxBlockBytes/2 {
				return fmt.Errorf("the encoded record has %d bytes, and the limit is 32 MiB", len(buffer))
			}
			sink.Write(buffer)
			return nil
		}
	})
}

func newAvroCodec[T any](c *operator.Context, f codec.Format[T], isSink bool) avro.UnframedCodec[T] {
	valueCodec := operator.NewCodec(c, serde.Erase(f), codec.Env{Text: true, Writes: isSink})
	avroCodec, ok := serde.GetImplementation(valueCodec).(avro.UnframedCodec[T])
	if !ok {
		c.AddValidationError(errors.New("the format must be codec.Avro or codec.AvroWith"))
	}
	return avroCodec
}
