package typeschema_test

import (
	"encoding/json"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/testutil"
)

type tree struct {
	Name     string
	Weight   float32
	Kids     []tree
	Twin     *tree
	ByNumber map[int]struct{ On, Off bool }
	Seen     time.Time
	Raw      []byte
	Pair     [2]uint8
	Inner    struct{ N uint }
}

func parseShapeType[T any]() *wire.Type {
	return typeschema.ParseShape(typeschema.DescribeShape(reflect.TypeFor[T]()).String()).Type()
}

func encodeValue[T any](t testing.TB, v T) []byte {
	t.Helper()
	c, err := wire.New(erased.TypeFor[T]())
	testutil.NoError(t, err)
	b, err := c.Append(nil, &v)
	testutil.NoError(t, err)
	return b
}

var sampleTree = tree{
	Name: "a\"\n", Weight: 0.1, Kids: []tree{{}, {Name: "b", Kids: []tree{}}}, Twin: &tree{Pair: [2]uint8{1, 2}}, Raw: []byte{0xff},
	ByNumber: map[int]struct{ On, Off bool }{-1: {On: true}, 2: {}}, Seen: time.Unix(1e9, 5).In(time.FixedZone("x", 3600)),
}

func TestAppendJSONMatchesEncodingJSON(t *testing.T) {
	text, err := wire.AppendJSON(nil, encodeValue(t, sampleTree), parseShapeType[tree]())
	marshaled, _ := json.Marshal(sampleTree)
	var got, want map[string]any
	if err != nil || json.Unmarshal(text, &got) != nil || json.Unmarshal(marshaled, &want) != nil {
		t.Fatalf("%s: %v", text, err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

type Base struct{ ID, Own int }

type shadowing struct {
	Base
	ID   string
	Addr netip.Addr
	At   time.Time
	F    float64
}

func TestAppendJSONPrintsValuesWithNoJSONForm(t *testing.T) {
	b := encodeValue(t, shadowing{Base: Base{ID: 1}, ID: "<", F: math.NaN(), Addr: netip.MustParseAddr("10.0.0.1")})
	text, _ := wire.AppendJSON(nil, b, parseShapeType[shadowing]())
	if want := `{"Addr":{"binary":"CgAAAQ=="},"At":"0001-01-01T00:00:00Z","Base.ID":1,"F":"NaN","ID":"<","Own":0}`; string(text) != want {
		t.Errorf("got %s, want %s", text, want)
	}
	text, _ = wire.AppendJSON(nil, encodeValue(t, Base{1, 2}), parseShapeType[struct{ Own, Z int }]())
	if !strings.HasPrefix(string(text), `{"#`) || !strings.HasSuffix(string(text), `":1,"Own":2,"Z":0}`) {
		t.Errorf("an earlier release's value is printed as %s", text)
	}
}

func TestUntypedKeyRoundTripsThroughJSON(t *testing.T) {
	typed, _ := keys.NewCodec(erased.TypeFor[shadowing]())
	want := typed.Append(nil, &shadowing{Base{-1, 2}, "x", netip.MustParseAddr("::1"), time.Unix(60, 0), 1.5})
	u, err := keys.NewUntyped(parseShapeType[shadowing]())
	testutil.NoError(t, err)
	text, _ := u.FormatJSON(want)
	if want := `{"Addr":"::1","At":"1970-01-01T00:01:00Z","Base.ID":-1,"F":1.5,"ID":"x","Own":2}`; string(text) != want {
		t.Errorf("got %s, want %s", text, want)
	}
	if got, err := u.Parse(text); err != nil || string(got) != string(want) {
		t.Errorf("got %x and %v, want %x", got, err, want)
	}
	for _, invalid := range []string{`{"Id2":1}`, `{} {}`, `7`} {
		if _, err := u.Parse([]byte(invalid)); err == nil {
			t.Errorf("%s was accepted as a key", invalid)
		}
	}
}

func FuzzAppendJSON(f *testing.F) {
	f.Add(encodeValue(f, sampleTree))
	f.Add(encodeValue(f, shadowing{F: 1, Addr: netip.IPv6Loopback()}))
	typ := parseShapeType[tree]()
	f.Fuzz(func(t *testing.T, b []byte) {
		if text, err := wire.AppendJSON(nil, b, typ); err == nil && !json.Valid(text) {
			t.Errorf("%x gives %s", b, text)
		}
	})
}
