package backend

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace-go/millrace/internal/state/statetest"
	"github.com/millrace-go/millrace/internal/testutil"
)

func TestShortLivedEntriesNeverReachPebble(t *testing.T) {
	s := newTestStore(t)
	for epoch := range 300 {
		for i := range 1000 {
			s.Insert(statetest.NewKey(1000*epoch+i), []byte("some twenty-odd bytes"))
			if epoch >= 2 {
				s.Put(statetest.NewKey(1000*(epoch-2)+i), nil)
			}
		}
		s.ApplyCommitted(s.Seal(), nil, Position{})
	}
	flushCount := getPebble(s.db).Metrics().Flush.Count
	if flushCount > 0 || !s.prepareIterator(nil, nil) || s.iter.First() {
		t.Error("Pebble was written to")
	}
}

func TestRecentCommitsStayWithinLimitAndReadable(t *testing.T) {
	const taskCount, epochCount, perEpoch = 3, 60, 200
	db, err := OpenInMemory(1 << 20)
	testutil.NoError(t, err)
	defer func() { testutil.NoError(t, db.Close()) }()
	var (
		writers   sync.WaitGroup
		committed [taskCount]atomic.Int64
	)
	value := func(i int) []byte { return fmt.Appendf(nil, "%0100d", i) }
	for partition := range int32(taskCount) {
		writers.Go(func() {
			s := db.NewStore("stage", partition)
			for i := range epochCount * perEpoch {
				s.Insert(statetest.NewKey(i), value(i))
				if (i+1)%perEpoch == 0 {
					s.ApplyCommitted(s.Seal(), nil, Position{Offset: int64(i + 1)})
					committed[partition].Store(int64(i + 1))
				}
			}
		})
	}
	for random := rand.New(rand.NewPCG(1, 0)); committed[0].Load() < epochCount*perEpoch; {
		if n := committed[0].Load(); n > 0 {
			i := random.IntN(int(n))
			got, position, ok := db.NewStore("stage", 0).Peek(statetest.NewKey(i))
			if !ok || position.Offset < n || !bytes.Equal(got, value(i)) {
				t.Errorf("with %d committed, entry %d is %q at offset %d", n, i, got, position.Offset)
				break
			}
		}
	}
	writers.Wait()
	if db.recentBytes.Load() > db.maxRecentBytes {
		t.Errorf("recent commits take %d bytes, want at most %d", db.recentBytes.Load(), db.maxRecentBytes)
	}
}

func TestSortAgreesWithAStableSort(t *testing.T) {
	statetest.ForEachSeed(t, 20, func(t *testing.T, random *rand.Rand) {
		var (
			c         Changes
			want, got [][2]string
		)
		shared := make([]byte, random.IntN(20))
		for i := range random.IntN(5000) {
			key := append([]byte{byte(random.IntN(3))}, shared...)
			for range random.IntN(4) {
				key = append(key, byte(random.IntN(1<<random.IntN(9))))
			}
			want = append(want, [2]string{string(key), fmt.Sprint(i)})
			c.Add(key, []byte(want[i][1]))
		}
		c.sort()
		for key, value := range c.All() {
			got = append(got, [2]string{string(key), string(value)})
		}
		slices.SortStableFunc(want, func(a, b [2]string) int { return bytes.Compare([]byte(a[0]), []byte(b[0])) })
		if !slices.Equal(got, want) {
			t.Error("the orders differ")
		}
	})
}

func TestRestoreAfterCrashDuringSpill(t *testing.T) {
	statetest.ForEachSeed(t, 6, func(t *testing.T, random *rand.Rand) {
		db, err := OpenInMemory(1 << 20)
		testutil.NoError(t, err)
		db.maxRecentBytes = 1 << 30
		s := db.NewStore("stage", 0)
		want := map[string]string{}
		var log []*Changes
		for range 15 + random.IntN(20) {
			for range 500 {
				key := statetest.NewKey(random.IntN(5000))
				if random.IntN(4) == 0 {
					s.Put(key, nil)
				} else {
					s.Put(key, fmt.Appendf(nil, "%050d", random.Int()))
				}
			}
			sealed := s.Seal()
			statetest.Replay(want, sealed.All())
			log = append(log, cloneChanges(sealed))
			s.ApplyCommitted(sealed, nil, Position{Offset: int64(len(log))})
			if len(log) == 5 {
				testutil.NoError(t, db.Flush())
			}
		}
		remainingWrites := 1 + random.IntN(2000)
		testutil.NoError(t, db.writeBatches(s.recent.prefix, 0, func(yield func(key, value []byte) bool) {
			s.recent.runs.Load().all(func(key, value []byte) bool {
				remainingWrites--
				return remainingWrites >= 0 && yield(key, value)
			})
		}))
		testutil.NoError(t, getPebble(db).Flush())
		db, err = db.SimulateCrash()
		testutil.NoError(t, err)
		s = db.NewStore("stage", 0)
		position, _ := s.Position()
		if position.Offset != 5 || remainingWrites >= 0 {
			t.Fatalf("after an interrupted spill the position is %d, want 5", position.Offset)
		}
		for _, c := range log[position.Offset:] {
			s.Restore(c, Position{})
		}
		got := map[string]string{}
		for key, value := range s.Scan([]byte{1}, nil) {
			got[string(key)] = string(value)
		}
		s.ReleaseIterator()
		if !maps.Equal(got, want) {
			t.Errorf("from position %d of %d, the store has %d entries that differ from the %d expected", position.Offset, len(log), len(got), len(want))
		}
		testutil.NoError(t, db.Close())
	})
}
