package erased

// Codec is a codec.Codec whose type is known only at run time.
type Codec interface {
	Append(dst []byte, value Pointer) ([]byte, error)
	// Decode returns a Pointer that is valid until the next Decode. The memory that its value refers to is the caller's.
	Decode(src []byte) (Pointer, error)
}

// TypedCodec is the codec.Codec of a built-in format that is implemented as a Codec.
type TypedCodec[T any] struct {
	Codec Codec
	// scratch holds the value to encode, which would otherwise escape to the heap.
	scratch T
}

// Append implements codec.Codec.
func (c *TypedCodec[T]) Append(dst []byte, value T) ([]byte, error) {
	c.scratch = value
	return c.Codec.Append(dst, &c.scratch)
}

// Decode implements codec.Codec.
func (c *TypedCodec[T]) Decode(src []byte) (value T, _ error) {
	decoded, err := c.Codec.Decode(src)
	if err != nil {
		return value, err
	}
	return *decoded.(*T), nil
}

func (c *TypedCodec[T]) unwrap() Codec { return c.Codec }

// Unwrap returns the Codec inside a *TypedCodec, or nil for any other value.
func Unwrap(typedCodec any) Codec {
	if wrapper, ok := typedCodec.(interface{ unwrap() Codec }); ok {
		return wrapper.unwrap()
	}
	return nil
}
