package job_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/testutil/pki"
	"github.com/millrace-go/millrace/internal/testutil/shoppb"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type reading struct {
	Sensor string  `avro:"sensor"`
	Note   *string `avro:"note"`
}

func copyAvro(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, "in", codec.Avro[reading]), "out", codec.Avro)
}

func copyProtobuf(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, "in", codec.FramedProtobuf[*shoppb.Money]), "out", codec.Protobuf)
}

func copyTable(job *topology.Job) {
	kafkaio.WriteTable(kafkaio.ReadTable(job, "in", codec.Long, codec.Avro[reading]), "out", codec.Long, codec.Avro)
}

func convertToAvro(job *topology.Job) {
	readings := kafkaio.Read(job, "in", codec.String).Map(func(s string) reading { return reading{Sensor: s} })
	kafkaio.Write(readings, "out", codec.Avro)
}

func TestDevUsesJSONForBinaryFormats(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		program, lines string
		status         int
		want           string
	}{
		{
			"avro", "\ufeff{\"sensor\":\"a\"}\r\n\r\n{\"sensor\":\"b\",\"note\":\"n\"}", 0,
			"out\t\t{\"note\":null,\"sensor\":\"a\"}\nout\t\t{\"note\":\"n\",\"sensor\":\"b\"}\n",
		},
		{"protobuf", `{"cents":5}`, 0, "out\t\t{\"cents\":\"5\"}\n"},
		{"table", "7\t{\"sensor\":\"a\"}", 0, "out\t7\t{\"note\":null,\"sensor\":\"a\"}\n"},
		{"avro", "\n{\"sensor\":1}", 1, "line 2"},
		{"avro", `{"Sensor":"a","Note":"n"}`, 0, "out\t\t{\"note\":\"n\",\"sensor\":\"a\"}\n"},
		{"avro", `{"sensor":"a","ntoe":"n"}`, 1, `no field "ntoe"`},
		{"table", `{"sensor":"a"}`, 1, "the key, a tab and the value"},
		{"avro", `[{"sensor":"a"}]`, 1, "is a JSON array"},
		{"avro", "{\"sensor\":\"\xfc\"}", 1, "invalid UTF-8"},
		{"protobuf", "[\n{}\n]", 1, "is a JSON array"},
	} {
		t.Run(tc.program, func(t *testing.T) {
			t.Parallel()
			program := newProgram(t, tc.program, "-dev -feed in=a")
			program.writeFile("a", tc.lines)
			program.assertExitCode(tc.status)
			if tc.status != 0 {
				assertContains(t, &program.stderr, tc.want)
			} else if program.stdout.String() != tc.want {
				t.Errorf("got %q, want %q", &program.stdout, tc.want)
			}
		})
	}
}

func TestFeedAndReadCheckTheirFiles(t *testing.T) {
	t.Parallel()
	encoder, err := zstd.NewWriter(nil)
	testutil.NoError(t, err)
	compressed := string(encoder.EncodeAll([]byte("one\n"), nil))
	const feed, read = "-dev -feed in=a", "-read in=a -write out=out"
	const zipHeader = "PK\x03\x04\x14\x00\x00\x00"
	for _, tc := range []struct{ program, flags, content, cause string }{
		{"copy", feed, zipHeader, "it is binary"},
		{"copy", read, zipHeader, "it is binary"},
		{"copy", read, "one\nM\xfcller\n", "invalid UTF-8"},
		{"numbers", read, "[\n1,\n2\n]", "is a JSON array"},
	} {
		program := newProgram(t, tc.program, tc.flags)
		program.writeFile("a", tc.content)
		program.assertExitCode(1)
		assertContains(t, &program.stderr, tc.cause)
	}
	program := newProgram(t, "copy", feed)
	program.writeFile("a", compressed)
	program.assertExitCode(0)
	if got, want := program.stdout.String(), "out\t\tone\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// startRegistry serves a fake schema registry over TLS. intercept may handle a request instead of the registry.
func startRegistry(t *testing.T, intercept func(http.ResponseWriter, *http.Request) (isHandled bool)) (*srfake.Registry, kafkaio.Registry) {
	fake := srfake.New()
	ca := pki.NewCA(t)
	t.Cleanup(fake.Close)
	backendURL, err := url.Parse(fake.URL())
	testutil.NoError(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			httputil.NewSingleHostReverseProxy(backendURL).ServeHTTP(w, r)
		}
	}))
	server.TLS = ca.Issue("registry", loopbackIP).Server(nil)
	server.StartTLS()
	t.Cleanup(server.Close)
	return fake, kafkaio.Registry{URLs: []string{server.URL}, TLS: kafkaio.TLS{CA: pki.File(t, ca.CertPEM())}}
}

