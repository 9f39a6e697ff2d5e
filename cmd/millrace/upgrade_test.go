package main

import (
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func keepFirst[T any](job *topology.Job) {
	for name, format := range map[string]codec.Format[T]{"binary": codec.Default[T], "json": codec.JSON[T]} {
		rows := kafkaio.Read(job, "in", codec.JSON[T]).WithCodec(format).KeyBy(func(T) string { return "k" })
		rows.Reduce(func(first, _ T) T { return first }).WithName(name)
	}
}

func TestStateShowsRenamedFieldsAndHidesDroppedOnes(t *testing.T) {
	type before struct{ Balance, Limit, Secret int }
	type after struct{ Limit, Total int }
	s := startDevServer(t)
	s.runWithInput(`{"Balance":200,"Limit":5,"Secret":9}`, "produce", "in")
	stop := s.startJob("bank", keepFirst[before])
	for _, step := range []string{"binary", "json"} {
		s.waitForOutput(`{"Balance":200,"Limit":5,"Secret":9}`, "state", "bank", step, "value")
	}
	stop()
	s.startJob("bank", func(job *topology.Job) {
		keepFirst[after](job)
		job.RenameField[after]("Balance", "Total")
		job.DropField[after]("Secret")
	})
	for _, step := range []string{"binary", "json"} {
		s.waitForOutput(`{"Total":200,"Limit":5}`, "state", "bank", step, "value")
	}
}
