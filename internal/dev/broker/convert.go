package broker

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/plan"
)

// converter converts a topic's keys or values from a binary format to text, or back. For a text format it is the identity.
type converter struct {
	format   *graph.Format // nil for the identity
	from, to codec.Env
}

func newConverter(f *graph.Format, env codec.Env, toText bool) converter {
	if f == nil || !f.IsBinary(env) {
		return converter{}
	}
	c := converter{f, env, env}
	c.from.Text = !toText
	c.to.Text = toText
	return c
}

func (c converter) convert(b []byte) ([]byte, error) {
	if c.format == nil || b == nil {
		return b, nil
	}
	v, err := c.format.Decode(c.from, b)
	if err != nil {
		return nil, err
	}
	return c.format.Encode(c.to, v)
}

// listConverters returns the key and value converters of each source or sink for which isSelected is true.
func listConverters(p *plan.Plan, topic string, toText bool, isSelected func(*graph.Node) bool) (keys, values []converter, isKeyed bool) {
	for _, s := range p.Stages {
		for _, op := range s.Operators {
			serdes := op.Node.Serdes
			if serdes != nil && isSelected(op.Node) {
				keys = append(keys, newConverter(serdes.Key, p.NewCodecEnv(topic, true), toText))
				values = append(values, newConverter(serdes.Value, p.NewCodecEnv(topic, false), toText))
				isKeyed = isKeyed || serdes.Key != nil
			}
		}
	}
	isIdentity := func(c converter) bool { return c.format == nil }
	return slices.DeleteFunc(keys, isIdentity), slices.DeleteFunc(values, isIdentity), isKeyed
}

// convertWithAny uses the first converter that accepts b. It returns b itself with the error if none does.
func convertWithAny(converters []converter, b []byte) (_ []byte, firstErr error) {
	for _, c := range converters {
		out, err := c.convert(b)
		if err == nil {
			return out, nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return b, firstErr
}

// newLineParser returns a function that turns a line into a record of a topic that the job reads. If the source has a format
// for keys, a line is the key, a tab and the value, and no value is a tombstone.
func newLineParser(p *plan.Plan, topic string) func(line []byte) (key, value []byte, err error) {
	keys, values, isKeyed := listConverters(p, topic, false, func(n *graph.Node) bool { return slices.Contains(n.Topics, topic) })
	return func(line []byte) (key, value []byte, err error) {
		value = bytes.Clone(line)
		if isKeyed {
			var found bool
			key, value, found = files.CutKey(value)
			if !found {
				return nil, nil, errors.New("the job reads this topic's keys, so a line must be the key, a tab and the value")
			}
			if key, err = convertWithAny(keys, key); err != nil {
				return nil, nil, fmt.Errorf("the key: %w", err)
			}
		}
		value, err = convertWithAny(values, value)
		return key, value, err
	}
}

// newRecordRenderer returns a function that turns a record that the job wrote into text.
func newRecordRenderer(p *plan.Plan, topic string) func(key, value []byte) (_, _ []byte) {
	isStaticTopic := slices.Contains(p.Sinks(), topic) || topic == p.DeadLetterTopic()
	keys, values, _ := listConverters(p, topic, true, func(n *graph.Node) bool {
		return n.Source == nil && (n.SinkTopic == topic || n.SinkTopic == "" && !isStaticTopic)
	})
	return func(key, value []byte) (_, _ []byte) {
		// Bytes that no format can decode are printed unchanged.
		key, _ = convertWithAny(keys, key)
		value, _ = convertWithAny(values, value)
		return key, value
	}
}