func TestRegistryErrorsFailStartup(t *testing.T) {
	t.Parallel()
	_, registry := startRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch user, password, _ := r.BasicAuth(); {
		case (user != "ann" || password != secret) && r.Header.Get("Authorization") != "Bearer hunter2":
			http.Error(w, `{"error_code":401,"message":"Unauthorized"}`, http.StatusUnauthorized)
		case r.Method == http.MethodPost && strings.Contains(r.URL.Path, "/out-"):
			http.Error(w, `{"error_code":409,"message":"READER_FIELD_MISSING_DEFAULT_VALUE sensor"}`, http.StatusConflict)
		default:
			return false
		}
		return true
	})
	// The input is empty, so only startup can fail.
	cluster := newCluster(t, 1)
	run := func(modify func(*kafkaio.Registry)) error {
		cfg := cluster.newConfig()
		cfg.Bounded = true
		cfg.Kafka.Registry = registry
		cfg.Kafka.Registry.User = "ann"
		cfg.Kafka.Registry.Password = secret
		cfg.Kafka.Registry.Subjects = "record"
		modify(&cfg.Kafka.Registry)
		err := millrace.Run(cluster.ctx, newJob(convertToAvro), cfg)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is exposed: %v", err)
		}
		return err
	}
	assertContains(t, run(func(r *kafkaio.Registry) { r.URLs = nil }), "formats_test.go", "-registry")
	assertContains(t, run(func(r *kafkaio.Registry) { r.Password = "hunter2" }), "401")
	assertContains(t, run(func(r *kafkaio.Registry) { r.TLS.CA = "" }), "certificate", "-registry-tls-ca")
	assertContains(t, run(func(r *kafkaio.Registry) { r.Subjects = "" }), "out-value", "READER_FIELD_MISSING_DEFAULT_VALUE")
	assertContains(t, run(func(r *kafkaio.Registry) { r.LookupOnly = true }), "reading")
	testutil.NoError(t, run(func(*kafkaio.Registry) {}))
	testutil.NoError(t, run(func(r *kafkaio.Registry) {
		r.LookupOnly = true
		r.User = ""
		r.Password = ""
		r.Token = "hunter2"
	}))
}

func TestPropertiesSetRegistryHeadersAndSubjects(t *testing.T) {
	t.Parallel()
	type sensor struct{ ID string }
	const auth = "bearer.auth.token=t\nbearer.auth.logical.cluster=lsrc-1\nschema.registry.bearer.auth.identity.pool.id=pool-1\n"
	const class = ".subject.name.strategy=io.confluent.kafka.serializers.subject."
	for text, subjects := range map[string][]string{
		"value" + class + "RecordNameStrategy":    {"out-key", "reading"},
		"key" + class + "TopicRecordNameStrategy": {"out-sensor", "out-value"},
	} {
		fake, registry := startRegistry(t, func(_ http.ResponseWriter, r *http.Request) bool {
			if h := r.Header; h.Get("Target-Sr-Cluster") != "lsrc-1" || h.Get("Confluent-Identity-Pool-Id") != "pool-1" || h.Get("Authorization") != "Bearer t" {
				t.Errorf("the headers are %v", h)
			}
			return false
		})
		cluster := newCluster(t, 1)
		cfg := cluster.newConfig()
		cfg.Bounded = true
		cfg.Kafka = cluster.newPropertiesConnection(auth + text)
		cfg.Kafka.Registry = registry
		testutil.NoError(t, millrace.Run(cluster.ctx, newJob(func(job *topology.Job) {
			keyed := kafkaio.Read(job, "in", codec.Avro[reading]).
				KeyBy(func(r reading) sensor { return sensor{r.Sensor} })
			kafkaio.WriteKeyed(keyed, "out", codec.Avro, codec.Avro)
		}), cfg))
		if !fake.SubjectExists(subjects[0]) || !fake.SubjectExists(subjects[1]) {
			t.Errorf("%s does not give the subjects %q", text, subjects)
		}
	}
}

