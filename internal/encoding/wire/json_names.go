package wire

import (
	"bytes"
	"encoding/json/jsontext"
	"reflect"

	"github.com/millrace-go/millrace/internal/erased"
)

// JSONNames translates the member names of a JSON value at every depth. Nil translates nothing.
type JSONNames struct {
	Members map[string]JSONMember // of a struct
	Elem    *JSONNames            // of a list or a map
}

// JSONMember is the translation of one member. The zero value deletes it.
type JSONMember struct {
	Name  string
	Value *JSONNames
}

// Append appends the translation of the JSON value in src to dst.
func (names *JSONNames) Append(dst, src []byte) ([]byte, error) {
	return new(jsonRenamer).appendRenamed(dst, src, names)
}

// verbatimOptions make a decoder and an encoder copy every value unchanged.
var verbatimOptions = []jsontext.Options{
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true),
}

// jsonRenamer copies a JSON value and translates its member names. It is reused for every value.
type jsonRenamer struct {
	input, output bytes.Buffer
	decoder       jsontext.Decoder
	encoder       jsontext.Encoder
}

// appendRenamed appends the JSON value in src to dst, with its member names translated by names.
func (r *jsonRenamer) appendRenamed(dst, src []byte, names *JSONNames) ([]byte, error) {
	r.input = *bytes.NewBuffer(src)
	r.output = *bytes.NewBuffer(dst)
	r.decoder.Reset(&r.input, verbatimOptions...)
	r.encoder.Reset(&r.output, verbatimOptions...)
	if err := r.copyValue(names); err != nil {
		return dst, err
	}
	return trimNewline(r.output.Bytes()), nil
}

func (r *jsonRenamer) copyValue(names *JSONNames) error {
	opening := r.decoder.PeekKind()
	if names == nil || opening != '{' && opening != '[' {
		value, err := r.decoder.ReadValue()
		if err != nil {
			return err
		}
		return r.encoder.WriteValue(value)
	}
	err := r.copyToken()
	for err == nil && r.decoder.PeekKind() != '}' && r.decoder.PeekKind() != ']' {
		if opening == '{' {
			err = r.copyMember(names)
		} else {
			err = r.copyValue(names.Elem)
		}
	}
	if err != nil {
		return err
	}
	return r.copyToken()
}

func (r *jsonRenamer) copyMember(names *JSONNames) error {
	token, err := r.decoder.ReadToken()
	if err != nil {
		return err
	}
	member, isKnown := names.Members[token.String()]
	switch {
	case !isKnown:
		member = JSONMember{Name: token.String(), Value: names.Elem}
	case member.Name == "":
		return r.decoder.SkipValue()
	}
	if err := r.encoder.WriteToken(jsontext.String(member.Name)); err != nil {
		return err
	}
	return r.copyValue(member.Value)
}

func (r *jsonRenamer) copyToken() error {
	token, err := r.decoder.ReadToken()
	if err != nil {
		return err
	}
	return r.encoder.WriteToken(token)
}

// JSONTranslator is the part of a JSONCodec that does not depend on its type.
type JSONTranslator struct {
	Go                   reflect.Type
	ToStored, FromStored *JSONNames
	buffer               []byte
	renamer              jsonRenamer
}

// JSONCodec is a JSON codec that stores fields under their stored names.
type JSONCodec struct {
	JSONTranslator
	Inner erased.Codec
}

// Append appends v's encoding to dst.
func (c *JSONCodec) Append(dst []byte, v erased.Pointer) (_ []byte, err error) {
	if c.ToStored == nil {
		return c.Inner.Append(dst, v)
	}
	c.buffer, err = c.Inner.Append(c.buffer[:0], v)
	if err != nil {
		return dst, err
	}
	return c.renamer.appendRenamed(dst, c.buffer, c.ToStored)
}

// Decode returns the value that src holds.
func (c *JSONCodec) Decode(src []byte) (v erased.Pointer, err error) {
	if c.FromStored == nil {
		return c.Inner.Decode(src)
	}
	c.buffer, err = c.renamer.appendRenamed(c.buffer[:0], src, c.FromStored)
	if err != nil {
		return v, err
	}
	return c.Inner.Decode(c.buffer)
}
