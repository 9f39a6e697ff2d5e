//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var wordCountJob = registerJob("word-count", func(job *topology.Job) { writeCounts(readWords(job).Count()) })

func readWords(job *topology.Job) topology.KeyedStream[string, string] {
	return readWordsFrom(job, getInputTopic())
}

func readWordsFrom(job *topology.Job, topic string) topology.KeyedStream[string, string] {
	return kafkaio.Read(job, topic, codec.String).FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower)
}

// countRecord is a word's count and the name of the instance that emitted it.
type countRecord struct {
	N        int64
	Instance string
}

func writeCounts(counts topology.KeyedStream[string, int64]) {
	writeCountsTo(counts, getOutputTopic(), os.Getenv(instanceEnvVar))
}

func writeCountsTo(counts topology.KeyedStream[string, int64], topic, instanceName string) {
	kafkaio.Write(counts.Map(func(n int64) countRecord { return countRecord{n, instanceName} }), topic, codec.JSON)
}

// wordCountApp is an app that counts words, with the model that its output must match.
type wordCountApp struct {
	*testApp
	partitionCount    int32
	output            *topicReader
	got               map[string]int64
	outputsByInstance map[string]int // output records by instance
	stopLoad          func()

	mu     sync.Mutex
	random *rand.Rand
	want   map[string]int64
}

func newWordCountApp(t *testing.T, getBroker func(*testing.T) *broker, partitions int32) *wordCountApp {
	t.Helper()
	return &wordCountApp{
		testApp:        newApp(t, getBroker, wordCountJob, partitions),
		partitionCount: partitions, random: rand.New(rand.NewPCG(seed, 0)),
		want: map[string]int64{}, got: map[string]int64{}, outputsByInstance: map[string]int{}, stopLoad: func() {},
	}
}

func (w *wordCountApp) changelogTopic() string   { return w.internalTopic("count-changelog") }
func (w *wordCountApp) repartitionTopic() string { return w.internalTopic("count-repartition") }

// newLine returns an input record for text, and adds its words to the model.
func (w *wordCountApp) newLine(partition int32, text string) *kgo.Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	for word := range strings.FieldsSeq(text) {
		w.want[strings.ToLower(word)]++
	}
	return &kgo.Record{Partition: partition, Value: []byte(text)}
}

// generateLines returns countPerPartition random lines for each partition.
func (w *wordCountApp) generateLines(countPerPartition int32) (records []*kgo.Record) {
	for i := range countPerPartition * w.partitionCount {
		w.mu.Lock()
		text := fmt.Sprintf("the Word%d word%d слово%d", w.random.IntN(10), w.random.IntN(200), w.random.IntN(50))
		w.mu.Unlock()
		records = append(records, w.newLine(i%w.partitionCount, text))
	}
	return records
}

func (w *wordCountApp) produceBatch() {
	w.t.Helper()
	w.produce(w.generateLines(50)...)
}

// growInput increases the input's partition count to partitionCount, and produces a batch to all partitions.
func (w *wordCountApp) growInput(partitionCount int32) {
	w.t.Helper()
	grown, err := w.admin.UpdatePartitions(w.t.Context(), int(partitionCount), w.inputTopic)
	testutil.NoError(w.t, err, grown.Error())
	w.waitUntil(func() error {
		return errorUnless(len(w.listEndOffsets(w.inputTopic)) == int(partitionCount), "the input has not grown")
	})
	w.partitionCount = partitionCount
	w.client = w.newClient() // the old client would reject the new partitions
	w.produceBatch()
}

// startLoad produces input continuously until stopLoad or stopAndVerify is called.
func (w *wordCountApp) startLoad() {
	w.t.Helper()
	w.produceBatch()
	w.stopLoad = w.producePeriodically(25*time.Millisecond, func() []*kgo.Record { return w.generateLines(4) })
}

// checkOutput reads output with read. Each word's counts must be 1, 2, 3 and so on, in the partition that Java's
// default partitioner selects.
func (w *wordCountApp) checkOutput(read func(*topicReader) []*kgo.Record) {
	w.t.Helper()
	if w.output == nil {
		w.output = w.newReader(w.outputTopic)
	}
	javaPartitioner := kgo.StickyKeyPartitioner(nil).ForTopic(w.outputTopic)
	for _, r := range read(w.output) {
		var v countRecord
		word := string(r.Key)
		if err := json.Unmarshal(r.Value, &v); err != nil || v.N != w.got[word]+1 {
			w.t.Fatalf("%q has %s after %d, at offset %d of partition %d", word, r.Value, w.got[word], r.Offset, r.Partition)
		}
		if p := javaPartitioner.Partition(r, outputPartitionCount); p != int(r.Partition) {
			w.t.Fatalf("%q is on partition %d, want %d", word, r.Partition, p)
		}
		w.got[word]++
		w.outputsByInstance[v.Instance]++
	}
}

// waitForCounts waits until the output includes all input produced so far.
func (w *wordCountApp) waitForCounts() {
	w.t.Helper()
	w.mu.Lock()
	want := maps.Clone(w.want)
	w.mu.Unlock()
	w.waitUntil(func() error {
		w.checkOutput((*topicReader).poll)
		for word, n := range want {
			if w.got[word] < n {
				return fmt.Errorf("count of %q is %d, want at least %d", word, w.got[word], n)
			}
		}
		return nil
	})
}

// waitForOutputFrom waits for new committed output from each of instances. It requires startLoad.
func (w *wordCountApp) waitForOutputFrom(instances ...*instance) {
	w.t.Helper()
	before := maps.Clone(w.outputsByInstance)
	for _, inst := range instances {
		w.waitUntil(func() error {
			w.checkOutput((*topicReader).poll)
			return errorUnless(w.outputsByInstance[inst.name] > before[inst.name], "%s has committed no new output", inst.name)
		})
	}
}

// runOnce produces a batch, starts a new instance, and stops it once the batch is counted.
func (w *wordCountApp) runOnce() *instance {
	w.t.Helper()
	w.produceBatch()
	inst := w.startInstance()
	w.waitForCounts()
	inst.stop()
	return inst
}

// stopAndVerify produces a final batch, waits until it is processed, stops the job, and compares all output with the
// model.
func (w *wordCountApp) stopAndVerify() {
	w.t.Helper()
	w.stopLoad()
	w.produceBatch()
	w.waitForCounts()
	w.waitForZeroLag(w.inputTopic, w.repartitionTopic())
	for _, inst := range w.instances {
		if !inst.mayExit {
			inst.stop()
		}
	}
	w.checkOutput((*topicReader).readToEnd)
	for word, n := range w.got {
		assertTrue(w.t, n == w.want[word], "count of %q is %d, want %d", word, n, w.want[word])
	}
}
