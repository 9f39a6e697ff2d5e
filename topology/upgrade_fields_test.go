package topology_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type (
	account        struct{ Balance, Limit int }
	accountInCents struct{ BalanceCents, Limit int }
	accountLimit   struct{ Limit int }
	accountText    struct {
		Balance string
		Limit   int
	}
)

// mergeJSON is a job that decodes each input line over its stored T, and emits the result as JSON.
func mergeJSON[T any](format codec.Format[T], declare func(*topology.Job)) func(*topology.Job) {
	return func(job *topology.Job) {
		writeOut(readTexts(job, "in").KeyBy(func(string) string { return "k" }).Process(func(c *keyedContext) func(string) error {
			state := statestore.NewValue[T](c, "v").WithCodec(format)
			return func(line string) error {
				v := state.Get()
				if err := json.Unmarshal([]byte(line), &v); err != nil {
					return err
				}
				state.Set(v)
				text, err := json.Marshal(v)
				c.Emit(string(text))
				return err
			}
		}))
		if declare != nil {
			declare(job)
		}
	}
}

// fieldTest upgrades a mergeJSON job, with the default codec or with JSON.
type fieldTest struct {
	*millracetest.Driver
	t      *testing.T
	isJSON bool
}

func runWithEachCodec[T any](t *testing.T, stored string, test func(*fieldTest)) {
	for name, isJSON := range map[string]bool{"default": false, "JSON": true} {
		t.Run(name, func(t *testing.T) {
			f := &fieldTest{t: t, isJSON: isJSON}
			f.Driver = millracetest.New(t, f.newRelease[T](nil))
			f.Send("in", stored)
			f.Records("out")
			test(f)
		})
	}
}

func (f *fieldTest) newRelease[T any](declare func(*topology.Job)) func(*topology.Job) {
	if f.isJSON {
		return mergeJSON(codec.JSON[T], declare)
	}
	return mergeJSON[T](nil, declare)
}

func (f *fieldTest) upgradeTo[T any](declare func(*topology.Job)) {
	f.t.Helper()
	f.Upgrade(f.newRelease[T](declare))
}

func (f *fieldTest) expectRejection[T any](declare func(*topology.Job), parts ...string) {
	f.t.Helper()
	wantError(f.t, f.Stops(func() { f.upgradeTo[T](declare) }), parts...)
}

func (f *fieldTest) expectMerged(input, want string) {
	f.t.Helper()
	f.Send("in", input)
	f.Expect("out", want)
}

func TestARenamedFieldKeepsItsValue(t *testing.T) {
	runWithEachCodec[account](t, `{"Balance":200,"Limit":5}`, func(f *fieldTest) {
		f.expectRejection[accountInCents](nil, `job.RenameField[accountInCents]("Balance", "BalanceCents")`, `job.DropField[accountInCents]("Balance")`)
		rename := func(job *topology.Job) { job.RenameField[accountInCents]("Balance", "BalanceCents") }
		f.upgradeTo[accountInCents](rename)
		if got, _ := millracetest.Value[accountInCents](f.Driver, "process", "v", "k"); got != (accountInCents{200, 5}) {
			f.t.Errorf("the stored value is %+v, want {200 5}", got)
		}
		for _, declare := range []func(*topology.Job){rename, nil} {
			f.upgradeTo[accountInCents](declare)
			f.Crash()
			f.expectMerged(`{}`, `{"BalanceCents":200,"Limit":5}`)
		}
		f.expectRejection[account](nil, `job.RenameField[account]("BalanceCents", "Balance")`)
		f.upgradeTo[account](func(job *topology.Job) { job.RenameField[account]("BalanceCents", "Balance") })
		f.expectMerged(`{}`, `{"Balance":200,"Limit":5}`)
	})
}

func TestDroppedFieldIsZeroWhenAddedAgain(t *testing.T) {
	runWithEachCodec[account](t, `{"Balance":200,"Limit":5}`, func(f *fieldTest) {
		f.expectRejection[accountLimit](nil, `job.DropField[accountLimit]("Balance")`)
		f.upgradeTo[accountLimit](func(job *topology.Job) { job.DropField[accountLimit]("Balance") })
		drop := func(job *topology.Job) { job.DropField[account]("Balance") }
		f.upgradeTo[account](drop)
		f.expectMerged(`{}`, `{"Balance":0,"Limit":5}`)
		f.expectMerged(`{"Balance":7}`, `{"Balance":7,"Limit":5}`)
		f.upgradeTo[account](drop)
		f.expectMerged(`{}`, `{"Balance":7,"Limit":5}`)
		// A declaration that has taken effect does not permit the removal of the new field.
		f.expectRejection[accountInCents](func(job *topology.Job) { job.DropField[accountInCents]("Balance") }, "an earlier field of that name")
	})
}

