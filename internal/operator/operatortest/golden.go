package operatortest

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/testutil"
)

// AssertStoredBytes checks that format encodes value as wantHex, and decodes wantHex as value.
func AssertStoredBytes[T any](t *testing.T, format codec.Format[T], value T, wantHex string) {
	t.Helper()
	AssertErasedStoredBytes(t, serde.Erase(format), &value, wantHex)
}

// AssertErasedStoredBytes is AssertStoredBytes for a value whose type is built at run time.
func AssertErasedStoredBytes(t *testing.T, format serde.Format, value erased.Pointer, wantHex string) {
	t.Helper()
	valueCodec := testutil.Must(format.NewStorageCodec())
	gotHex := hex.EncodeToString(testutil.Must(valueCodec.Append(nil, value)))
	if gotHex != wantHex {
		t.Errorf("%v encodes as %s, want %s", format.Type, gotHex, wantHex)
	}
	decoded, err := valueCodec.Decode(testutil.Must(hex.DecodeString(wantHex)))
	if err != nil || !reflect.DeepEqual(decoded, value) {
		t.Errorf("%s decodes as %+v with error %v, want %+v", wantHex, decoded, err, value)
	}
}
