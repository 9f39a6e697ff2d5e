package kafkajob

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/runtime/membership"
	"github.com/millrace-go/millrace/internal/transport/kafka/group"
)

// Group is an instance's membership of the job's consumer group. It starts and stops the engine's tasks.
type Group struct {
	consumer     *group.Consumer
	member       *membership.Member
	stopWatching context.CancelFunc
	watching     sync.WaitGroup
}

// GroupConfig configures an instance's group membership.
type GroupConfig struct {
	SessionTimeout time.Duration
	Rack, URL      string
	Standbys       int
}

// Join joins the job's consumer group.
func (l *Log) Join(e *engine.Engine, config GroupConfig) (*Group, error) {
	l.consumer = group.NewConsumer(l.Client.Client.Client, l.identity, group.Config{
		GroupID:        l.plan.JobName,
		InstanceID:     l.instanceID,
		Topics:         membership.ListSubscribedTopics(l.plan),
		SessionTimeout: config.SessionTimeout,
	})
	member := membership.NewMember(membership.Config{
		Plan:     l.plan,
		PlanHash: l.planHash,
		Rack:     config.Rack,
		URL:      config.URL,
		Standbys: config.Standbys,
		Group:    l.consumer,
		Cluster:  jobCluster{l},
		Engine:   e,
		Warmed:   e.Warmed,
		Logger:   l.Logger,
	})
	if err := l.consumer.Join(member); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	g := &Group{consumer: l.consumer, member: member, stopWatching: cancel}
	g.watching.Go(func() { member.WatchWarmup(ctx) })
	g.watching.Go(func() { l.pollJournal(ctx, e.Fail) })
	g.watching.Go(func() { l.pollReplayJournal(ctx) })
	return g, nil
}

// HandOver asks the other instances to take this one's tasks, and waits until they have or ctx ends.
func (g *Group) HandOver(ctx context.Context) { g.member.HandOver(ctx) }

// Leave leaves the group, so that the other instances take the tasks at once. The engine must have stopped.
func (g *Group) Leave() {
	g.stopWatching()
	g.watching.Wait()
	g.consumer.Leave()
}

// jobCluster implements membership.Cluster.
type jobCluster struct{ log *Log }

func (c jobCluster) PublishManifest(ctx context.Context) error { return c.log.publishManifest(ctx) }

func (c jobCluster) FenceAbsent(ctx context.Context, presentInstanceIDs []string) {
	go c.log.committer.FenceAbsent(ctx, presentInstanceIDs)
}

func (c jobCluster) GrowTopics(ctx context.Context, topics []plan.Topic) error {
	existing, brokerCount, err := c.log.LookUpTopics(ctx, getTopicNames(topics))
	if err != nil {
		return err
	}
	_, err = c.log.EnsureTopics(ctx, newTopicSpecs(topics), existing, brokerCount)
	return err
}
