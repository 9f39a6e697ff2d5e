package topology_test

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/internal/testutil"
)

// prelude has a stream of each kind, and the context and output type that go with it.
const prelude = `package p

import (
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	. "github.com/millrace-go/millrace/topology"
)

type (
	nonKeyedFlow = Stream[int]
	nonKeyedContext = *Context[int]
	keyedFlow = KeyedStream[string, int]
	keyedContext = *KeyedContext[string, int]
	globalFlow = GlobalStream[int]
	globalContext = *GlobalContext[int]
)

var (
	nonKeyed  nonKeyedFlow
	keyed     keyedFlow
	global    globalFlow
	broadcast BroadcastStream[int]
	intKeyed  KeyedStream[int, int]
	table     Table[string, int]
	windowed  Windowed[string, int]
	pairs     Pairs[string, int, int]
	rules     BroadcastState[string, int]
	view      statestore.View[string, int]
	key       func(int) string
	same      func(int) int
	combine   func(int, int) int
	field     func(*int) *int
	withKey   func(string, int) int
	withOptional func(int, *int) int
	_, _      = codec.String, kafkaio.Bounded
)

func one[C any](C) func(int) error                               { return nil }
func twoOut[C any](C, func(int)) func(int) error                 { return nil }
func twoIn[C any](C) (a, b func(int) error)                      { return }
func withRules[C any](C, statestore.View[string, int]) func(int) error { return nil }
`

// compiles is the expected message of a legal snippet.
const compiles = ""

// Patterns of compiler messages.
const (
	wrongArgument = `type .* of \w+ does not match|cannot use \w+ \(variable of`
	wrongContext  = `type func\(.*\) .* of \w+\[\w+Context\] does not match`
)

func formatMissingMethod(method string) string { return `has no field or method ` + method + `\b` }

// snippets maps statements to the pattern of their compiler message.
type snippets map[string]string

// add states that a snippet compiles if isLegal, and otherwise fails with message.
func (s snippets) add(isLegal bool, message, format string, args ...any) {
	if isLegal {
		message = compiles
	}
	s[fmt.Sprintf(format, args...)] = message
}

// addMethodCall is add for a call of a method that the receiver has only if isLegal. The call starts with the method's name.
func (s snippets) addMethodCall(isLegal bool, assignment, receiver, call string) {
	method, _, _ := strings.Cut(call, "(")
	s.add(isLegal, formatMissingMethod(method), "%s%s.%s", assignment, receiver, call)
}

var (
	flowKinds   = []string{"nonKeyed", "keyed", "global"}
	streamKinds = []string{"nonKeyed", "keyed", "global", "broadcast"}
)

func TestStreamsHaveOnlyTheMethodsOfTheirPartitioning(t *testing.T) {
	all := snippets{}
	for _, kind := range streamKinds {
		isFlow := kind != "broadcast"
		isStateful := kind == "keyed" || kind == "global"
		all.addMethodCall(isFlow, "var _ keyedFlow = ", kind, "KeyBy(key)")
		all.addMethodCall(isFlow, "var _ nonKeyedFlow = ", kind, "Shuffle()")
		all.addMethodCall(isFlow, "var _ nonKeyedFlow = ", kind, "Unkeyed()")
		all.addMethodCall(isFlow, "var _ globalFlow = ", kind, "Global()") // on a global stream, the build rejects it
		all.addMethodCall(isFlow, "var _ BroadcastStream[int] = ", kind, "Broadcast()")
		all.addMethodCall(isFlow, "var _ Sink = ", kind, "Print()")
		for _, call := range []string{
			"Count()", "Reduce(combine)", "Fold(combine)", "Sum(field)", "Min(field)", "Max(field)", "MinBy(same)", "MaxBy(same)", "Window(Tumbling(1))",
		} {
			all.addMethodCall(isStateful, "", kind, call)
		}
		for _, call := range []string{
			"Interval(keyed, 0, 0)", "SameWindow(keyed, Tumbling(1))", "SameKey(keyed)", "Latest(table)", "AsOf(table)", "MapKeyed(withKey)",
		} {
			all.addMethodCall(kind == "keyed", "", kind, call)
		}
		all.add(kind == "keyed", formatMissingMethod("StateTable"), `%s.StateTable[int]("v")`, kind)
		all.addMethodCall(kind == "keyed" || kind == "nonKeyed", "", kind, "Lookup(rules, key, withOptional)")
		all.addMethodCall(kind == "broadcast", "", kind, "FoldBroadcast(func(*statestore.Map[string, int], int) error { return nil })")
	}
	all.addMethodCall(false, "", "table", "Count()")
	all.addMethodCall(false, "", "keyed.Window(Tumbling(1))", "Map(same)")
	all.addMethodCall(false, "", "keyed.SameKey(keyed)", "Map(same)")
	all.addMethodCall(false, "", "keyed.Print()", "Map(same)")
	all.addMethodCall(true, "var _ Sink = ", "keyed.Print()", `WithName("n")`)
	checkSnippets(t, all)
}

