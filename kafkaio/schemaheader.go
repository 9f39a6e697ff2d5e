package kafkaio

import (
	"sync"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/registry"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/record"
)

// usesRegistry reports whether a format, or one that it wraps, uses the schema registry's wire format.
func usesRegistry(f serde.Format, env codec.Env) bool {
	offline := new(registry.Client)
	env.Registry = (*codec.Registry)(offline)
	_, err := f.New(env)
	return err == nil && offline.IsRequired()
}

// headerFramer moves a schema id from a record's header to the front of its key or value, where codecs read it.
type headerFramer struct {
	isKey        bool
	usesRegistry func() bool
	buffer       []byte
}

func newHeaderFramer(f serde.Format, env codec.Env) *headerFramer {
	return &headerFramer{isKey: env.IsKey, usesRegistry: sync.OnceValue(func() bool { return usesRegistry(f, env) })}
}

// prependSchemaID returns payload in the registry's wire format. The result is valid until the next call.
func (f *headerFramer) prependSchemaID(headers []record.Header, payload []byte) []byte {
	id := registry.FindIDHeader(headers, f.isKey)
	if id == nil || !f.usesRegistry() {
		return payload
	}
	f.buffer = append(f.buffer[:0], id...)
	f.buffer = append(f.buffer, payload...)
	return f.buffer
}
