package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator/files"
)

// Options are the settings of a run, which are not part of the job's declaration.
type Options struct {
	// Name replaces the job's name.
	Name string
	// Prefix precedes the job's name in the names of internal topics.
	Prefix string
	// Batch selects batch mode. Automatic selects it if every source is bounded.
	Batch, AutoBatch bool
	// BoundAll bounds every Kafka source. Since and Until, if not zero, limit them to a range of Kafka timestamps,
	// except that Since does not apply to what feeds a table.
	BoundAll     bool
	Since, Until int64
	// ReadFrom maps input topics to the globs that replace them, and WriteTo maps output topics to directories.
	ReadFrom, WriteTo map[string]string
	// MayEnd says that the caller ends its sources, whether or not they are declared bounded.
	MayEnd bool
	// Drain, if not zero, pauses the sources and stops the wall clock at that time, so that all in-flight records are
	// processed.
	Drain int64
	// Cores, if not zero, lets a job that uses no topic run without a broker, on that many cores.
	Cores int32
	// AcceptNewTopicIDs treats a topic whose id differs from the stored one as a copy with the same offsets.
	AcceptNewTopicIDs bool
	// NoCombiners lets tests show that combiners change no result.
	NoCombiners bool
}

// applyToSource returns a source as this run reads it, before limitSources.
func (o Options) applyToSource(src graph.Source, topic string) graph.Source {
	src.Name = topic
	if topic == "" {
		return src
	}
	if _, ok := o.ReadFrom[topic]; ok {
		return graph.Source{Name: topic, Bounded: true}
	}
	src.Topic = topic
	src.Until = cmp.Or(o.Until, src.Until)
	src.Bounded = src.Bounded || o.BoundAll || src.Until != 0
	return src
}

// applyOptions applies the options that concern the job as a whole.
func (b *builder) applyOptions() error {
	p := b.plan
	p.IsBrokerless = p.Cores > 0
	isReplaced := map[string]bool{}
	directories := map[string]*graph.Node{}
	for _, s := range p.Stages {
		if src := s.Source(); src != nil {
			if glob, ok := p.ReadFrom[src.Name]; ok && src.Name != "" {
				src.Local = &files.Source{Glob: glob, JSONLines: s.Operators[0].Node.Serdes.Value.IsJSONLines()}
				isReplaced[src.Name] = true
			}
			if p.Batch && !src.Bounded && !p.MayEnd {
				return newNodeError(s.Operators[0].Node, "batch mode needs bounded sources, and topic %q is not one; "+
					"start with -bounded, or read it with kafkaio.Bounded()", src.Topic)
			}
			p.IsBrokerless = p.IsBrokerless && src.Local != nil
		}
		for _, op := range s.Operators {
			n := op.Node
			op.OutputDirectory = cmp.Or(n.OutputDirectory, p.WriteTo[n.SinkTopic])
			if op.OutputDirectory == "" {
				p.IsBrokerless = p.IsBrokerless && (n.Serdes == nil || n.Source != nil)
				continue
			}
			op.OutputDirectory = filepath.Clean(op.OutputDirectory)
			if other := directories[op.OutputDirectory]; other != nil && other != n {
				return newNodeError(n, "the sink at %s also writes to the folder %s; give each its own, or write first.Union(second) to one sink",
					formatOtherSite(n, other), op.OutputDirectory)
			}
			directories[op.OutputDirectory] = n
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(p.ReadFrom)) {
		if !isReplaced[topic] {
			return UsageError{fmt.Errorf("files are given in place of topic %q, which the job does not read", topic)}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(p.WriteTo)) {
		if topic == "" || !slices.ContainsFunc(b.nodes, func(n *graph.Node) bool { return n.SinkTopic == topic }) {
			return UsageError{fmt.Errorf("a directory is given in place of topic %q, which the job does not write", topic)}
		}
	}
	if (p.Since != 0 || p.Until != 0) && len(p.Sources()) == 0 {
		return UsageError{errors.New("-since and -until limit only Kafka sources, and the job reads no topic; choose the files with the glob instead")}
	}
	p.Batch = p.Batch || p.AutoBatch && p.IsBounded()
	return nil
}

// OutputDirectories returns the directories that the job's sinks write.
func (p *Plan) OutputDirectories() (directories []string) {
	for op := range p.allOperators() {
		if op.OutputDirectory != "" && !slices.Contains(directories, op.OutputDirectory) {
			directories = append(directories, op.OutputDirectory)
		}
	}
	return directories
}

// Live is the mode of a job that never ends.
const Live = "live"

// mode returns the Manifest.Mode of the plan. The values are stored, so they cannot change.
func (p *Plan) mode() string {
	switch {
	case p.Batch:
		return "batch"
	case p.IsBounded() && !p.MayEnd:
		return "bounded"
	}
	return Live
}
