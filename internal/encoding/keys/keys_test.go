package keys_test

import (
	"bytes"
	"encoding/hex"
	"log/slog"
	"math"
	"math/rand"
	"net/netip"
	"strings"
	"testing"
	"testing/quick"
	"time"

	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/testutil"
)

type visit struct {
	User string
	Day  int
}

func newCodec[K comparable](t testing.TB) *keys.Codec {
	t.Helper()
	c, err := keys.NewCodec(erased.TypeFor[K]())
	testutil.NoError(t, err)
	return c
}

func assertGolden[K comparable](t *testing.T, k K, wantHex, wantText string) {
	t.Helper()
	c := newCodec[K](t)
	b := c.Append(nil, &k)
	if got := hex.EncodeToString(b); got != strings.ReplaceAll(wantHex, " ", "") {
		t.Errorf("%#v is %s, want %s", k, got, wantHex)
	}
	if decoded, err := c.Decode(b); err != nil || !bytes.Equal(c.Append(nil, decoded), b) {
		t.Errorf("%#v decoded as %#v, %v", k, decoded, err)
	}
	if got, err := c.AppendText([]byte(">"), b); err != nil || string(got) != ">"+wantText {
		t.Errorf("the text of %#v is %s, %v, want >%s", k, got, err, wantText)
	}
}

// These bytes select partitions and address state. If this test fails, fix the code.
func TestBytesAndTextNeverChange(t *testing.T) {
	assertGolden(t, "", "", "")
	assertGolden(t, "a\xff", "61ff", "a\xff")
	assertGolden(t, true, "01", "true")
	assertGolden(t, int8(-65), "8101", "-65")
	assertGolden(t, int64(-65), "8101", "-65")
	assertGolden(t, uint64(math.MaxUint64), "ffffffffffffffffff01", "18446744073709551615")
	assertGolden(t, slog.LevelWarn, "08", "WARN")
	assertGolden(t, float32(0.1), "3dcccccd", "0.1")
	assertGolden(t, 1e6, "412e848000000000", "1000000")
	assertGolden(t, math.Copysign(0, -1), "0000000000000000", "0")
	assertGolden(t, math.Float64frombits(0xfff0000000000123), "7ff8000000000000", "NaN")
	assertGolden(t, math.Float32frombits(0xffc00123), "7fc00000", "NaN")
	assertGolden(t, struct{}{}, "", "{}")
	assertGolden(t, visit{"<a>", 1}, "02 033c613e", `{"User":"<a>","Day":1}`)
	assertGolden(t, [2]string{"a", ""}, "0161 00", `["a",""]`)
	assertGolden(t, [2]byte{1, 255}, "01ff", "[1,255]")
	assertGolden(t, time.Unix(1, 2).In(time.FixedZone("X", 60)), "02 02", "1970-01-01T00:00:01.000000002Z")
	assertGolden(t, netip.Addr{}, "00", "")
	assertGolden(t, netip.MustParseAddr("192.0.2.1"), "04 c0000201", "192.0.2.1")
	assertGolden(t, netip.MustParseAddr("fe80::1%a"), "11 fe800000000000000000000000000001 61", "fe80::1%a")

	type embeds struct {
		visit
		time.Time
	}
	assertGolden(t, embeds{visit{"a", 1}, time.Unix(0, 0)}, "02 0000 0161", `{"Day":1,"Time":"1970-01-01T00:00:00Z","User":"a"}`)
}

func TestRandomKeysRoundTripAndCorruptKeysAreRejected(t *testing.T) {
	type key struct {
		Visit visit
		B     bool
		I     int16
		U     uint32
		F     float32
		C     complex128
		ID    [3]byte
		Names [2]string
	}
	c := newCodec[key](t)
	roundTrips := func(k key) bool {
		b := c.Append(nil, &k)
		for n := range len(b) {
			if _, err := c.Decode(b[:n:n]); err == nil {
				return false
			}
		}
		_, trailingErr := c.Decode(append(b, 0))
		got, err := c.Decode(b)
		clear(b)
		return trailingErr != nil && err == nil && *got.(*key) == k
	}
	if err := quick.Check(roundTrips, &quick.Config{MaxCount: 50, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
	if text, err := newCodec[int8](t).AppendText(nil, newCodec[int](t).Append(nil, new(128))); err == nil {
		t.Errorf("128 was read as the int8 %s", text)
	}
}

func getValidationError[K comparable]() error {
	_, err := keys.NewCodec(erased.TypeFor[K]())
	return err
}

func TestUnsupportedKeyTypesAreRejected(t *testing.T) {
	for want, err := range map[string]error{
		"it is a pointer":           getValidationError[*int](),
		".ID is an interface":       getValidationError[struct{ ID any }](),
		"[] is a chan":              getValidationError[[1]chan int](),
		".In.id is unexported":      getValidationError[struct{ In struct{ id int } }](),
		".Net has unexported field": getValidationError[struct{ Net netip.Prefix }](),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "key by") {
			t.Errorf("got %v, want %q and advice", err, want)
		}
	}
}

func TestNoAllocations(t *testing.T) {
	type key struct {
		visit
		When time.Time
		Addr netip.Addr
	}
	structs := newCodec[key](t)
	words := newCodec[string](t)
	numbers := newCodec[int](t)
	k := key{visit{"ann", 1}, time.Now(), netip.IPv6Loopback()}
	b := make([]byte, 0, 64)
	text := make([]byte, 0, 64)
	word := "word"
	number := 1 << 30
	n := testing.AllocsPerRun(100, func() {
		structs.Append(b, &k)
		_, _ = words.AppendText(text, words.Append(b, &word))
		_, _ = numbers.AppendText(text, numbers.Append(b, &number))
	})
	if n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAppend(b *testing.B) {
	c := newCodec[visit](b)
	buf := make([]byte, 0, 64)
	key := visit{"ann", 20_000}
	for b.Loop() {
		c.Append(buf, &key)
	}
}