func TestProcessFunctionsCompileOnlyWithTheContextOfTheirStream(t *testing.T) {
	all := snippets{
		`var _ keyedFlow = keyed.ProcessBroadcast(rules, withRules[keyedContext])`:          compiles,
		`var _ nonKeyedFlow = nonKeyed.ProcessBroadcast(rules, withRules[nonKeyedContext])`: compiles,
		`var _ keyedFlow = nonKeyed.ProcessBroadcast(rules, withRules[nonKeyedContext])`:    `cannot use nonKeyed.ProcessBroadcast`,
		`keyed.ProcessBroadcast(rules, withRules[nonKeyedContext])`:                         wrongContext,
		`intKeyed.Process(one[keyedContext])`:                                               wrongContext,
		`Tag[string]("t").Bind(keyedContext(nil))(1)`:                                       `cannot use 1`,
	}
	all.addMethodCall(false, "", "broadcast", "Process(one[nonKeyedContext])")
	all.addMethodCall(false, "", "broadcast", "ProcessTwoOutput(twoOut[nonKeyedContext])")
	all.addMethodCall(false, "", "broadcast", "ProcessBroadcast(rules, withRules[nonKeyedContext])")
	all.addMethodCall(false, "", "global", "ProcessBroadcast(rules, withRules[globalContext])")
	all.addMethodCall(false, "", "view", `Set("a", 1)`)
	for _, kind := range flowKinds {
		isStateful := kind != "nonKeyed"
		context := kind + "Context(nil)"
		all.add(isStateful, `does not implement .*KeyScope`, `statestore.NewValue[int](%s, "v")`, context)
		all.addMethodCall(isStateful, "", context, `EventTimer("t", nil)`)
		all.addMethodCall(isStateful, "", context, `ClockTimer("t", nil)`)
		all.addMethodCall(kind == "keyed", "", context, "Key()")
		for _, other := range flowKinds {
			isSame := kind == other
			all.add(isSame, wrongContext, `%s.Process(one[%sContext])`, kind, other)
			all.add(isSame, wrongContext, `%s.ProcessTwoOutput(twoOut[%sContext])`, kind, other)
			all.add(isSame, wrongContext, `%s.ProcessTwoInput(%[1]s, twoIn[%sContext])`, kind, other)
			all.add(isSame, `cannot use \w+\.Process`, `var _ %sFlow = %s.Process(one[%[2]sContext])`, other, kind)
			all.add(isSame, `cannot use first`, `first, _ := %s.ProcessTwoOutput(twoOut[%[1]sContext]); var _ %[2]sFlow = first`, kind, other)
			all.add(isSame, `cannot use second`, `_, second := %s.ProcessTwoOutput(twoOut[%[1]sContext]); var _ %[2]sFlow = second`, kind, other)
		}
	}
	checkSnippets(t, all)
}

func TestTwoInputsCompileOnlyIfPartitionedAlike(t *testing.T) {
	all := snippets{}
	for _, other := range streamKinds {
		all.addMethodCall(false, "", "broadcast", "ProcessTwoInput("+other+", twoIn[nonKeyedContext])")
		all.addMethodCall(false, "", "broadcast", "CoMap("+other+", same, same)")
		all.addMethodCall(false, "", "broadcast", "Union("+other+")")
	}
	for _, other := range []string{"nonKeyed", "keyed", "global", "broadcast", "intKeyed", "table"} {
		for _, kind := range flowKinds {
			isSame := kind == other
			all.add(isSame, wrongArgument, `var _ %sFlow = %[1]s.ProcessTwoInput(%s, twoIn[%[1]sContext])`, kind, other)
			all.add(isSame, wrongArgument, `var _ %sFlow = %[1]s.CoMap(%s, same, same)`, kind, other)
			all.add(isSame, wrongArgument, `var _ %sFlow = %[1]s.Union(%s)`, kind, other)
		}
		all.add(other == "keyed", wrongArgument, `keyed.Interval(%s, 0, 0)`, other)
		all.add(other == "keyed", wrongArgument, `keyed.SameWindow(%s, Tumbling(1))`, other)
		all.add(other == "keyed", wrongArgument, `keyed.SameKey(%s)`, other)
		all.add(other == "table", wrongArgument, `keyed.Latest(%s)`, other)
		all.add(other == "table", wrongArgument, `keyed.AsOf(%s)`, other)
		all.add(other == "table", wrongArgument, `table.JoinTables(%s, combine)`, other)
	}
	all.add(false, wrongArgument, `intKeyed.AsOf(table)`)
	checkSnippets(t, all)
}

