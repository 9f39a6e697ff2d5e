package job_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func TestCheckUpgradeUsesSavedPlanWithoutCluster(t *testing.T) {
	newRelease := func(name string, taskCount int, edit func(*topology.Job)) *topology.Job {
		job := topology.NewJob("job")
		words := kafkaio.Read(job, "in", codec.String).KeyBy(strings.ToLower)
		kafkaio.Write(words.Count().WithName(name).WithParallelism(taskCount), "out", codec.JSON)
		edit(job)
		return job
	}
	noEdit := func(*topology.Job) {}
	saved, err := millrace.SavePlan(newRelease("old", 4, noEdit), millrace.Config{})
	testutil.NoError(t, err)
	fromWindows := append([]byte("\ufeff"), bytes.ReplaceAll(saved, []byte("\n"), []byte("\r\n\r\n"))...)
	for _, c := range []struct {
		job       *topology.Job
		saved     []byte
		wantError string
	}{
		{newRelease("old", 4, noEdit), saved, ""},
		{newRelease("old", 4, noEdit), fromWindows, ""},
		{newRelease("new", 4, func(j *topology.Job) { j.RenameStep("old", "new") }), saved, ""},
		{newRelease("new", 4, func(j *topology.Job) { j.DropStep("old") }), saved, ""},
		{newRelease("new", 4, noEdit), saved, `job.RenameStep("old", NEW) or job.DropStep("old")`},
		{newRelease("old", 8, noEdit), saved, "cannot become 8 without millrace rescale"},
		{newRelease("old", 4, noEdit), saved[:len(saved)/2], "the saved plan: the manifest is corrupt"},
		{
			newRelease("old", 4, noEdit),
			bytes.Replace(saved, []byte(`"version": 2`), []byte(`"version": 7`), 1), "format version 7",
		},
	} {
		err := millrace.CheckUpgrade(c.job, millrace.Config{}, c.saved)
		if (err == nil) != (c.wantError == "") || err != nil && !strings.Contains(err.Error(), c.wantError) {
			t.Errorf("the error is %v; want %q", err, c.wantError)
		}
	}
}

// version1Plan is what the first release saves for keepFirst with a struct that has the field Balance.
const version1Plan = `{"version":1,"mode":"live","stages":[{"name":"in","source":"in","tasks":0},{"name":"reduce","tasks":0,"key":"string",
"inputs":[{"route":"key","key":"string","senders":["in"],"codec":"default","shape":{"":"struct",".Balance":"int"}}],
"operators":[{"name":"reduce","stored":"reduce","kind":"reduce","states":[{"name":"value","stored":"value","kind":"value","codec":"default","shape":{"":"struct",".Balance":"int"}}]}],"sinks":["out"]}]}`

func keepFirst[T any](job *topology.Job) {
	rows := kafkaio.Read(job, "in", codec.JSON[T]).KeyBy(func(T) string { return "k" })
	kafkaio.Write(rows.Reduce(func(first, _ T) T { return first }), "out", codec.JSON)
}

func TestVersion1PlanIsCheckedForRemovedFields(t *testing.T) {
	type account struct{ BalanceCents int }
	testutil.NoError(t, millrace.CheckUpgrade(newJob(keepFirst[struct{ Balance int }]), millrace.Config{}, []byte(version1Plan)))
	job := newJob(keepFirst[account])
	assertContains(t, millrace.CheckUpgrade(job, millrace.Config{}, []byte(version1Plan)),
		`job.RenameField[account]("Balance", "BalanceCents")`)
	job.RenameField[account]("Balance", "BalanceCents")
	testutil.NoError(t, millrace.CheckUpgrade(job, millrace.Config{}, []byte(version1Plan)))
}
