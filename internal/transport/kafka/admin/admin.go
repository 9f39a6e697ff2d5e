// Package admin manages topics, their settings and their ACLs, and reads and writes topics for tools.
//
// A starting job validates its options (settings.go) and ACLs (acls.go), creates its internal topics (create.go) with the
// settings that the cluster's topic policy accepts (policy.go), and validates the topics' actual settings (settings.go).
// Repartition topics are either trimmed (trim.go) or compacted, depending on the cluster (retention.go).
package admin

import (
	"context"

	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/fetch"
)

// Client adds administration, scanning and writing to a connection.
type Client struct {
	*client.Client
	*fetch.Fetcher
	options TopicOptions
	// explicitRetentionMillis is the retention.ms in options.Settings, or zero if there is none.
	explicitRetentionMillis int64
}

// TopicOptions configures how internal topics are created.
type TopicOptions struct {
	// Replication is their replication factor. Zero selects the cluster's, but at least min(3, brokers).
	Replication int
	// Settings override the default topic settings.
	Settings map[string]string
	// Premade forbids creating topics, so that a missing one is an error.
	Premade bool
}

// Role is the purpose of an internal topic, which determines its settings and ACLs.
type Role int

// The roles.
const (
	Repartition Role = iota
	Changelog
	DeadLetters
	ManifestLog
)

// TopicSpec describes an internal topic.
type TopicSpec struct {
	Name       string
	Role       Role
	Partitions int32
	// GrowsWithSource enables adding partitions to an existing topic that has fewer than Partitions.
	GrowsWithSource bool
}

// Connect returns a client once a broker has responded.
func Connect(ctx context.Context, config client.Config, options TopicOptions) (*Client, error) {
	connection, err := client.Connect(ctx, config)
	if err != nil {
		return nil, err
	}
	fetcher, err := fetch.New(connection)
	if err != nil {
		connection.Close()
		return nil, err
	}
	c := &Client{Client: connection, Fetcher: fetcher, options: options}
	if _, isExplicit := options.Settings["retention.ms"]; isExplicit {
		c.explicitRetentionMillis = parseRetention(options.Settings)
	}
	return c, nil
}

// Close stops all fetches and closes the connection.
func (c *Client) Close() {
	c.Fetcher.Close()
	c.Client.Close()
}

func getTopicNames(topics []TopicSpec) (names []string) {
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return names
}
