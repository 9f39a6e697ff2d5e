package codec

import (
	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
)

// ForStorage returns the codec that stores state and frames as JSON. Like Default's, it follows renamed and dropped fields.
func (c *jsonCodec) ForStorage() erased.Codec {
	return &wire.JSONCodec{Go: c.valueType.Go, Inner: c}
}
