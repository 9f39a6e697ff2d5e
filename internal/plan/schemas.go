package plan

import (
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
)

// NewCodecEnv returns the codec environment for topic's keys or values.
func (p *Plan) NewCodecEnv(topic string, isKey bool) codec.Env {
	return codec.Env{Topic: topic, IsKey: isKey, Registry: p.Registry}
}

// RegisterSchemas registers the schemas of the job's fixed output topics, so that an incompatible one fails the start.
func (p *Plan) RegisterSchemas() error {
	for op := range p.allOperators() {
		n := op.Node
		if n.SinkTopic == "" || op.OutputDirectory != "" {
			continue
		}
		for i, format := range []*graph.Format{n.Serdes.Value, n.Serdes.Key} {
			if format == nil {
				continue
			}
			isKey := i == 1
			env := p.NewCodecEnv(n.SinkTopic, isKey)
			env.Writes = true
			if err := format.Open(env); err != nil {
				return newNodeError(n, "topic %q: %w", n.SinkTopic, err)
			}
		}
	}
	return nil
}
