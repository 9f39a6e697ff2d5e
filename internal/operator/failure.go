package operator

import (
	"bytes"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/deadletter"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
)

// FailuresPort names the output that carries an operator's failures. No tag can have this name.
const FailuresPort = "#failures"

// Cause classifies a failure.
type Cause int

// The causes.
const (
	Rejected Cause = iota
	Undecodable
	Late
)

// Guard returns a handler that calls handle and applies the job's error policy: a transient error is retried, a fatal
// one stops the job, and any other rejects the record.
func Guard(c *Context, input int, handle func(erased.Pointer) error) graph.Handler {
	scope := c.Scope
	return func(m *record.Meta, v erased.Pointer) {
		c.EnterUserCode()
		scope.Meta = m
		effectsBefore := scope.EffectCount
		if err := handle(v); err != nil {
			handleFailure(c, input, m, v, effectsBefore, err, handle)
		}
	}
}

// GuardCopies is Guard for a user's handler. Each attempt receives its own copy of the record, so that a retry and a
// dead letter have the unmodified record. The operator is therefore read-only.
func GuardCopies(c *Context, input int, handle func(erased.Pointer) error) graph.Handler {
	cloner := clone.For(c.Node.Inputs[input].Type)
	if cloner == nil {
		return Guard(c, input, handle)
	}
	return Guard(c, input, func(v erased.Pointer) error { return handle(cloner.Clone(v)) })
}

func handleFailure(c *Context, input int, m *record.Meta, v erased.Pointer, effectsBefore int, err error, handle func(erased.Pointer) error) {
	for attempt := 0; err != nil; attempt++ {
		switch {
		case retry.IsFatal(err):
			c.Host.Stop(c, err)
			return
		case c.Scope.EffectCount != effectsBefore:
			c.Host.Stop(c, fmt.Errorf("%w (returned after the handler had changed state or emitted, so the record cannot be dead-lettered)", err))
			return
		case !retry.IsTransient(err):
			Reject(c, input, m, v, Rejected, err)
			return
		case !c.Host.Retry(c, attempt, err):
			return
		}
		err = handle(v)
	}
}

// Reject reports v, which arrived at the input with the given index, as a failure.
func Reject(c *Context, input int, m *record.Meta, v erased.Pointer, cause Cause, err error) {
	if c.HasSourceBytes() && m.Origin != nil {
		RejectOrigin(c, m, cause, err)
		return
	}
	var failure deadletter.Failure
	port := c.Node.Inputs[input]
	failure.Input, failure.Format = encodeFailedValue(v, port.GetFormat())
	if port.Key != nil {
		failure.Key, _ = port.Key.NewCodec().AppendText([]byte{}, m.Key)
	}
	c.reportFailure(m, failure, cause, err)
}

// RejectOrigin reports the source record m.Origin as a failure.
func RejectOrigin(c *Context, m *record.Meta, cause Cause, err error) {
	failure := deadletter.Failure{Key: bytes.Clone(m.Origin.Key), Input: bytes.Clone(m.Origin.Value), Format: "source"}
	c.reportFailure(m, failure, cause, err)
}

func (c *Context) reportFailure(m *record.Meta, failure deadletter.Failure, cause Cause, err error) {
	failure.Operator = c.Node.Label()
	failure.Error = err.Error()
	c.Host.ReportFailure(c, m, &failure, cause, c.emitFailure != nil)
	if c.emitFailure != nil {
		c.emitFailure(&record.Meta{Time: m.Time, Origin: m.Origin}, &failure)
	}
}

// encodeFailedValue encodes value in the most useful lossless format, and returns that format's name. declared is the
// stream's format.
func encodeFailedValue(value erased.Pointer, declared serde.Format) (encoded []byte, formatName string) {
	encode := func(format serde.Format) ([]byte, error) {
		valueCodec, err := format.NewStorageCodec()
		if err != nil {
			return nil, err
		}
		return valueCodec.Append([]byte{}, value)
	}
	v := reflect.ValueOf(value).Elem().Interface()
	valueType := erased.TypeAt(value)
	// These formats are self-describing, so they can be decoded regardless of the source's format.
	switch v := v.(type) {
	case string:
		return []byte(v), "text"
	case []byte:
		return bytes.Clone(v), "text"
	case proto.Message:
		if b, err := marshalAsAny(v); err == nil {
			return b, "protobuf"
		}
	case codec.AvroRecord:
		if b, err := v.MarshalBinary(); err == nil && b != nil {
			return b, "avro"
		}
	}
	// A late partial aggregate does not have the type of its stream.
	if declared.New != nil && declared.Type == valueType {
		if b, err := encode(declared); err == nil {
			return b, "codec"
		}
	}
	// JSON silently omits unexported fields. The default codec rejects such types, so it serves as the check.
	if _, err := encode(serde.Format{Type: valueType}); err == nil {
		jsonCodec, _ := codec.JSON[any](codec.Env{})
		if b, err := jsonCodec.Append([]byte{}, value); err == nil {
			return b, "json"
		}
	}
	return fmt.Appendf(nil, "%+v", v), "printed"
}

// marshalAsAny encodes message inside an anypb.Any, which includes its type name.
func marshalAsAny(message proto.Message) ([]byte, error) {
	wrapped := new(anypb.Any)
	deterministic := proto.MarshalOptions{Deterministic: true}
	if err := anypb.MarshalFrom(wrapped, message, deterministic); err != nil {
		return nil, err
	}
	return deterministic.Marshal(wrapped)
}