func TestAFieldChangesItsKindByBeingDropped(t *testing.T) {
	runWithEachCodec[account](t, `{"Balance":200,"Limit":5}`, func(f *fieldTest) {
		f.expectRejection[accountText](nil, "is now string", `job.DropField[accountText]("Balance")`)
		f.upgradeTo[accountText](func(job *topology.Job) { job.DropField[accountText]("Balance") })
		f.expectMerged(`{}`, `{"Balance":"","Limit":5}`)
	})
}

func TestSwappedFieldsAreSwappedOnce(t *testing.T) {
	runWithEachCodec[account](t, `{"Balance":200,"Limit":5}`, func(f *fieldTest) {
		swap := func(job *topology.Job) {
			job.RenameField[account]("Balance", "Limit")
			job.RenameField[account]("Limit", "Balance")
		}
		for _, declare := range []func(*topology.Job){swap, swap, nil} {
			f.upgradeTo[account](declare)
			f.expectMerged(`{}`, `{"Balance":5,"Limit":200}`)
		}
		f.upgradeTo[account](swap)
		f.expectMerged(`{}`, `{"Balance":200,"Limit":5}`)
	})
}

func TestAnOldNameIsReusedInTheSameRelease(t *testing.T) {
	type both struct{ Balance, BalanceCents, Limit int }
	runWithEachCodec[account](t, `{"Balance":200}`, func(f *fieldTest) {
		rename := func(job *topology.Job) { job.RenameField[both]("Balance", "BalanceCents") }
		f.upgradeTo[both](rename)
		f.expectMerged(`{}`, `{"Balance":0,"BalanceCents":200,"Limit":0}`)
		f.expectMerged(`{"Balance":2}`, `{"Balance":2,"BalanceCents":200,"Limit":0}`)
		f.upgradeTo[both](rename)
		f.expectMerged(`{}`, `{"Balance":2,"BalanceCents":200,"Limit":0}`)
	})
}

func TestAChainOfRenamesMayBeDeclaredInAnyOrder(t *testing.T) {
	runWithEachCodec[account](t, `{"Balance":200}`, func(f *fieldTest) {
		f.upgradeTo[accountInCents](func(job *topology.Job) {
			job.RenameField[accountInCents]("Amount", "BalanceCents")
			job.RenameField[accountInCents]("Balance", "Amount")
		})
		f.expectMerged(`{}`, `{"BalanceCents":200,"Limit":0}`)
	})
}

func TestARenameDoesNotOverwriteAnotherField(t *testing.T) {
	runWithEachCodec[account](t, `{"Balance":200,"Limit":5}`, func(f *fieldTest) {
		rename := func(job *topology.Job) { job.RenameField[accountLimit]("Balance", "Limit") }
		f.expectRejection[accountLimit](rename, `job.DropField[accountLimit]("Limit")`)
		f.upgradeTo[accountLimit](func(job *topology.Job) {
			rename(job)
			job.DropField[accountLimit]("Limit")
		})
		f.expectMerged(`{}`, `{"Limit":200}`)
	})
}

func TestDeclarationOnAnEmbeddedStructSkipsTheFieldThatShadowsIt(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		type base account
		type before struct {
			base
			Balance int
		}
		readKeyedTexts(job, "in").Process(func(c *keyedContext) func(string) error {
			state := statestore.NewValue[before](c, "v")
			return func(string) error {
				state.Set(before{base{1, 2}, 3})
				return nil
			}
		})
	})
	type base accountInCents
	type after struct {
		base
		Balance int
	}
	d.Send("in", "k")
	for range 2 {
		d.Upgrade(mergeJSON[after](nil, func(job *topology.Job) { job.RenameField[base]("Balance", "BalanceCents") }))
		d.Send("in", `{}`)
		d.Expect("out", `{"BalanceCents":1,"Limit":2,"Balance":3}`)
	}
}

func TestJSONStateFollowsAChangeOfOnlyTheTagOrOnlyTheGoName(t *testing.T) {
	type tagged struct {
		Balance int `json:"cents"`
	}
	type renamed struct {
		Cents int `json:"cents"`
	}
	d := millracetest.New(t, mergeJSON(codec.JSON[struct{ Balance int }], nil))
	d.Send("in", `{"Balance":200}`)
	d.Upgrade(mergeJSON(codec.JSON[tagged], nil))
	d.Send("in", `{}`)
	d.Upgrade(mergeJSON(codec.JSON[renamed], nil))
	d.Send("in", `{}`)
	d.Expect("out", `{"Balance":200}`, `{"cents":200}`, `{"cents":200}`)
}

