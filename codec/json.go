package codec

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/goccy/go-json"

	"github.com/millrace-go/millrace/internal/erased"
)

var (
	errEmpty = errors.New("the input is empty")
	errNull  = errors.New("the input is null, which the type cannot hold; decode into a pointer to accept it")
)

// JSON is the format of encoding/json, with its tags and marshalers, except that
// HTML is not escaped and a bare null is an error unless T can be nil.
//
// In a topic or a file, these are errors too: an object that matches no field
// of its struct, invalid UTF-8, an unpaired surrogate, an array whose length is
// not the Go array's, and null for an element, a number, a bool or a time,
// unless it can be nil or its field is tagged omitempty or omitzero. An integer
// may be written as 3.0, and a time as 2026-03-04 09:15:00+00.
//
// It rejects a T that JSON cannot represent: one with a chan, a func, a complex
// number, or a struct that has only unexported fields and no marshaler.
func JSON[T any](env Env) (Codec[T], error) {
	c, err := newJSONCodec(erased.TypeAt((*T)(nil)), env)
	if err != nil {
		return nil, err
	}
	return &erased.TypedCodec[T]{Codec: c}, nil
}

func newJSONCodec(valueType *erased.Type, env Env) (*jsonCodec, error) {
	t := valueType.Go
	if err := checkJSON(t, "", map[reflect.Type]bool{}); err != nil {
		return nil, fmt.Errorf(`JSON cannot represent %v: %w; change the type, give it a marshaler, or tag the field json:"-"`, t, err)
	}
	c := &jsonCodec{valueType: valueType, decoded: valueType.New(), isNilable: isNilable(t)}
	if env.isExternal() {
		c.strict = newStrictJSON(c.decoded)
		c.explainsArrays = env.Text && c.strict.root.kind != jsonList
	}
	c.encoder = json.NewEncoder(&c.out)
	c.encoder.SetEscapeHTML(false)
	return c, nil
}

// jsonCodec is the erased.Codec of JSON.
type jsonCodec struct {
	valueType *erased.Type
	encoder   *json.Encoder // the only API of the library that does not allocate its result
	out       appender
	isNilable bool

	strict         *strictJSON // nil for state and repartitions
	explainsArrays bool
	decoded        erased.Pointer // receives each decoded value
}

func (c *jsonCodec) Append(dst []byte, value erased.Pointer) ([]byte, error) {
	c.out = dst
	err := c.encoder.Encode(value)
	out := c.out
	c.out = nil
	if err != nil {
		return dst, fmt.Errorf("encoding %v as JSON: %w", c.valueType, err)
	}
	return out[:len(out)-1], nil // without the encoder's newline
}

func (c *jsonCodec) Decode(src []byte) (erased.Pointer, error) {
	c.valueType.Clear(c.decoded) // Unmarshal would reuse the memory of the previous value
	err := c.unmarshal(src)
	if err == nil {
		return c.decoded, nil
	}
	if c.explainsArrays {
		err = explainArrayLine(src, err)
	}
	return nil, fmt.Errorf("decoding %v from JSON: %w", c.valueType, err)
}

func (c *jsonCodec) unmarshal(src []byte) error {
	if len(src) == 0 {
		return errEmpty
	}
	if !c.isNilable && src[0] != '{' && string(bytes.TrimSpace(src)) == "null" {
		return errNull
	}
	if c.strict != nil {
		return c.strict.unmarshal(src)
	}
	return json.Unmarshal(src, c.decoded)
}

// JSONLines marks the codec's output as JSON Lines, which determines a sink's file extension.
func (*jsonCodec) JSONLines() {}

// appender is an io.Writer that appends to a slice.
type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}
