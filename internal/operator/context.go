package operator

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/deadletter"
	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/watermark"
)

// Host is the interface through which operators call their task.
type Host interface {
	// Stop discards the epoch. Unless err is transient, the job stops.
	Stop(c *Context, err error)
	// StopAt is Stop for an error that was caused by the earlier record origin.
	StopAt(c *Context, origin *record.Record, err error)
	// ReportFailure counts failure, and writes it to the dead-letter topic unless isConsumed, which means that the
	// job reads the operator's Failures stream.
	ReportFailure(c *Context, m *record.Meta, failure *deadletter.Failure, cause Cause, isConsumed bool)
	// Retry waits before another attempt. If it returns false, the task is stopping.
	Retry(c *Context, attempt int, err error) bool
	// ObserveEventTime passes an event time to c's watermark generator.
	ObserveEventTime(c *Context, m *record.Meta)
	// Write adds a record to the epoch, unless it is too large for its topic.
	Write(c *Context, outgoing *record.Outgoing) error
	// CountWrite counts a record that a sink has written outside Kafka.
	CountWrite()
	// AddBufferedBytes counts memory that an operator holds until its Flush against the epoch's limit.
	AddBufferedBytes(delta int)
	// AwaitCommit suspends processing until the open epoch has been committed.
	AwaitCommit()
	// CheckTopic returns an error if the job may not write to a topic.
	CheckTopic(name string) error
	// ShouldYield reports whether a resumable method should return before its next callback.
	ShouldYield() bool
}

// Config is the immutable configuration that the task passes to an operator.
type Config struct {
	Host   Host
	Node   *graph.Node
	Logger *slog.Logger
	// Index is the operator's index in its task. RunningIndex points to the Index of the operator whose user code is
	// running.
	Index        int
	RunningIndex *int
	// Consumers returns the handlers that read one of the operator's outputs.
	Consumers func(*graph.Port) []graph.Handler
	// StoredNames maps the operator's states to the names under which they are stored.
	StoredNames store.Names
	// Saved is what Save returned for the last committed checkpoint, or nil.
	Saved []byte
	// Generator is the watermark generator of an operator that assigns event time, or nil.
	Generator *watermark.Generator
	Mode
	IO
}

// Mode describes how the operator is executed.
type Mode struct {
	// IsBatch is true if the job runs in batch mode.
	IsBatch bool
	// IsBrokerless is true if the job runs without Kafka.
	IsBrokerless bool
	// IsValidating is true if the operator is constructed only to validate the job.
	IsValidating bool
	// HasEventTime is true if the input has event time.
	HasEventTime bool
	// IsWatermarkStatic is true if the watermark does not advance before the end of input.
	IsWatermarkStatic bool
	// IsBounded reports for each input whether it is bounded.
	IsBounded []bool
	// ReadsSourceDirectly is true if the operator is the only consumer of a source's decoded records.
	ReadsSourceDirectly bool
	// DrainsTimeQueue is true if an earlier release of the job wrapped the operator with [OrderByTime], and the
	// current release does not.
	DrainsTimeQueue bool
}

// IO identifies the input of a source or the output of a sink.
type IO struct {
	// Stage and Partition identify the task. InitialPartitionCount is the stage's task count at the job's first
	// start.
	Stage                            string
	Partition, InitialPartitionCount int32
	// Topic is the topic that the stage reads.
	Topic    string
	Registry *codec.Registry
	// IsText is true if text files replace the operator's topic.
	IsText bool
	// OutputDirectory is the directory that a sink writes, or empty.
	OutputDirectory string
}

// Context connects one operator, and its wrappers, to its task.
type Context struct {
	Config
	// Scopes holds all of the operator's state. Scope is the first of them, in which the job's own state is declared.
	Scopes []*store.Scope
	Scope  *store.Scope
	// Watermark is the operator's input watermark. A wrapper that delays records lowers it while it delivers them.
	Watermark int64
	// Ended reports for each input whether End has returned true.
	Ended []bool
	// ActiveKey is the key for which an aggregate function is running. It is used in error messages.
	ActiveKey []byte

	err         error
	emitFailure graph.Handler
	// isInputSorted is set by SortByKey and isInputQueued by OrderByTime. Both deliver records from state.
	isInputSorted, isInputQueued bool
}

