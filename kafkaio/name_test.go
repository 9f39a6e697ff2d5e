package kafkaio_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

// rejectingCodec encodes no value.
type rejectingCodec struct{}

func (rejectingCodec) Append([]byte, string) ([]byte, error) { return nil, errors.New("rejected") }

func (rejectingCodec) Decode(src []byte) (string, error) { return string(src), nil }

func newRejectingCodec(codec.Env) (codec.Codec[string], error) { return rejectingCodec{}, nil }

func TestDeadLettersHaveTheNameOfTheSink(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.ReadKeyed(job, "in", codec.String, codec.String).WithName("source")
		route := func(value string) (string, kafkaio.Envelope) { return value, kafkaio.Envelope{Topic: "out"} }
		deadLetters := in.Map(func(string) kafkaio.DeadLetter[string] { return kafkaio.DeadLetter[string]{} })
		kafkaio.Write(in, "out", newRejectingCodec)
		kafkaio.Write(in, "out", newRejectingCodec).WithName("plain")
		kafkaio.WriteKeyed(in, "out", codec.String, newRejectingCodec).WithName("keyed")
		kafkaio.WriteTable(topology.ToTable(in), "out", codec.String, newRejectingCodec).WithName("table")
		kafkaio.WriteFunc(in, newRejectingCodec, route).WithName("routed")
		kafkaio.Resend(deadLetters, "out").WithName("resend")
	})
	d.Send("in", record{Key: "k", Value: "v"}, record{Key: "k", Value: nil})
	var actual []string
	for _, failure := range d.DeadLetters() {
		actual = append(actual, failure.Operator)
	}
	slices.Sort(actual)
	if expected := []string{"keyed", "plain", "resend", "routed", "source", "table", "write"}; !slices.Equal(actual, expected) {
		t.Errorf("the operators of the dead letters are %q; expected %q", actual, expected)
	}
}

func TestNamingASinkKeepsTheRecordsInItsRepartition(t *testing.T) {
	newRelease := func(sinkName string) func(*topology.Job) {
		return func(job *topology.Job) {
			sink := kafkaio.Write(kafkaio.Read(job, "in", codec.String).KeyBy(strings.ToLower), "out", codec.String)
			if sinkName != "" {
				sink.WithName(sinkName)
			}
		}
	}
	d := millracetest.New(t, newRelease(""))
	for _, sinkName := range []string{"first", "second", ""} {
		d.Send("in", "before")
		d.Upgrade(newRelease(sinkName))
		d.Send("in", "after")
		d.Expect("out", "before", "after")
	}
}

func TestInvalidSinkNameIsRejected(t *testing.T) {
	for name, expected := range map[string]string{
		"":          "the name is empty",
		"two words": `the name "two words" may hold only letters`,
	} {
		job := topology.NewJob("test")
		kafkaio.Write(kafkaio.Read(job, "in", codec.String), "out", codec.String).WithName(name)
		_, err := millrace.SavePlan(job, millrace.Config{})
		if err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), "name_test.go:") {
			t.Errorf("WithName(%q) gives the error %v; expected %q and the call site", name, err, expected)
		}
	}
}
