// Package serde erases the type of a codec.Format, so that sources, sinks, repartitions and state are compiled once.
package serde

import (
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
)

// Format is a type and its codec.Format.
type Format struct {
	Type *erased.Type
	// New is nil if the user gave no format.
	New func(codec.Env) (erased.Codec, error)
}

// Bytes is codec.Bytes.
var Bytes = Erase(codec.Bytes)

// DefaultFor returns the Format of T that stands for the default codec.
func DefaultFor[T any]() Format { return Format{Type: erased.TypeFor[T]()} }

// Erase returns typed, which may be nil, as a Format. Inlining it would give each caller a copy of its closures.
//
//go:noinline
func Erase[T any](typed codec.Format[T]) Format {
	format := Format{Type: erased.TypeAt((*T)(nil))}
	if typed == nil {
		return format
	}
	format.New = func(env codec.Env) (erased.Codec, error) {
		typedCodec, err := typed(env)
		decoded := new(T)
		return adaptCodec(typedCodec, err,
			func(dst []byte, value erased.Pointer) ([]byte, error) { return typedCodec.Append(dst, *value.(*T)) },
			func(src []byte) (_ erased.Pointer, err error) {
				*decoded, err = typedCodec.Decode(src)
				return decoded, err
			})
	}
	return format
}

// adapter is the erased.Codec of a codec.Codec that is not built on one.
type adapter struct {
	typedCodec any
	encode     func([]byte, erased.Pointer) ([]byte, error)
	decode     func([]byte) (erased.Pointer, error)
}

//go:noinline
func adaptCodec(
	typedCodec any, err error, encode func([]byte, erased.Pointer) ([]byte, error), decode func([]byte) (erased.Pointer, error),
) (erased.Codec, error) {
	if err != nil {
		return nil, err
	}
	if inner := erased.Unwrap(typedCodec); inner != nil {
		return inner, nil
	}
	return &adapter{typedCodec, encode, decode}, nil
}

func (a *adapter) Append(dst []byte, value erased.Pointer) ([]byte, error) {
	return a.encode(dst, value)
}

func (a *adapter) Decode(src []byte) (erased.Pointer, error) { return a.decode(src) }

// GetImplementation returns the value that implements c, so that the caller can look for its optional methods.
func GetImplementation(c erased.Codec) any {
	if a, ok := c.(*adapter); ok {
		return a.typedCodec
	}
	return c
}

// NewStorageCodec returns the codec for state and repartitions: the format's, or else the default one.
func (f Format) NewStorageCodec() (erased.Codec, error) {
	if f.New != nil {
		return f.New(codec.Env{})
	}
	return wire.New(f.Type)
}

// IsJSONLines reports whether the format's text is a JSON value on each line.
func (f Format) IsJSONLines() bool {
	if f.New == nil {
		return false
	}
	c, _ := f.New(codec.Env{Text: true}) // the source or sink reports an invalid format
	_, ok := GetImplementation(c).(interface{ JSONLines() })
	return ok
}
