package plan

import (
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
)

// Role is the purpose of an internal topic.
type Role int

// The roles.
const (
	Repartition Role = iota
	Changelog
	DeadLetters
	ManifestLog
)

// FrameCleanup is the method by which consumed frames are deleted from a repartition topic.
type FrameCleanup int

const (
	// Trimmed deletes the records before the receiver's committed offset.
	Trimmed FrameCleanup = iota
	// Compacted gives each frame a unique key. The receiver writes a tombstone in the transaction that consumes the frame.
	Compacted
	// CompactionPending is Compacted for a topic that still has cleanup.policy=delete, and may hold frames without unique keys.
	CompactionPending
)

// Topic is an internal topic.
type Topic struct {
	Name       string
	Role       Role
	Partitions int32
	// GrowsWithSource says that the topic gains partitions when its stage's source does.
	GrowsWithSource bool
}

// Topic returns the name of the topic that the input reads, or "" for a slice or files.
func (in *Input) Topic() string {
	if in.Source != nil {
		return in.Source.Topic
	}
	return formatRepartitionTopic(in.Stage.Plan.TopicPrefix()+in.Stage.Name, in.Node.Route, in.Side)
}

func formatRepartitionTopic(stagePrefix string, route graph.Route, side string) string {
	switch {
	case route == graph.Broadcast:
		return stagePrefix + "-broadcast"
	case side != "":
		return stagePrefix + "-" + side + "-repartition"
	}
	return stagePrefix + "-repartition"
}

func formatChangelogTopic(stagePrefix string) string { return stagePrefix + "-changelog" }

// Topics returns a stage's changelog and then its repartitions, given the job's TopicPrefix.
func (e StageEntry) Topics(prefix string) []Topic {
	topics := []Topic{{Name: formatChangelogTopic(prefix + e.Name), Role: Changelog, Partitions: e.Tasks, GrowsWithSource: len(e.Inputs) == 0}}
	for _, in := range e.Inputs {
		topics = append(topics, Topic{Name: formatRepartitionTopic(prefix+e.Name, in.Route, in.Side), Role: Repartition, Partitions: e.Tasks})
	}
	return topics
}

// TopicPrefix returns the common prefix of the job's internal topic names.
func (p *Plan) TopicPrefix() string { return p.Prefix + p.JobName + "-" }

// ChangelogTopic returns the name of the stage's changelog topic.
func (s *Stage) ChangelogTopic() string { return formatChangelogTopic(s.Plan.TopicPrefix() + s.Name) }

// DeadLetterTopic returns the name of the dead-letter topic.
func (p *Plan) DeadLetterTopic() string { return p.TopicPrefix() + "dead-letters" }

// ManifestTopic returns the name of the topic that holds the manifest.
func (p *Plan) ManifestTopic() string { return p.TopicPrefix() + "manifest" }

// InternalTopics returns the topics that the job owns.
func (p *Plan) InternalTopics() []Topic {
	topics := []Topic{
		{Name: p.ManifestTopic(), Role: ManifestLog, Partitions: 1},
		{Name: p.DeadLetterTopic(), Role: DeadLetters, Partitions: 1},
	}
	for _, s := range p.Stages {
		e := s.manifestEntry()
		e.Tasks = s.TaskCount()
		topics = append(topics, e.Topics(p.TopicPrefix())...)
	}
	return topics
}

// Sources returns the topics that the job's sources read.
func (p *Plan) Sources() []string {
	var topics []string
	for _, s := range p.Stages {
		if src := s.Source(); src != nil && src.Topic != "" {
			topics = append(topics, src.Topic)
		}
	}
	return topics
}

// Sinks returns the fixed topics that the job's sinks write.
func (p *Plan) Sinks() []string {
	var topics []string
	for _, s := range p.Stages {
		topics = append(topics, s.Sinks()...)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Sinks returns the fixed topics that the stage's sinks write.
func (s *Stage) Sinks() []string {
	var topics []string
	for _, op := range s.Operators {
		if op.Node.SinkTopic != "" && op.OutputDirectory == "" {
			topics = append(topics, op.Node.SinkTopic)
		}
	}
	return topics
}

// UnkeyedSinks returns the stage's sinks that write a topic with null keys.
func (s *Stage) UnkeyedSinks() (sinks []*graph.Node) {
	for _, op := range s.Operators {
		if op.Node.WritesNullKeys && op.OutputDirectory == "" {
			sinks = append(sinks, op.Node)
		}
	}
	return sinks
}
