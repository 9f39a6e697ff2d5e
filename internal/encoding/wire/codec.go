package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/millrace-go/millrace/internal/erased"
)

// Codec is the erased.Codec of the default format, for one goroutine at a time.
type Codec struct {
	valueType *Type
	encoder   encoder
	decoder   decoder
	// decoded receives each decoded value, which has the type erasedType.
	decoded    erased.Pointer
	erasedType *erased.Type
}

// New returns a *Codec, or an error that names the part of valueType that would not round-trip.
func New(valueType *erased.Type) (erased.Codec, error) {
	t := Describe(valueType.Go)
	if err := validateType(t, "", map[*Type]bool{}); err != nil {
		return nil, fmt.Errorf("the default codec cannot store %v: %w; change the type, or choose a format for it with WithCodec", t.Go, err)
	}
	return &Codec{valueType: t, decoded: valueType.New(), erasedType: valueType}, nil
}

// Type returns the type by which the codec encodes its values.
func (c *Codec) Type() *Type { return c.valueType }

// SetType replaces the codec's type with t, which must differ from it only in stored names.
func (c *Codec) SetType(t *Type) { c.valueType = t }

// Append appends value's encoding to dst. On an error it returns dst unchanged.
func (c *Codec) Append(dst []byte, value erased.Pointer) ([]byte, error) {
	t := c.valueType
	out := append(dst, byte(t.Kind)) //nolint:gocritic // dst is what a failure returns
	p := c.erasedType.Address(value)
	switch t.Kind {
	case Int:
		return binary.AppendVarint(out, LoadInt(p, t.Size)), nil
	case Bool:
		return append(out, *(*byte)(p)), nil
	case String:
		return appendString(out, *(*string)(p)), nil
	}
	c.encoder.referenceDepth = 0
	out, err := c.encoder.appendValue(out, t, p, 0)
	if err != nil {
		return dst, fmt.Errorf("encoding %v: %w", t.Go, err)
	}
	return out, nil
}

// Decode returns the value that src holds. It shares no memory with src.
func (c *Codec) Decode(src []byte) (erased.Pointer, error) {
	// This is the fast path for well-formed scalars. The decoder reports the error for any other input.
	t := c.valueType
	p := c.erasedType.Address(c.decoded)
	if len(src) >= 2 && Kind(src[0]) == t.Kind {
		switch t.Kind {
		case Int:
			zigzag, end := scanUvarint(src, 1)
			if end == len(src) && StoreInt(p, t.Size, decodeZigzag(zigzag)) {
				return c.decoded, nil
			}
		case Bool:
			if len(src) == 2 && src[1] <= 1 {
				*(*bool)(p) = src[1] == 1
				return c.decoded, nil
			}
		case String:
			text, end := scanLengthPrefixed(src, 1)
			if end == len(src) {
				*(*string)(p) = string(text)
				return c.decoded, nil
			}
		}
	}
	c.erasedType.Clear(c.decoded)
	if err := c.decoder.decode(src, t, p); err != nil {
		return nil, fmt.Errorf("decoding %v: %w", t.Go, err)
	}
	return c.decoded, nil
}
