package codec

import (
	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
)

// Default is Millrace's own binary format, used for state and repartitions
// unless WithCodec chooses another.
//
// It round-trips ordinary Go types exactly, and reads what it stored after
// fields have been added or reordered. A job declares the fields that it renames
// or removes, with RenameField and DropField. A struct with unexported fields
// is stored through its own binary, gob or text marshaler. Default rejects a
// type that would not round-trip, naming the field: one with an interface, func, chan
// or unsafe pointer, or with unexported fields and no marshaler.
func Default[T any](Env) (Codec[T], error) {
	c, err := wire.New(erased.TypeAt((*T)(nil)))
	if err != nil {
		return nil, err
	}
	return &erased.TypedCodec[T]{Codec: c}, nil
}