func TestSinksAndTablesTakeOnlyTheirKindOfStream(t *testing.T) {
	all := snippets{}
	for _, kind := range []string{"nonKeyed", "keyed", "global", "broadcast", "table", "windowed", "pairs"} {
		all.add(slices.Contains(flowKinds, kind), wrongArgument, `kafkaio.Write(%s, "t", codec.JSON[int])`, kind)
		all.add(false, `does not (match|implement)`, `kafkaio.Write(%s, "t", codec.String)`, kind)
		all.add(kind == "keyed", wrongArgument, `kafkaio.WriteKeyed(%s, "t", codec.String, codec.JSON)`, kind)
		all.add(kind == "table", wrongArgument, `kafkaio.WriteTable(%s, "t", codec.String, codec.JSON)`, kind)
		all.add(kind == "keyed", wrongArgument, `ToTable(%s)`, kind)
	}
	checkSnippets(t, all)
}

func TestNoTypeConvertsToAnother(t *testing.T) {
	// The pointer and map arguments could make one type's marker fields identical to another's.
	typeNames := []string{
		"Stream[int]", "Stream[string]", "Stream[*int]", "Stream[map[string]int]",
		"GlobalStream[int]", "GlobalStream[string]", "GlobalStream[*int]",
		"KeyedStream[string, int]", "KeyedStream[int, int]", "KeyedStream[string, string]", "KeyedStream[int, struct{}]",
		"Table[string, int]", "Table[int, int]", "Table[string, string]",
		"Windowed[string, int]", "Windowed[int, int]", "Windowed[string, string]", "Windowed[struct{}, int]",
		"GlobalWindowed[int]", "GlobalWindowed[string]",
		"Pairs[string, int, int]", "Pairs[int, int, int]", "Pairs[string, string, int]", "Pairs[string, int, string]",
		"BroadcastStream[int]", "BroadcastStream[string]",
		"BroadcastState[string, int]", "BroadcastState[int, int]", "BroadcastState[string, string]",
		"Sink",
	}
	all := snippets{}
	for _, from := range typeNames {
		for _, to := range typeNames {
			all.add(from == to, `cannot convert`, `var value %s; _ = %s(value)`, from, to)
		}
	}
	checkSnippets(t, all)
}

// checkSnippets type-checks each snippet as the body of a function, which has a line of its own in one file.
func checkSnippets(t *testing.T, all snippets) {
	t.Helper()
	statements := slices.Sorted(maps.Keys(all))
	var source strings.Builder
	source.WriteString(prelude)
	for _, statement := range statements {
		fmt.Fprintf(&source, "func _() { %s }\n", statement)
	}
	fileSet := token.NewFileSet()
	file, err := parser.ParseFile(fileSet, "p.go", source.String(), 0)
	testutil.NoError(t, err)

	firstLine := strings.Count(prelude, "\n") + 1
	messages := make([]string, len(statements))
	config := types.Config{Importer: importer.ForCompiler(fileSet, "gc", newExportImporter(t))}
	config.Error = func(err error) {
		typeError, _ := errors.AsType[types.Error](err)
		index := fileSet.Position(typeError.Pos).Line - firstLine
		if index < 0 {
			t.Fatalf("the prelude does not compile: %v", err)
		}
		messages[index] = cmp.Or(messages[index], typeError.Msg)
	}
	_, _ = config.Check("p", fileSet, []*ast.File{file}, nil) // config.Error has received every error

	for index, statement := range statements {
		expected, actual := all[statement], messages[index]
		switch {
		case expected == compiles && actual != compiles:
			t.Errorf("%s\n\tdoes not compile: %s", statement, actual)
		case !regexp.MustCompile(expected).MatchString(actual):
			t.Errorf("%s\n\tgives the message %q\n\texpected %s", statement, actual, expected)
		}
	}
}

// newExportImporter finds the compiled packages, which is far quicker than checking their source.
func newExportImporter(t *testing.T) importer.Lookup {
	out, err := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}", "../kafkaio").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	files := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		files[path] = file
	}
	return func(path string) (io.ReadCloser, error) { return os.Open(files[path]) }
}
