package sim_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// feature is an optional property of a generated job or its input. Each seed enables a random subset, so that a feature
// occurs both alone and in combination with the others.
type feature string

const (
	sharedReferences feature = "references"     // values with pointers, maps and slices, and several readers of them
	failingHandlers  feature = "failures"       // handlers that fail after mutating their input and state
	interrupts       feature = "interrupts"     // a commit that interrupts a task at any point
	boundaryTimes    feature = "boundaries"     // event times on the bounds of sessions, windows and the disorder
	earlyResults     feature = "early"          // early results that reach another aggregate
	wrongClocks      feature = "clocks"         // event times and Kafka timestamps from wrong clocks
	unorderedChanges feature = "table-order"    // tables whose changes are not in order of time
	laggingTables    feature = "table-lag"      // tables whose event times lag their Kafka timestamps
	lateTableUpdates feature = "table-lateness" // updates that arrive after a newer deletion
	expiringResults  feature = "ttl"            // rolling aggregates with an EventTTL, on a source of their own
)

var allFeatures = []feature{
	sharedReferences, failingHandlers, interrupts, boundaryTimes, earlyResults,
	wrongClocks, unorderedChanges, laggingTables, lateTableUpdates, expiringResults,
}

var forcedFeatures = flag.String("features", "",
	fmt.Sprint("a comma-separated choice of ", allFeatures, ", or none, for every seed (default: a random choice for each)"))

func drawFeatures(r *rand.Rand) map[feature]bool {
	enabled := map[feature]bool{}
	oneIn := []int{1, 2, len(allFeatures)}[r.IntN(3)]
	for _, f := range allFeatures {
		enabled[f] = r.IntN(oneIn) == 0
		if *forcedFeatures != "" {
			enabled[f] = slices.Contains(strings.Split(*forcedFeatures, ","), string(f))
		}
	}
	return enabled
}

// featureOperators are drawn only if their feature is enabled.
var featureOperators = map[feature]operator{
	sharedReferences: {"shared references", isKeyed, addReadersOfReferences},
	failingHandlers:  {"failing handlers", isKeyed, addFailingHandler},
	interrupts:       {"slow window", isStatefulWithTime, addSlowWindow},
	earlyResults:     {"early cascade", isKeyedWithTime, addEarlyCascade},
	unorderedChanges: {"newest change", nil, addNewestChange},
	laggingTables:    {"lagging table", isKeyedWithTime, addLaggingTableJoin},
	lateTableUpdates: {"late table", isKeyedWithTime, addLateTableJoin},
	expiringResults:  {"expiring results", nil, addExpiringResults},
}

func (g *generator) getOperators() []operator {
	enabled := slices.Clone(operators)
	for _, f := range allFeatures {
		if op, ok := featureOperators[f]; ok && g.features[f] {
			enabled = append(enabled, op, op, op)
		}
	}
	return enabled
}

// countingCodec reports each decoding as work, so that a commit can interrupt a task while it reads its state.
type countingCodec struct {
	codec.Codec[event]
	generator *generator
}

func (c countingCodec) Decode(src []byte) (event, error) {
	c.generator.countWork()
	return c.Codec.Decode(src)
}

func addSlowWindow(g *generator, s stream) stream {
	format := func(env codec.Env) (codec.Codec[event], error) {
		inner, err := codec.Default[event](env)
		return countingCodec{inner, g}, err
	}
	s = addKeyBy(g, s)
	s.flow = s.flow.(keyedStream).WithCodec(format)
	assigner, assignWindows := g.drawAssigner(g.allowsSessions(s.model))
	const collecting = 4 // the case of applyKeyedWindow that buffers records
	return stream{
		modelWindows(s.model, assignWindows, sumValues),
		applyKeyedWindow(g, s.flow.(keyedStream), assigner, collecting),
	}
}

// addEarlyCascade passes a window's early results, unmarked and through a repartition, to a window or a join.
func addEarlyCascade(g *generator, s stream) stream {
	assigner, assignWindows := g.drawAssigner(g.allowsSessions(s.model))
	sums := s.flow.(keyedStream).
		Window(assigner).
		WithEarlyResults(50 * time.Millisecond).
		SumOf(getEventValue).
		WithName(g.newName("early"))
	results := stream{modelWindows(s.model, assignWindows, sumValues), sums.Map(func(r topology.Result[string, int64]) event {
		return event{r.Key, r.Value, r.Start.UnixMilli()}
	})}
	if g.IntN(2) == 0 {
		results.flow = results.flow.(keyedStream).Process(passFirstOfEachWindow).WithName(g.newName("first"))
	}
	return []func(*generator, stream) stream{addWindow, addWindow, addIntervalJoin, addWindowJoin}[g.IntN(4)](g, results)
}

// passFirstOfEachWindow emits each window's first result, so the output is wrong if an early result reaches it.
func passFirstOfEachWindow(c *topology.KeyedContext[string, event]) func(event) error {
	seen := statestore.NewMap[int64, bool](c, "seen")
	return func(e event) error {
		if _, ok := seen.Lookup(e.At); !ok {
			seen.Set(e.At, true)
			c.Emit(e)
		}
		return nil
	}
}
