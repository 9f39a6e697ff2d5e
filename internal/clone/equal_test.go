package clone_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
)

type model struct {
	weights  []float64
	labels   map[string][]int
	message  *wrapperspb.StringValue
	format   func(string) string
	extra    any
	created  time.Time
	previous *model
}

func TestEqualDetectsChanges(t *testing.T) {
	original := &model{
		weights: []float64{1, math.NaN()}, labels: map[string][]int{"a": {1}}, message: wrapperspb.String("text"),
		format: strings.ToUpper, extra: []any{map[float64]int{math.NaN(): 1}, complex(math.NaN(), 0)}, created: time.Now(),
	}
	original.previous = original
	cloner := clone.For(erased.TypeFor[*model]())
	copyModel := func(m *model) *model { return *cloner.Clone(&m).(**model) }

	unchanged := copyModel(original)
	proto.Size(unchanged.message) // fills the message's size cache
	if !clone.Equal(&original, &unchanged) {
		t.Error("a copy differs from its original")
	}
	for name, change := range map[string]func(*model){
		"element":      func(m *model) { m.weights[0] = 2 },
		"length":       func(m *model) { m.weights = m.weights[:1] },
		"map value":    func(m *model) { m.labels["a"][0] = 2 },
		"added key":    func(m *model) { m.labels["b"] = nil },
		"replaced key": func(m *model) { m.labels = map[string][]int{"b": {1}} },
		"message":      func(m *model) { m.message.Value = "" },
		"nil message":  func(m *model) { m.message = nil },
		"function":     func(m *model) { m.format = nil },
		"dynamic type": func(m *model) { m.extra = []int64{1} },
		"time":         func(m *model) { m.created = m.created.Add(1) },
		"nil pointer":  func(m *model) { m.previous = nil },
	} {
		changed := copyModel(original)
		change(changed)
		if clone.Equal(&original, &changed) || clone.Equal(&changed, &original) {
			t.Errorf("%s: Equal did not detect the change", name)
		}
	}
}
