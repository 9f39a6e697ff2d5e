package store

import (
	"reflect"
	"slices"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
)

// The names of codecs in the manifest.
const (
	DefaultCodec = "default"
	JSONCodec    = "JSON"
	customCodec  = "custom"
)

// Encoding is the manifest's description of stored values. It is used to reject a release that would misread them.
type Encoding struct {
	Codec string `json:"codec,omitempty"`
	typeschema.Schema
	SubKey string `json:"subKey,omitempty"`
	// Parts describes the codecs nested in a built-in codec, such as those of a join's two sides.
	Parts []Encoding `json:"parts,omitempty"`

	// These are set if the encoding describes a codec that stores fields by name, and was not read from a manifest.
	goType reflect.Type
	bind   func(typeschema.Schema)
}

// NewCodec builds the storage codec of format, and describes it. The description has no schema until Evolve sets one,
// and the codec has no stored names until Bind sets them.
func NewCodec(format serde.Format) (erased.Codec, Encoding, error) {
	c, err := format.NewStorageCodec()
	if err != nil {
		return nil, Encoding{}, err
	}
	bindable, encoding := describeCodec(c)
	return bindable, encoding, nil
}

// describeCodec returns the codec to use in place of c, and its description.
func describeCodec(c erased.Codec) (erased.Codec, Encoding) {
	switch c := c.(type) {
	case *wire.Codec:
		t := wire.Describe(c.Type().Go)
		return c, Encoding{Codec: DefaultCodec, goType: t.Go, bind: func(s typeschema.Schema) { c.SetType(s.Bind(t)) }}
	case interface{ ForStorage() erased.Codec }:
		return describeCodec(c.ForStorage())
	case *wire.JSONCodec:
		return c, Encoding{Codec: JSONCodec, goType: c.Go, bind: func(s typeschema.Schema) { c.ToStored, c.FromStored = s.JSONNames() }}
	}
	return c, describeComposite(c)
}

// describeComposite describes the codecs that a built-in codec holds in its fields, and replaces each with its bindable
// form. Their order is stored. They are found by reflection, so that no operator can store a user's type without the
// upgrade check.
func describeComposite(c erased.Codec) Encoding {
	encoding := Encoding{Codec: customCodec}
	for _, field := range reflect.ValueOf(c).Elem().Fields() {
		if field.Type() != reflect.TypeFor[erased.Codec]() {
			continue
		}
		inner := (*erased.Codec)(field.Addr().UnsafePointer())
		var part Encoding
		*inner, part = describeCodec(*inner)
		encoding.Parts = append(encoding.Parts, part)
	}
	return encoding
}

// Evolve returns e with schemas that can read the values that old describes, and the result of each schema's upgrade.
// old is zero if nothing is stored yet.
func (e Encoding) Evolve(old Encoding, edits []typeschema.Edit) (Encoding, []typeschema.Result) {
	var results []typeschema.Result
	if old.Codec != e.Codec {
		old = Encoding{}
	}
	if e.goType != nil {
		upgrade := typeschema.Upgrade{Old: old.Schema, IsUnrecorded: old.Codec != "" && old.Shape == nil, Type: e.goType, Edits: edits}
		if e.Codec == JSONCodec {
			upgrade.Codec = typeschema.JSON
		}
		results = append(results, upgrade.Evolve())
		e.Schema = results[0].Schema
	}
	e.Parts = slices.Clone(e.Parts)
	for i, part := range e.Parts {
		var oldPart Encoding
		if i < len(old.Parts) {
			oldPart = old.Parts[i]
		} else if old.Codec != "" && old.Parts == nil {
			oldPart.Codec = part.Codec // a version 1 manifest has no parts
		}
		evolved, partResults := part.Evolve(oldPart, edits)
		e.Parts[i] = evolved
		results = append(results, partResults...)
	}
	return e, results
}

// Bind makes the codec that e describes use the stored names of evolved. It adds no work per value to the default codec.
func (e Encoding) Bind(evolved Encoding) {
	if e.bind != nil {
		e.bind(evolved.Schema)
	}
	for i := range min(len(e.Parts), len(evolved.Parts)) {
		e.Parts[i].Bind(evolved.Parts[i])
	}
}

// Canonical returns e with canonical schemas.
func (e Encoding) Canonical() Encoding {
	e.Schema = e.Schema.Canonical()
	e.Parts = slices.Clone(e.Parts)
	for i, part := range e.Parts {
		e.Parts[i] = part.Canonical()
	}
	return e
}
