package clone_test

import (
	"database/sql"
	"errors"
	"io"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
)

type money struct{ Cents int64 }

type tags map[string]int64

type order struct {
	Total   *money
	Items   []*money
	ByName  map[string][]int
	Tags    tags
	Pair    [2][]byte
	Any     any
	Large   big.Int
	private *money
	Empty   []int
	Nil     map[string]int
}

func newOrder() order {
	o := order{
		Total: &money{1}, Items: []*money{{2}, nil}, ByName: map[string][]int{"a": {3}}, Tags: tags{"t": 4},
		Pair: [2][]byte{{5}, nil}, Any: map[string]any{"list": []any{&money{6}}}, private: &money{7}, Empty: make([]int, 0, 4),
	}
	o.Large.SetInt64(8)
	return o
}

func copyValue[T any](newCloner func(*erased.Type) *clone.Cloner, value T) T {
	return *newCloner(erased.TypeFor[T]()).Clone(&value).(*T)
}

func TestCopyIsEqualAndSharesNoMemory(t *testing.T) {
	original := newOrder()
	copied := copyValue(clone.For, original)
	if !reflect.DeepEqual(copied, original) {
		t.Fatalf("the copy is %+v, want %+v", copied, original)
	}
	copied.Total.Cents++
	copied.Items[0].Cents++
	copied.Items[1] = new(money)
	copied.ByName["a"][0]++
	copied.Tags["t"]++
	copied.Pair[0][0]++
	copied.Any.(map[string]any)["list"].([]any)[0].(*money).Cents++
	copied.Large.Add(&copied.Large, big.NewInt(1))
	copied.private.Cents++
	copied.Empty = append(copied.Empty, 9)
	if !reflect.DeepEqual(original, newOrder()) || original.Empty[:1][0] != 0 {
		t.Errorf("changing the copy changed the original to %+v", original)
	}
}

func TestFlatTypesNeedNoCopy(t *testing.T) {
	type flat struct {
		Name    string
		At      time.Time
		Address netip.Addr
		Numbers [3]float64
	}
	if clone.For(erased.TypeFor[flat]()) != nil || !clone.IsFlat(reflect.TypeFor[flat]()) {
		t.Error("a struct of strings, times, addresses and arrays is not flat")
	}
}

func TestAliasesAreKeptUnlessTheValueIsStored(t *testing.T) {
	lines := make([]*money, 100)
	for i := range lines {
		lines[i] = new(money)
	}
	original := [2][]*money{lines, lines}
	kept := copyValue(clone.For, original)
	split := copyValue(clone.ForStored, original)
	for i := range lines {
		if kept[0][i] != kept[1][i] || kept[0][i] == lines[i] || split[0][i] == split[1][i] {
			t.Fatalf("pointer %d, %p, became %p and %p, and in state %p and %p", i, lines[i], kept[0][i], kept[1][i], split[0][i], split[1][i])
		}
	}
}

func TestCyclesAreCopiedAsCycles(t *testing.T) {
	type node struct {
		Parent   *node
		Children []*node
	}
	root := new(node)
	root.Children = []*node{{Parent: root}, {Parent: root}}
	copied := copyValue(clone.For, root)
	if copied == root || copied.Children[0] == root.Children[0] || copied.Children[1].Parent != copied {
		t.Errorf("the copy of %p is %p, with the children %+v and %+v", root, copied, copied.Children[0], copied.Children[1])
	}
}

func TestMapThatContainsItselfPanicsWithItsType(t *testing.T) {
	m := map[string]any{}
	m["self"] = m
	defer func() {
		if message, _ := recover().(string); !strings.Contains(message, "map[string]interface {} contains itself") {
			t.Errorf("the panic is %q", message)
		}
	}()
	copyValue(clone.For, m)
}

func TestResourcesAndIdentitiesAreKept(t *testing.T) {
	type request struct {
		DB   *sql.DB
		Err  error
		Zone *time.Location
		Data []int
	}
	original := request{new(sql.DB), io.EOF, time.Local, []int{1}}
	copied := copyValue(clone.For, original)
	if copied.DB != original.DB || !errors.Is(copied.Err, io.EOF) || copied.Zone != time.Local || &copied.Data[0] == &original.Data[0] {
		t.Errorf("the copy of %+v is %+v", original, copied)
	}
}

func TestValueWithItsOwnMutexIsCopied(t *testing.T) {
	type counter struct {
		sync.Mutex
		Counts map[string]int
	}
	original := &counter{Counts: map[string]int{"a": 1}}
	copyValue(clone.For, original).Counts["a"]++
	if got := original.Counts["a"]; got != 1 {
		t.Errorf("the original's count is %d, want 1", got)
	}
}

func TestProtobufMessagesAreCopied(t *testing.T) {
	type wrapper struct{ *structpb.Value }
	original := &wrapper{structpb.NewStringValue("a")}
	copied := copyValue(clone.For, original)
	if copied.Value == original.Value || !proto.Equal(copied.Value, original.Value) {
		t.Errorf("the copy of %v is %v", original, copied)
	}
}

func benchmarkCopy[T any](b *testing.B, name string, v T) {
	b.Run(name, func(b *testing.B) {
		cloner := clone.For(erased.TypeFor[T]())
		for b.Loop() {
			cloner.Clone(&v)
		}
	})
}

func BenchmarkCopy(b *testing.B) {
	type payment struct {
		ID    string
		Total *money
		Tags  []string
	}
	counts := map[int64]int64{}
	totals := map[int64]money{}
	for i := range int64(100) {
		counts[i] = i
		totals[i] = money{i}
	}
	benchmarkCopy(b, "flat", money{1})
	benchmarkCopy(b, "pointer and slice", payment{"id", &money{1}, []string{"a", "b", "c"}})
	benchmarkCopy(b, "100 numbers in a slice", make([]int64, 100))
	benchmarkCopy(b, "100 numbers in a map", counts)
	benchmarkCopy(b, "100 structs in a map", totals)
}
