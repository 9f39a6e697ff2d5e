package join

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
)

// The first byte of an encoded either.
const (
	leftTag         = 0 // followed by a left record
	rightTag        = 1 // followed by a right record
	rightDeletedTag = 2
)

// eitherType is the type of a record of the left or the right side. It is a struct of the fields tag, left and right.
type eitherType struct {
	*erased.Type
	tag, left, right erased.Field
	scratch          erased.Pointer
}

func newEitherType(leftType, rightType *erased.Type) *eitherType {
	t := erased.TypeOf(reflect.StructOf([]reflect.StructField{
		{Name: "Tag", Type: reflect.TypeFor[byte]()},
		{Name: "Left", Type: leftType.Go},
		{Name: "Right", Type: rightType.Go},
	}))
	return &eitherType{Type: t, tag: t.Field(0), left: t.Field(1), right: t.Field(2), scratch: t.New()}
}

func (t *eitherType) getField(tag byte) erased.Field {
	if tag == leftTag {
		return t.left
	}
	return t.right
}

// wrap returns an either that holds value. The Pointer is valid until the next call.
func (t *eitherType) wrap(tag byte, value erased.Pointer) erased.Pointer {
	*t.tag.In(t.scratch).(*byte) = tag
	field := t.getField(tag)
	field.Type.Assign(field.In(t.scratch), value)
	return t.scratch
}

// unwrap is the inverse of wrap.
func (t *eitherType) unwrap(either erased.Pointer) (tag byte, value erased.Pointer) {
	tag = *t.tag.In(either).(*byte)
	return tag, t.getField(tag).In(either)
}

func (t *eitherType) newFormat(leftFormat, rightFormat serde.Format) serde.Format {
	return serde.Format{Type: t.Type, New: func(codec.Env) (erased.Codec, error) {
		left, leftErr := leftFormat.NewStorageCodec()
		right, rightErr := rightFormat.NewStorageCodec()
		return &eitherCodec{left, right, newEitherType(leftFormat.Type, rightFormat.Type)}, errors.Join(leftErr, rightErr)
	}}
}

type eitherCodec struct {
	left, right erased.Codec
	valueType   *eitherType
}

func (c *eitherCodec) Append(dst []byte, either erased.Pointer) ([]byte, error) {
	tag, value := c.valueType.unwrap(either)
	dst = append(dst, tag)
	switch tag {
	case leftTag:
		return c.left.Append(dst, value)
	case rightTag:
		return c.right.Append(dst, value)
	}
	return dst, nil
}

func (c *eitherCodec) Decode(src []byte) (value erased.Pointer, err error) {
	if len(src) == 0 {
		return nil, errors.New("invalid join record: the side tag is missing")
	}
	switch src[0] {
	case leftTag:
		value, err = c.left.Decode(src[1:])
	case rightTag:
		value, err = c.right.Decode(src[1:])
	case rightDeletedTag:
		value = c.valueType.right.Type.Zero()
	default:
		err = fmt.Errorf("invalid join side tag %d: expected 0, 1 or 2", src[0])
	}
	if err != nil {
		return nil, err
	}
	return c.valueType.wrap(src[0], value), nil
}
