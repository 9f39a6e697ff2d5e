// Package keys encodes the keys of keyed streams, as docs/formats.md specifies.
//
// A key's bytes select its partition and address its state, so equal keys must have equal bytes in every release. The
// default codec does not guarantee that: its field tags and time zones distinguish keys that should be equal.
package keys

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"

	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
)

var addrType = reflect.TypeFor[netip.Addr]()

// Codec encodes the keys of one type, for one goroutine at a time.
type Codec struct {
	keyType    *wire.Type
	erasedType *erased.Type
	text       textWriter
	decoded    erased.Pointer // receives each decoded key
}

// NewCodec returns the codec of keyType, or an error naming the part of it that cannot be in a key.
func NewCodec(keyType *erased.Type) (*Codec, error) {
	t := wire.Describe(keyType.Go)
	if err := validateKeyType(t, ""); err != nil {
		return nil, fmt.Errorf("%v cannot be a key: %w", t.Go, err)
	}
	c := &Codec{keyType: t, erasedType: keyType, decoded: keyType.New()}
	c.text.init(t)
	return c, nil
}

// Type returns the type of the keys.
func (c *Codec) Type() *erased.Type { return c.erasedType }

// Append appends the bytes of key to dst.
func (c *Codec) Append(dst []byte, key erased.Pointer) []byte {
	address := c.erasedType.Address(key)
	if c.keyType.Kind == wire.String {
		return append(dst, *(*string)(address)...)
	}
	return appendKey(dst, c.keyType, address)
}

// Decode returns the key whose bytes are src, or the zero key and an error. The Pointer is valid until the next call of
// Decode or AppendText, and the key shares no memory with src.
func (c *Codec) Decode(src []byte) (erased.Pointer, error) {
	address := c.erasedType.Address(c.decoded)
	if c.keyType.Kind == wire.String {
		*(*string)(address) = string(src)
		return c.decoded, nil
	}
	if rest, ok := decodeKey(src, c.keyType, address); !ok || len(rest) > 0 {
		return c.erasedType.Zero(), fmt.Errorf("the bytes %.64x are not a key of type %v", src, c.keyType.Go)
	}
	return c.decoded, nil
}

// AppendText appends the text of the encoded key src, which a sink writes as the Kafka key. As for JSON object keys, a
// string is written unchanged, and any other type uses its MarshalText if it has one. All remaining types are written
// as JSON.
func (c *Codec) AppendText(dst, src []byte) ([]byte, error) {
	if c.keyType.Kind == wire.String {
		return append(dst, src...), nil
	}
	key, err := c.Decode(src)
	if err != nil {
		return dst, err
	}
	out, err := c.text.appendText(dst, c.keyType, c.erasedType.Address(key))
	if err != nil {
		return dst, fmt.Errorf("writing a key of type %v as text: %w", c.keyType.Go, err)
	}
	return out, nil
}

// validateKeyType rejects a type for which == is not equivalent to equality of the encoded bytes.
func validateKeyType(t *wire.Type, path string) error {
	name := cmp.Or(path, "it")
	switch t.Kind {
	case wire.Pointer:
		return fmt.Errorf("%s is a pointer, which compares by address; key by the value that it points to", name)
	case wire.None:
		return fmt.Errorf("%s is %s; key by a concrete value instead, such as a string or an integer ID", name, wire.DescribeKind(t.Go))
	case wire.Marshaled:
		if t.Go != addrType {
			return fmt.Errorf("%s has unexported fields; key by its text, or by a struct of exported fields", name)
		}
	case wire.Array:
		return validateKeyType(t.Elem, path+wire.StepElem)
	case wire.Struct:
		if t.UnexportedField != "" {
			return fmt.Errorf("%s.%s is unexported; export it, or key by a string or a struct of exported fields", path, t.UnexportedField)
		}
		for _, f := range t.Fields {
			if err := validateKeyType(f.Type, path+"."+f.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
