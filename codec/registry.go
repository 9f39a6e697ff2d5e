package codec

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace-go/millrace/internal/encoding/registry"
	"github.com/millrace-go/millrace/internal/retry"
)

// Registry is a client of a schema registry. A job makes its own from its Config.
type Registry registry.Client

// NewRegistry returns a client for using a format outside a job, as a test's producer does:
//
//	orders, err := codec.Avro[Order](codec.Env{Topic: "orders", Registry: r})
//
// A URL may hold a user and a password.
func NewRegistry(urls ...string) (*Registry, error) {
	c, err := registry.New(registry.Config{URLs: urls})
	return (*Registry)(c), err
}

// Subject returns f with its schema under the subject name, regardless of the job's subject name strategy.
func Subject[T any](name string, f Format[T]) Format[T] {
	if f == nil {
		return nil // the source or sink rejects it
	}
	return func(env Env) (Codec[T], error) {
		env.subject = name
		return f(env)
	}
}

// framing is the state that all formats that use the registry share.
type framing struct {
	env      Env
	registry *registry.Client
}

func newFraming(env Env) (framing, error) {
	if env.Registry == nil {
		return framing{}, errors.New("the format needs the schema registry, so it is only for topics; state and repartitions take the default codec, or Protobuf for messages")
	}
	c := (*registry.Client)(env.Registry)
	c.MarkRequired()
	return framing{env, c}, nil
}

// getSubject returns the subject that a record of a given name is written under.
func (f framing) getSubject(recordName string) (string, error) {
	if f.env.subject != "" {
		return f.env.subject, nil
	}
	return f.registry.WriterSubject(f.env.Topic, f.env.IsKey, recordName)
}

// registerSchema registers a schema, and returns the prefix of its records. Under use.latest.version it registers nothing
// if the subject exists, and also returns the subject's latest schema, which the records must then conform to.
func (f framing) registerSchema(s *registry.Schema) (prefix []byte, latest *registry.Schema, _ error) {
	subject, err := f.getSubject(s.Name)
	if err != nil {
		return nil, nil, err
	}
	var id int
	if f.registry.UsesLatest() {
		id, latest, err = f.registry.FetchLatest(context.Background(), subject, s.Kind)
	}
	if err == nil && latest == nil {
		id, err = f.registry.Register(subject, s)
	}
	if err != nil {
		return nil, nil, err
	}
	return registry.AppendHeader(nil, id), latest, nil
}

// newLatestMismatchError reports that the format cannot write under the latest schema that registerSchema returned.
func (f framing) newLatestMismatchError(recordName string, cause error) error {
	subject, _ := f.getSubject(recordName) // cannot fail after registerSchema has succeeded
	return retry.Fatal(fmt.Errorf("use.latest.version is set, and the latest schema of subject %q does not match the job's type: %w", subject, cause))
}

// readerCache caches a codec's reader for each writer schema.
type readerCache[R any] struct {
	framing
	kind      registry.Kind
	newReader func(*registry.Schema) (R, error)

	byID map[registry.ID]*cachedReader[R]
	last *cachedReader[R]
}

type cachedReader[R any] struct {
	id     registry.ID
	reader R
	err    error
}

// selectReader returns the reader for a framed record, and the record's body.
func (c *readerCache[R]) selectReader(src []byte) (r R, body []byte, err error) {
	id, body, err := registry.SplitFrame(src)
	if err != nil {
		return r, nil, err
	}
	if c.last == nil || string(id) != string(c.last.id) {
		cached := c.byID[registry.ID(id)]
		if cached == nil {
			if cached, err = c.loadReader(registry.ID(id)); err != nil {
				return r, nil, err
			}
		}
		c.last = cached
	}
	return c.last.reader, body, c.last.err
}

func (c *readerCache[R]) loadReader(id registry.ID) (*cachedReader[R], error) {
	subject := cmp.Or(c.env.subject, c.registry.ReaderSubject(c.env.Topic, c.env.IsKey))
	s, err := c.registry.FetchByID(id, subject, c.kind)
	if err != nil {
		return nil, err
	}
	cached := &cachedReader[R]{id: id}
	cached.reader, err = c.newReader(s)
	if err != nil {
		cached.err = fmt.Errorf("schema %v: %w", id, err)
	}
	if c.byID == nil {
		c.byID = map[registry.ID]*cachedReader[R]{}
	}
	c.byID[id] = cached
	return cached, nil
}
