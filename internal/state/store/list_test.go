package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/statetest"
	"github.com/millrace-go/millrace/internal/testutil"
)

func TestListStoreAgainstModel(t *testing.T) {
	statetest.ForEachSeed(t, 8, func(t *testing.T, random *rand.Rand) {
		db := newDB(t)
		s := newStoreIn(t, db)
		scope := newScope(s, new(int64))
		lists := NewListStore(scope, "state", "here", serde.DefaultFor[int]())
		model := map[string][]int{}
		testutil.NoError(t, scope.Open())
		driver := &epochDriver{store: s, states: scope.States, changelog: map[string]string{}}
		appendValue := func(key string, v int) {
			lists.Append([]byte(key), &v)
			model[key] = append(model[key], v)
		}
		clearList := func(key string) {
			lists.Clear([]byte(key))
			delete(model, key)
		}
		for i := range 4000 {
			key := fmt.Sprint(random.IntN(6))
			switch n := random.IntN(100); {
			case n < 55:
				appendValue(key, i)
			case n < 62:
				clearList(key)
			case n < 94:
				// The loop sees nothing that it appends, and nothing more once it has cleared the list.
				want := slices.Clone(model[key])
				got := []int(nil)
				scope.Meta = &record.Meta{Key: []byte(key), Time: record.NoTime}
				for v := range lists.ScanCurrent {
					got = append(got, *v.(*int))
					switch random.IntN(40) {
					case 0:
						appendValue(key, -i)
					case 1:
						clearList(key)
						appendValue(key, -i)
						want = want[:min(len(got), len(want))]
					}
				}
				if !slices.Equal(got, want) {
					t.Fatalf("list %s yields %v, want %v", key, got, want)
				}
			case n < 98:
				entries := len(model)
				for _, list := range model {
					entries += len(list)
				}
				driver.seal(random.IntN(2) == 0)
				if len(driver.changelog) != entries {
					t.Fatalf("the changelog has %d entries, want %d", len(driver.changelog), entries)
				}
			default:
				driver.commit()
				testutil.NoError(t, db.Flush())
			}
		}
	})
}
