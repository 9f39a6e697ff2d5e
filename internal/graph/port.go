package graph

import (
	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/erased"
)

// Port is one output of an operator.
type Port struct {
	Node     *Node
	Name     string // empty for the main output
	Type     *erased.Type
	Key      *KeyType // nil unless the stream is keyed
	IsGlobal bool
	// NeedsRepartition says that the records have keys, but are not partitioned by them.
	NeedsRepartition bool
	// TransfersOwnership says that nothing else references an emitted value. It is false after a user's function,
	// which may return data that it keeps.
	TransfersOwnership bool
	// IsChangelog says that the records are a table's changes, as a stream.
	IsChangelog bool
	// IsReadAsOf says that an as-of join reads the records, or records derived from them, as its table.
	IsReadAsOf bool
	// Versioning is the minimum that applies when the operator's records are read as a table.
	Versioning Versioning
	// Format is the format given for the stream, if any.
	Format *serde.Format
	// FormatSource is an upstream port with the same values. Its format applies if Format is nil.
	FormatSource *Port
	// State names the value state of Node that the stream mirrors, if any.
	State string
	// TablePort, if not nil, has the same records and also the deletions that a stream cannot hold.
	TablePort *Port
}

// AddPort gives n an output, with the partitioning of partitionedLike, or non-keyed if that is nil.
func (n *Node) AddPort(name string, valueType *erased.Type, partitionedLike *Port) *Port {
	p := &Port{Node: n, Name: name, Type: valueType}
	if partitionedLike != nil {
		p.Key = partitionedLike.Key
		p.IsGlobal = partitionedLike.IsGlobal
	}
	n.Ports = append(n.Ports, p)
	return p
}

// AddSourcePort gives a source its main output.
func (n *Node) AddSourcePort(valueType *erased.Type) *Port {
	port := n.AddPort("", valueType, nil)
	port.TransfersOwnership = !n.Source.IsSlice() // a slice's values are emitted again after a crash
	return port
}

// AddPassThroughPort gives n a main output that carries values of in.
func (n *Node) AddPassThroughPort(in *Port) *Port {
	p := &Port{
		Node: n, Type: in.Type, FormatSource: in, TransfersOwnership: true,
		Key: in.Key, IsGlobal: in.IsGlobal, NeedsRepartition: in.NeedsRepartition,
	}
	n.Ports = append(n.Ports, p)
	return p
}

// Port returns the output of that name, or nil.
func (n *Node) Port(name string) *Port {
	for _, p := range n.Ports {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// GetFormat returns the type of p's values, and the format given for them, if any.
func (p *Port) GetFormat() serde.Format {
	for source := p; source != nil; source = source.FormatSource {
		if source.Format != nil {
			return *source.Format
		}
	}
	return serde.Format{Type: p.Type}
}

// KeyType describes a keyed stream's keys.
type KeyType struct {
	Type  *erased.Type
	Shape string
}

// NewKeyType describes keyType. If that is not a valid key type, it adds a validation error to j.
func (j *Job) NewKeyType(keyType *erased.Type) *KeyType {
	if _, err := keys.NewCodec(keyType); err != nil {
		j.AddValidationError("%w", err)
	}
	return &KeyType{Type: keyType, Shape: typeschema.DescribeShape(keyType.Go).String()}
}

// NewCodec returns a codec for the keys. If k is nil, as on a global stream, their type is struct{}.
func (k *KeyType) NewCodec() *keys.Codec {
	keyType := erased.TypeFor[struct{}]()
	if k != nil {
		keyType = k.Type
	}
	c, _ := keys.NewCodec(keyType) // NewKeyType has reported any error
	return c
}