// NewContext returns the context of an operator whose state is in taskStore. clock points to the task's wall clock.
func NewContext(config Config, taskStore *backend.Store, clock *int64) *Context {
	c := &Context{Config: config, Watermark: record.MinTime, Ended: make([]bool, len(config.Node.Inputs))}
	c.Scope = c.NewScope(taskStore, clock)
	return c
}

// NewScope adds a scope of state to the operator.
func (c *Context) NewScope(taskStore *backend.Store, clock *int64) *store.Scope {
	scope := &store.Scope{
		Store:       taskStore,
		Operator:    c.Node.Label(),
		StoredNames: c.StoredNames,
		Clock:       clock,
		EventClock:  record.MinTime,
		FormatKey:   c.FormatKey,
		IsBatch:     c.IsBatch,
	}
	c.Scopes = append(c.Scopes, scope)
	return scope
}

// NewTimerStore declares a queue of timers with the given state name in c.Scope.
func (c *Context) NewTimerStore(name string) *store.TimerStore {
	state := c.Scope.Declare(name, "queue of timers", c.Node.Site)
	return store.NewTimerStore(c.Scope.Store, state.ID())
}

// IsInputSorted reports whether the operator receives its records key by key, after the end of input.
func (c *Context) IsInputSorted() bool { return c.isInputSorted }

// HasSourceBytes reports whether a record's Meta.Origin holds its bytes, so that a dead letter can be replayed.
func (c *Context) HasSourceBytes() bool { return c.ReadsSourceDirectly && !c.isInputQueued }

// maxFormattedKeyBytes limits the length of a key in a message.
const maxFormattedKeyBytes = 200

// FormatKey formats a key of the operator's input for a message.
func (c *Context) FormatKey(key []byte) string {
	if len(c.Node.Inputs) > 0 && c.Node.Inputs[0].Key != nil {
		if text, err := c.Node.Inputs[0].Key.NewCodec().AppendText(nil, key); err == nil {
			key = text
		}
	}
	return strconv.Quote(string(key[:min(len(key), maxFormattedKeyBytes)]))
}

// AddValidationError makes the operator's construction fail, unless err is nil.
func (c *Context) AddValidationError(err error) {
	if c.err == nil && err != nil {
		c.err = fmt.Errorf("%s: %s: %w", c.Node.FormatSite(), c.Node.Label(), err)
	}
}

// Err returns the first error of the operator's construction.
func (c *Context) Err() error { return c.err }

// IsLastToEnd reports whether all other inputs have ended.
func (c *Context) IsLastToEnd(input int) bool {
	return !slices.Contains(c.Ended[:input], false) && !slices.Contains(c.Ended[input+1:], false)
}

// EnterUserCode records that the operator's user code is about to run, so that a panic can name the operator.
func (c *Context) EnterUserCode() { *c.RunningIndex = c.Index }

// BindOutput returns the function that emits to the operator's main output.
func (c *Context) BindOutput() graph.Handler { return c.BindPort(c.Node.Ports[0]) }

// BindPort returns the function that emits to one of the operator's outputs.
func (c *Context) BindPort(port *graph.Port) graph.Handler {
	return graph.FanOut(c.Consumers(port))
}

var errNoKey = errors.New("the callback has no current key")

// DecodeKey returns the key of m, which is valid until the next use of keyCodec. If that fails, it stops the task and
// returns the zero key.
func (c *Context) DecodeKey(keyCodec *keys.Codec, m *record.Meta) erased.Pointer {
	if m == nil {
		c.Host.Stop(c, errNoKey)
		return keyCodec.Type().Zero()
	}
	key, err := keyCodec.Decode(m.Key)
	if err != nil {
		c.Host.Stop(c, err)
	}
	return key
}

// IsolateFromEarly wraps the handler of a stateful operator so that it skips early results if an accumulating
// operator is downstream. Otherwise an early result could affect later output through the state, without the
// record.Early flag.
func IsolateFromEarly(c *Context, handle graph.Handler) graph.Handler {
	if !c.Node.FeedsAccumulator() {
		return handle
	}
	return func(m *record.Meta, v erased.Pointer) {
		if m.Flags&record.Early == 0 {
			handle(m, v)
		}
	}
}
