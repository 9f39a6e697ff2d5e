package operator

import (
	"errors"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
)

// NewCodec builds the codec of a source or a sink. If that fails, it adds a validation error to c.
func NewCodec(c *Context, format serde.Format, env codec.Env) erased.Codec {
	if format.New == nil {
		c.AddValidationError(errors.New("the format is nil"))
		return nil
	}
	env.Registry = c.Registry
	env.Text = env.Text || c.IsText
	valueCodec, err := format.New(env)
	c.AddValidationError(err)
	return valueCodec
}

// RecordDecoder decodes a source's record. The Pointer is valid until the next call.
type RecordDecoder func(*record.Record) (erased.Pointer, error)

// NewSourceHandler returns the handler of a source that emits what decode returns. It retries after a transient error.
func NewSourceHandler(c *Context, decode RecordDecoder) graph.Handler {
	emit := c.BindOutput()
	return func(m *record.Meta, source erased.Pointer) {
		c.EnterUserCode()
		for attempt := 0; ; attempt++ {
			value, err := decode(source.(*record.Record))
			if err == nil {
				emit(m, value)
				return
			}
			if !HandleDecodeError(c, m, attempt, err) {
				return
			}
		}
	}
}

// HandleDecodeError waits after a transient error, stops the job after a fatal one, and otherwise rejects the record.
func HandleDecodeError(c *Context, m *record.Meta, attempt int, err error) (shouldRetry bool) {
	switch {
	case retry.IsFatal(err):
		c.Host.Stop(c, err)
	case retry.IsTransient(err):
		return c.Host.Retry(c, attempt, err)
	default:
		RejectOrigin(c, m, Undecodable, err)
	}
	return false
}