func TestAFieldThatIsStoredInSeveralStepsIsReportedOnce(t *testing.T) {
	d := millracetest.New(t, reduceTwice[account])
	err := d.Stops(func() { d.Upgrade(reduceTwice[accountInCents]) })
	wantError(t, err, `operator "first"`, `operator "second"`, `"test-first-repartition"`, `"test-second-repartition"`)
	if n := strings.Count(err.Error(), "job.RenameField"); n != 1 {
		t.Errorf("the error has %d declarations, want 1: %v", n, err)
	}
}

func reduceTwice[T any](job *topology.Job) {
	rows := kafkaio.Read(job, "in", codec.JSON[T])
	for _, name := range []string{"first", "second"} {
		rows.KeyBy(func(T) string { return "" }).Reduce(func(a, _ T) T { return a }).WithName(name)
	}
}

func TestAnInvalidFieldDeclarationIsRejectedWithItsLine(t *testing.T) {
	d := millracetest.New(t, mergeJSON[account](nil, nil))
	for want, declare := range map[string]func(*topology.Job){
		`has no field "Typo"`:  func(job *topology.Job) { job.RenameField[account]("Old", "Typo") },
		"give the struct type": func(job *topology.Job) { job.DropField[*account]("Old") },
		`are both "Limit"`:     func(job *topology.Job) { job.RenameField[account]("Limit", "Limit") },
		"a name is empty":      func(job *topology.Job) { job.RenameField[account]("Limit", "") },
	} {
		wantError(t, d.Stops(func() { d.Upgrade(mergeJSON[account](nil, declare)) }), "upgrade_fields_test.go:", want)
	}
}

func countByKey[K comparable](declare func(*topology.Job)) func(*topology.Job) {
	return func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.JSON[K]).KeyBy(getSelf).Count(), "out", codec.JSON)
		declare(job)
	}
}

func TestAKeyKeepsItsStateIfARenameKeepsTheOrderOfItsFields(t *testing.T) {
	type reordered struct{ Limit, Total int }
	d := millracetest.New(t, countByKey[account](func(*topology.Job) {}))
	d.Send("in", account{1, 2})
	wantError(t, d.Stops(func() {
		d.Upgrade(countByKey[reordered](func(job *topology.Job) { job.RenameField[reordered]("Balance", "Total") }))
	}), "alphabetical order", `job.DropStep("count")`)
	wantError(t, d.Stops(func() {
		d.Upgrade(countByKey[account](func(job *topology.Job) {
			job.RenameField[account]("Balance", "Limit")
			job.RenameField[account]("Limit", "Balance")
		}))
	}), "part of a stored key")
	d.Upgrade(countByKey[accountInCents](func(job *topology.Job) { job.RenameField[accountInCents]("Balance", "BalanceCents") }))
	d.Send("in", accountInCents{1, 2})
	d.Expect("out", int64(1), int64(2))
	// The remedy that a rejected swap names.
	d.Upgrade(func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.JSON[accountInCents]).KeyBy(getSelf).Count().WithName("swapped"), "out", codec.JSON)
		job.RenameField[accountInCents]("BalanceCents", "Limit")
		job.RenameField[accountInCents]("Limit", "BalanceCents")
		job.DropStep("count")
	})
	d.Send("in", accountInCents{1, 2})
	d.Expect("out", int64(1))
}

func TestStateIsNotInheritedByOtherInputTopicsWithoutADeclaration(t *testing.T) {
	count := func(topic string, declare func(*topology.Job)) func(*topology.Job) {
		return func(job *topology.Job) {
			kafkaio.Write(readKeyedTexts(job, topic).Count(), "out", codec.JSON)
			declare(job)
		}
	}
	nothing := func(*topology.Job) {}
	d := millracetest.New(t, count("orders", nothing))
	d.Send("orders", "k")
	wantError(t, d.Stops(func() { d.Upgrade(count("refunds", nothing)) }), "-app", `job.ReplaceSource("orders", "refunds")`)
	d.Upgrade(count("refunds", func(job *topology.Job) { job.ReplaceSource("orders", "refunds") }))
	d.Upgrade(count("refunds", nothing))
	d.Send("refunds", "k")
	d.Expect("out", int64(1), int64(2))
}
