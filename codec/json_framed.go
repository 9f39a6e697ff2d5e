package codec

import (
	"reflect"
	"strings"

	"github.com/millrace-go/millrace/internal/encoding/registry"
)

// FramedJSON is [JSON] in the schema registry's framing, with a JSON Schema derived from T. Values are checked
// against T, and not against a schema.
func FramedJSON[T any](env Env) (Codec[T], error) {
	return newFramedJSON[T](env, func() (*registry.Schema, error) { return deriveJSONSchema(reflect.TypeFor[T]()) })
}

// FramedJSONWith is [FramedJSON] with a given schema. Its title is the record's name in subjects.
func FramedJSONWith[T any](schema string) Format[T] {
	schema = strings.TrimSpace(strings.TrimPrefix(schema, "\ufeff"))
	return func(env Env) (Codec[T], error) {
		title, err := registry.ParseTitle(schema)
		if err != nil {
			return nil, err
		}
		return newFramedJSON[T](env, func() (*registry.Schema, error) {
			return &registry.Schema{Kind: registry.JSON, Name: title, Text: schema}, nil
		})
	}
}

func newFramedJSON[T any](env Env, schema func() (*registry.Schema, error)) (Codec[T], error) {
	plain, err := JSON[T](env)
	if err != nil || env.Text {
		return plain, err
	}
	c := &framedJSON[T]{plain: plain, buildSchema: schema}
	c.readerCache = readerCache[struct{}]{
		kind: registry.JSON,
		// Decoding does not depend on the writer's schema.
		newReader: func(*registry.Schema) (struct{}, error) { return struct{}{}, nil },
	}
	c.framing, err = newFraming(env)
	if err == nil && env.Writes {
		err = c.register()
	}
	return c, err
}

type framedJSON[T any] struct {
	readerCache[struct{}]
	plain       Codec[T]
	buildSchema func() (*registry.Schema, error)
	prefix      []byte
}

func (c *framedJSON[T]) register() error {
	s, err := c.buildSchema()
	if err == nil {
		c.prefix, _, err = c.registerSchema(s)
	}
	return err
}

func (c *framedJSON[T]) Append(dst []byte, v T) ([]byte, error) {
	if c.prefix == nil {
		if err := c.register(); err != nil {
			return dst, err
		}
	}
	return c.plain.Append(append(dst, c.prefix...), v)
}

func (c *framedJSON[T]) Decode(src []byte) (v T, err error) {
	_, body, err := c.selectReader(src)
	if err != nil {
		return v, err
	}
	return c.plain.Decode(body)
}
