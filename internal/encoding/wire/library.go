package wire

import (
	"reflect"
	"strings"
)

const modulePath = "github.com/millrace-go/millrace"

// storedTag is the struct tag that fixes the stored name of a field in Millrace's own structs, so that its Go name can
// change.
const storedTag = "stored"

// InlineTag marks the first field of a struct that reflection builds around a user's type. Such a struct has no package,
// and counts as declared where the type of that embedded field is.
const InlineTag reflect.StructTag = `stored:",inline"`

// IsLibraryType reports whether Millrace declares t for its own stored data.
func IsLibraryType(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && t.Name() == "" && t.NumField() > 0 && t.Field(0).Tag == InlineTag {
		t = t.Field(0).Type
	}
	path := t.PkgPath()
	return path == modulePath+"/changelog" || strings.HasPrefix(path, modulePath+"/internal/") && !strings.HasSuffix(path, "_test")
}
