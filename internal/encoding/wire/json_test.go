package wire_test

import (
	"math"
	"reflect"
	"testing"

	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/testutil"
)

func assertJSON[T any](t *testing.T, value T, want string) {
	t.Helper()
	encoded := testutil.Must(testutil.Must(wire.New(erased.TypeFor[T]())).Append(nil, &value))
	got, err := wire.AppendJSON([]byte("prefix:"), encoded, wire.Describe(reflect.TypeFor[T]()))
	testutil.NoError(t, err)
	if string(got) != "prefix:"+want {
		t.Errorf("got %s, want prefix:%s", got, want)
	}
}

func TestAppendJSON(t *testing.T) {
	type point struct{ X, Y int }
	assertJSON(t, "<\u2028\xff\n", `"<\u2028`+"\ufffd"+`\n"`)
	assertJSON(t, []float32{0.1, 1e-7, 1e21}, `[0.1,1e-7,1e+21]`)
	assertJSON(t, []float64{math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.NaN()}, `[-0,"+Inf","-Inf","NaN"]`)
	assertJSON(t, map[point]bool{{X: 1}: true}, `{"{\"X\":1,\"Y\":0}":true}`)
	assertJSON(t, map[string]int{"a\"": 1}, `{"a\"":1}`)
	assertJSON(t, map[float64]int{math.NaN(): 1, math.NaN(): 2}, `{"NaN":1,"NaN":2}`)
}

func TestAppendJSONRejectsATypeThatContainsItself(t *testing.T) {
	recursive := &wire.Type{Kind: wire.Struct}
	recursive.AddField(wire.Field{Name: "Next", Type: recursive}, "Next")
	emptyStruct := []byte{byte(wire.Struct), byte(wire.None)}
	if _, err := wire.AppendJSON(nil, emptyStruct, recursive); err == nil {
		t.Error("got no error")
	}
}

func TestJSONNamesChangeOnlyMemberNames(t *testing.T) {
	element := &wire.JSONNames{Members: map[string]wire.JSONMember{"old": {Name: "new"}, "dropped": {}}}
	names := &wire.JSONNames{Elem: element}
	got, err := names.Append([]byte("prefix:"), []byte(`[{"dropped":[1],"old":"\u003c","other":{"old":1.50}},{"dropped":1},null]`))
	testutil.NoError(t, err)
	if want := `prefix:[{"new":"\u003c","other":{"old":1.50}},{},null]`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