func TestDeadLettersAreReadBackAndResent(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	run := func(app string, build func(*topology.Job)) {
		cfg := cluster.newConfig()
		cfg.App = app
		cfg.Bounded = true
		testutil.NoError(t, millrace.Run(cluster.ctx, newJob(build), cfg))
	}
	client := newClient(t, cluster.ListenAddrs(), kgo.DefaultProduceTopic("in"))
	at := time.Now().Add(-time.Hour).Truncate(time.Second)
	traced := &kgo.Record{
		Key:       []byte("k"),
		Value:     []byte("300"),
		Timestamp: at,
		Headers:   []kgo.RecordHeader{{Key: "trace", Value: []byte("t")}},
	}
	testutil.NoError(t, client.ProduceSync(cluster.ctx, traced, kgo.StringRecord("{"), kgo.StringRecord("50")).FirstErr())
	run("first", func(job *topology.Job) {
		reject := func(int8) (int8, error) { return 0, errors.New("too high") }
		kafkaio.Write(kafkaio.Read(job, "in", codec.JSON[int8]).TryMap(reject).WithName("check"), "out", codec.JSON)
	})
	testutil.NoError(t, client.ProduceSync(cluster.ctx,
		&kgo.Record{Topic: "first-dead-letters", Value: []byte("stray")}).FirstErr())

	var got []kafkaio.DeadLetter[int]
	run("second", func(job *topology.Job) {
		kafkaio.Resend(kafkaio.ReadDeadLetters(job, "first-dead-letters", codec.JSON[int]).Filter(func(l kafkaio.DeadLetter[int]) bool {
			got = append(got, l)
			return l.Value != nil
		}), "out", "in")
	})
	if len(got) != 3 {
		t.Fatalf("got %+v, want 3 dead letters", got)
	}
	if l, o := got[0], got[0].Origin; *l.Value != 300 || !strings.Contains(l.Reason, "int8") || o.Topic != "in" || string(o.Key) != "k" || !o.Time.Equal(at) || len(o.Headers) != 1 {
		t.Errorf("unexpected dead letter 0: %+v", l)
	}
	if l := got[1]; l.Value != nil || l.Problem == "" || string(l.Bytes) != "{" {
		t.Errorf("unexpected dead letter 1: %+v", l)
	}
	if l := got[2]; *l.Value != 50 || l.Operator != "check" || l.Reason != "too high" || l.Origin.Offset != 2 {
		t.Errorf("unexpected dead letter 2: %+v", l)
	}
	cluster.assertOutput("300", "50")
	if !reflect.DeepEqual(cluster.readTopic("out", 1)[0].Headers, traced.Headers) {
		t.Error("the resent record does not have its original headers")
	}
	if got := cluster.readTopic("out", 1)[0].Timestamp; !got.Equal(at) {
		t.Errorf("the resent record has timestamp %v, want %v", got, at)
	}
	outputDir := t.TempDir()
	_, err := cluster.runWithFlags(func(job *topology.Job) {
		kafkaio.Resend(kafkaio.ReadDeadLetters(job, "first-dead-letters", codec.JSON[int]), "out", "in")
	}, "-app", "trial", "-bounded", "-write", "out="+outputDir)
	testutil.NoError(t, err)
	assertDirectoryLines(t, outputDir, "50", "k\t300", "{")
	cluster.assertOutput("300", "50")
	assertContains(t, fmt.Sprintf("%s", cluster.readTopic("second-dead-letters", 1)[0].Headers), "not a dead letter")
}

func TestTableUpdateWithoutTimestampIsDeadLettered(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	untimed := &kgo.Record{Topic: "in", Key: []byte("k"), Value: []byte("v"), Timestamp: time.UnixMilli(-1)}
	testutil.NoError(t, newClient(t, cluster.ListenAddrs()).ProduceSync(cluster.ctx, untimed).FirstErr())
	_, err := cluster.runWithFlags(func(job *topology.Job) {
		kafkaio.WriteTable(kafkaio.ReadTable(job, "in", codec.String, codec.String).WithEventTime(nil, 0),
			"out", codec.String, codec.String)
	}, "-bounded", "-mode", "streaming")
	testutil.NoError(t, err)
	assertContains(t, fmt.Sprintf("%s", cluster.readTopic("job-dead-letters", 1)[0].Headers), "no event time")
}
