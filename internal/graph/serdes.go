package graph

import (
	"reflect"
	"sync"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
)

// Serdes holds the formats of a source or sink, for tools that write its input or read its output.
type Serdes struct {
	Key   *Format // nil if the key has no format
	Value *Format
}

// Format encodes and decodes values by reflection. It is safe for concurrent use.
type Format struct {
	format serde.Format
	mu     sync.Mutex
	codecs map[codec.Env]erased.Codec
}

// NewFormat returns the Format of format.
func NewFormat(format serde.Format) *Format {
	return &Format{format: format, codecs: map[codec.Env]erased.Codec{}}
}

// Type returns the type of the values.
func (f *Format) Type() reflect.Type { return f.format.Type.Go }

// withCodec calls use, under the lock, with the cached codec for env.
func (f *Format) withCodec(env codec.Env, use func(erased.Codec) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.codecs[env] == nil {
		created, err := f.format.New(env)
		if err != nil {
			return err
		}
		f.codecs[env] = created
	}
	return use(f.codecs[env])
}

// Open creates the codec for env, as the first Encode or Decode would.
func (f *Format) Open(env codec.Env) error {
	return f.withCodec(env, func(erased.Codec) error { return nil })
}

// Encode returns the encoding of value, which must be assignable to the format's type.
func (f *Format) Encode(env codec.Env, value reflect.Value) (encoded []byte, err error) {
	pointer := reflect.New(f.Type())
	pointer.Elem().Set(value)
	err = f.withCodec(env, func(c erased.Codec) error {
		encoded, err = c.Append([]byte{}, pointer.Interface())
		return err
	})
	return encoded, err
}

// Decode returns the value that encoded holds.
func (f *Format) Decode(env codec.Env, encoded []byte) (reflect.Value, error) {
	value := f.format.Type.New()
	err := f.withCodec(env, func(c erased.Codec) error {
		decoded, err := c.Decode(encoded)
		if err == nil {
			f.format.Type.Assign(value, decoded)
		}
		return err
	})
	return reflect.ValueOf(value).Elem(), err
}

// IsBinary reports whether the format's text encoding differs from its encoding in a topic.
func (f *Format) IsBinary(env codec.Env) bool {
	raw, _ := f.format.New(env) // validation has reported any error
	env.Text = true
	text, _ := f.format.New(env)
	return reflect.TypeOf(serde.GetImplementation(raw)) != reflect.TypeOf(serde.GetImplementation(text))
}

// IsJSONLines reports whether the format's text is a JSON value on each line.
func (f *Format) IsJSONLines() bool { return f.format.IsJSONLines() }
