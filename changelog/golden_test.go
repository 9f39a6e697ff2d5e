package changelog_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/changelog"
)

// goldenFullCheckpoint holds a hash of every field's stored name. Changelogs are kept forever, so it must stay readable.
const goldenFullCheckpoint = "" +
	"\x01\x0b\xdb\x3a\x81\x6c\x12\x3d\x9c\x57\x26\xa2\x8b\x8c\x0e\x22\x12\x94\x79\x30\x28\xf2\x0f\x66\xda\x24\x82\x0c\xf7\xe5\x2a\x00" +
	"\x1a\x6b\xbd\xdc\x02\x06\x0b\x02\x69\x6e\xa2\xd3\xfe\xcb\x0a\xf2\x9e\xd4\xe3\x0c" +
	goldenHasExactCounts + "\x92\x78\x47\x1f\x08\x72\x04\xc0\xcb\x10\x22\x7e" +
	"\x5c\x99\x06\x7b\x16\x6a\xa3\x51\x1d\xb4\xc2\x01\x41\x72\x9a\xc4\x01\x12\xdf\x35\x06\x14\x00\x7a\x7d\x81\xcf\x02\x06\x08\x02\x75" +
	"\x70\x02\x02\x18\x7a\xcd\x0e\xc9\x02\x06\x08\x02\x75\x70\x02\x0b\x51\x1d\xb4\xc2\x01\x41\x72\x9a\xc4\x01\x12\xdf\x35\x06\x16\x00" +
	"\x92\x93\x6f\x1a\x0e\x09\xc6\x82\x62\x10\x10\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x22\xae\x4d\x49\x12" +
	"\x00\x6a\x52\xa3\xa0\x02\x06\x0b\x02\x6f\x70\x52\x40\x59\xe7\x20\x58\x1d\xb4\xc2\x02\x01\x01\x52\x28\xca\xda\x1c\xc7\x9e\x97\xa6" +
	"\x06\x73\x61\x76\x65\x64\x12\xdf\x35\x06\x1a\xac\x12\x81\xa0\x02\x1e\x00\x1a\xb9\xdf\x28\x02\x06\x08\x04\x64\x6f\x77\x6e\x02\x02" +
	"\x2e\xb6\xcb\xd2\x2f\x05\x73\x74\x61\x67\x65\xe2\x18\xec\x4c\x2c\x00"

const goldenHasExactCounts = "\x51\xaa\x04\x40\x01"

// fullCheckpoint sets every field. Each map has one entry, because map entries are written in any order.
var fullCheckpoint = changelog.Checkpoint{
	Inputs: map[string]changelog.Input{"in": {
		TopicID:     [16]byte{1, 15: 2},
		Offset:      3,
		LeaderEpoch: 4,
		Entry:       5,
		First:       6,
		Since:       7,
		LoadedAt:    8,
		Undecodable: 9,
		Progress:    changelog.Progress{Watermark: 10, Loaded: true, Ended: true},
		Senders:     map[string][]changelog.Progress{"up": {{Watermark: 11, Loaded: true, Ended: true}}},
		Received:    map[string][]int64{"up": {12}},

		HasExactCounts: true,
	}},
	Operators: map[string]changelog.Operator{"op": {
		Watermark: 13,
		Observed:  14,
		Withheld:  new(int64(15)),
		Activity:  16,
		Ended:     []bool{true},
		Saved:     []byte("saved"),
	}},
	Counts:   changelog.Counts{In: 17, Out: 18, Failed: 19, Late: 20, Skewed: 21},
	Sequence: 22,
	Sent:     map[string][]int64{"down": {23}},
	SentBy:   "stage",
}

func TestGoldenCheckpointWithEveryField(t *testing.T) {
	encoded, err := fullCheckpoint.Append(nil)
	if err != nil || string(encoded) != goldenFullCheckpoint {
		t.Errorf("Append() = %+q, %v; want %+q", encoded, err, goldenFullCheckpoint)
	}
	parsed, err := changelog.ParseCheckpoint([]byte(goldenFullCheckpoint))
	if err != nil || !reflect.DeepEqual(parsed, fullCheckpoint) {
		t.Errorf("ParseCheckpoint() = %+v, %v; want %+v", parsed, err, fullCheckpoint)
	}
}

func TestGoldenCheckpointWithoutHasExactCounts(t *testing.T) {
	input := fullCheckpoint.Inputs["in"]
	input.HasExactCounts = false
	expected := fullCheckpoint
	expected.Inputs = map[string]changelog.Input{"in": input}
	parsed, err := changelog.ParseCheckpoint([]byte(strings.Replace(goldenFullCheckpoint, goldenHasExactCounts, "", 1)))
	if err != nil || !reflect.DeepEqual(parsed, expected) {
		t.Errorf("ParseCheckpoint() = %+v, %v; expected %+v", parsed, err, expected)
	}
}

// The codec omits zero fields, so the golden bytes pin only the fields that fullCheckpoint sets.
func TestFullCheckpointSetsEveryField(t *testing.T) {
	input := fullCheckpoint.Inputs["in"]
	for _, part := range []any{fullCheckpoint, input, input.Progress, fullCheckpoint.Operators["op"], fullCheckpoint.Counts} {
		for field, value := range reflect.ValueOf(part).Fields() {
			if value.IsZero() {
				t.Errorf("fullCheckpoint does not set %T.%s", part, field.Name)
			}
		}
	}
}
