package millracetest

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/deadletter"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type outputRecord struct {
	record.Record
	partition int32
}

func (d *Driver) collectOutput(p record.Partition, r record.Record) {
	if !d.isInternalTopic[p.Topic] {
		d.output[p.Topic] = append(d.output[p.Topic], outputRecord{r, p.Index})
	}
}

func (d *Driver) addInternalTopics(p *plan.Plan) {
	for _, t := range p.InternalTopics() {
		d.isInternalTopic[t.Name] = t.Role != plan.DeadLetters
	}
}

// Records returns what the job has written to a topic since the test last read it.
func (d *Driver) Records(topic string) []Record {
	d.t.Helper()
	return d.consumeOutput(topic, nil)
}

// consumeOutput decodes and removes a topic's new records. If several sinks write the topic, it uses the formats of
// the one whose values are of type valueType.
func (d *Driver) consumeOutput(topic string, valueType reflect.Type) []Record {
	d.t.Helper()
	serdes := d.findSinkSerdes(topic, valueType)
	records := []Record{}
	decode := func(f *graph.Format, isKey bool, b []byte) any {
		if b == nil {
			return nil
		}
		v, err := f.Decode(d.sim.Plan.NewCodecEnv(topic, isKey), b)
		if err != nil {
			return Raw(b)
		}
		return v.Interface()
	}
	for _, w := range d.output[topic] {
		r := Record{
			Key:       decode(getKeyFormat(serdes), true, w.Key),
			Value:     decode(serdes.Value, false, w.Value),
			Time:      time.UnixMilli(w.Time).UTC(),
			Partition: new(int(w.partition)),
		}
		for _, h := range w.Headers {
			r.Headers = append(r.Headers, kafkaio.Header(h))
		}
		records = append(records, r)
	}
	delete(d.output, topic)
	return records
}

// findSinkSerdes returns the formats of a sink of topic, or else of a sink that chooses its topic for each record.
// It prefers a sink whose values are of type valueType.
func (d *Driver) findSinkSerdes(topic string, valueType reflect.Type) *graph.Serdes {
	d.t.Helper()
	for _, name := range []string{topic, ""} {
		for _, mustMatchType := range []bool{true, false} {
			n := d.findSourceOrSink(func(n *graph.Node) bool {
				return n.Source == nil && n.SinkTopic == name && (!mustMatchType || n.Serdes.Value.Type() == valueType)
			})
			if n != nil {
				return n.Serdes
			}
		}
	}
	d.t.Fatalf("the job does not write topic %q; it writes %q", topic, d.sim.Plan.Sinks())
	return nil
}

// Output is like Records, but returns only the values.
func Output[T any](d *Driver, topic string) []T {
	d.t.Helper()
	var values []T
	for _, r := range d.consumeOutput(topic, reflect.TypeFor[T]()) {
		v, ok := r.Value.(T)
		if !ok {
			d.t.Fatalf("topic %q holds %#v, which is not of type %v", topic, r.Value, reflect.TypeFor[T]())
		}
		values = append(values, v)
	}
	return values
}

// Expect checks that the job has written exactly these records to a topic, in this order, since the test last read it.
// Each is a value of the sink's type, or a [Record].
func (d *Driver) Expect(topic string, want ...any) {
	d.t.Helper()
	d.expectOutput(topic, want, false)
}

// ExpectUnordered is Expect for records in any order.
func (d *Driver) ExpectUnordered(topic string, want ...any) {
	d.t.Helper()
	d.expectOutput(topic, want, true)
}

var compareOptions = cmp.Options{
	cmpopts.EquateNaNs(),
	protocmp.Transform(),
	cmp.Comparer(func(a, b *big.Rat) bool { return a == b || a != nil && b != nil && a.Cmp(b) == 0 }),
	cmp.Exporter(func(reflect.Type) bool { return true }),
}

func (d *Driver) expectOutput(topic string, want []any, isUnordered bool) {
	d.t.Helper()
	var valueType reflect.Type
	if len(want) > 0 {
		valueType = reflect.TypeOf(want[0])
		if valueType == reflect.TypeFor[Record]() {
			valueType = reflect.TypeOf(want[0].(Record).Value)
		}
	}
	serdes := d.findSinkSerdes(topic, valueType)
	got := d.consumeOutput(topic, valueType)
	want = slices.Clone(want)
	for i, w := range want {
		if r, ok := w.(Record); ok {
			r.Key = d.convertExpected(r.Key, getKeyFormat(serdes), topic, true)
			r.Value = d.convertExpected(r.Value, serdes.Value, topic, false)
			want[i] = r
		} else {
			want[i] = d.convertExpected(w, serdes.Value, topic, false)
		}
	}
	actual := make([]any, len(got))
	for i := range got {
		var expected any
		if len(want) > 0 {
			expected = want[min(i, len(want)-1)]
		}
		if isUnordered {
			isMatch := func(r Record) bool { return cmp.Equal(expected, r.selectExpectedFields(expected), compareOptions) }
			if j := slices.IndexFunc(got[i:], isMatch); j > 0 {
				got[i], got[i+j] = got[i+j], got[i]
			}
		}
		actual[i] = got[i].selectExpectedFields(expected)
	}
	if diff := cmp.Diff(want, actual, compareOptions); diff != "" && len(want)+len(actual) > 0 {
		d.t.Errorf("topic %q: %d records expected, %d written (-want +got):\n%s%s", topic, len(want), len(got), diff, d.formatDeadLetterHint())
	}
}

func (d *Driver) convertExpected(v any, f *graph.Format, topic string, isKey bool) any {
	d.t.Helper()
	if _, isRaw := v.(Raw); isRaw || v == nil {
		return v
	}
	return d.convertValue(v, f.Type(), codec.Env{Topic: topic, IsKey: isKey}).Interface()
}

// selectExpectedFields returns r's value if want is not a Record, and else r without the optional fields that want
// leaves unset.
func (r Record) selectExpectedFields(want any) any {
	w, ok := want.(Record)
	if !ok {
		return r.Value
	}
	if w.Time.IsZero() {
		r.Time = time.Time{}
	}
	if w.Headers == nil {
		r.Headers = nil
	}
	if w.Partition == nil {
		r.Partition = nil
	}
	return r
}

// Result returns a window's result, for Expect.
func Result[K comparable, V any](key K, start, end time.Time, v V) topology.Result[K, V] {
	return topology.Result[K, V]{Key: key, Start: start, End: end, Value: v}
}

// DeadLetters returns the records that have gone to the dead-letter topic since the last call.
func (d *Driver) DeadLetters() []topology.Failure {
	defer delete(d.output, d.sim.Plan.DeadLetterTopic())
	return d.parseDeadLetters()
}

func (d *Driver) parseDeadLetters() (failures []topology.Failure) {
	for _, w := range d.output[d.sim.Plan.DeadLetterTopic()] {
		_, h := deadletter.SplitHeaders(w.Headers)
		failures = append(failures, topology.Failure{
			Operator: h.GetString("operator"), Error: h.GetString("error"), Key: w.Key, Input: w.Value, Format: h.GetString("format"), Topic: h.GetString("topic"),
			Partition: int32(h.GetInt("partition")), Offset: h.GetInt("offset"), File: h.GetString("file"), Line: h.GetInt("line"),
		})
	}
	return failures
}

func (d *Driver) formatDeadLetterHint() string {
	failures := d.parseDeadLetters()
	if len(failures) == 0 {
		return ""
	}
	last := failures[len(failures)-1]
	return fmt.Sprintf("%d went to the dead-letter topic, the last from %q: %s", len(failures), last.Operator, last.Error)
}
