package repartition_test

import (
	"testing"

	"github.com/millrace-go/millrace/repartition"
)

func TestKeyFormat(t *testing.T) {
	sender := repartition.Sender{Stage: "in", Partition: 4}
	for _, test := range []struct {
		key      []byte
		expected string
		isUnique bool
	}{
		{nil, "", false},
		{repartition.AppendKey(nil, 300), "\xac\x02", false},
		{repartition.AppendUniqueKey(nil, 300, sender, 2, 3), "\xac\x02\x02\x03\x04in", true},
	} {
		if string(test.key) != test.expected {
			t.Errorf("got key %q, expected %q", test.key, test.expected)
		}
		if isUnique := repartition.IsUniqueKey(test.key); isUnique != test.isUnique {
			t.Errorf("IsUniqueKey(%q) = %v, expected %v", test.key, isUnique, test.isUnique)
		}
	}
}
