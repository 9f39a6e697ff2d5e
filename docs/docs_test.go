package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/internal/testutil"
)

// preludePath is the file with the imports and declarations that snippets may use without declaring them.
const preludePath = "testdata/given.go"

var (
	snippetPattern     = regexp.MustCompile("(?s)```go\n(.*?\n)```")
	importBlockPattern = regexp.MustCompile(`(?s)import \(.*?\)`)
	codePattern        = regexp.MustCompile("(?s)```.*?```|`.*?`")
	// linkPattern matches a relative link, and captures its path and its anchor.
	linkPattern        = regexp.MustCompile(`\]\(([^)#: ]*)(?:#([^) ]+))?\)`)
	headingPattern     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuationPattern = regexp.MustCompile(`[^\w -]`)
	testNamePattern    = regexp.MustCompile(`Test[A-Z]\w+`)
)

func readFile(path string) string {
	return string(testutil.Must(os.ReadFile(path)))
}

func listPages() []string {
	return append(testutil.Must(filepath.Glob("*.md")), "../README.md", "../CHANGELOG.md")
}

// TestSnippetsCompile type-checks each Go snippet against the real packages. It ignores only errors about unused
// names and missing function bodies.
func TestSnippetsCompile(t *testing.T) {
	fset := token.NewFileSet()
	importBlock := importBlockPattern.FindString(readFile(preludePath))
	config := types.Config{
		Importer: newImporter(fset, importBlock),
		// Error receives every type error, so the result of Check is ignored below.
		Error: func(err error) {
			message := err.Error()
			if !strings.Contains(message, "and not used") && !strings.Contains(message, "missing function body") {
				t.Error(err)
			}
		},
	}
	fragmentCount := 0
	for _, page := range listPages() {
		text := readFile(page)
		// The snippets of one page that are complete files form one package.
		var completeFiles []*ast.File
		for _, match := range snippetPattern.FindAllStringSubmatchIndex(text, -1) {
			snippet := text[match[2]:match[3]]
			lineNumber := 1 + strings.Count(text[:match[2]], "\n")
			source := fmt.Sprintf("\n//line %s:%d\n%s", page, lineNumber, snippet)
			if strings.HasPrefix(snippet, "package ") {
				completeFiles = append(completeFiles, testutil.Must(parser.ParseFile(fset, page, source, 0)))
				_, _ = config.Check("main", fset, completeFiles, nil)
				continue
			}
			fragmentCount++
			fragment, err := parseFragment(fset, page, importBlock, source)
			if err != nil {
				t.Error(err)
				continue
			}
			_, _ = config.Check("snippet", fset, []*ast.File{parsePrelude(fset, fragment), fragment}, nil)
		}
	}
	if fragmentCount == 0 {
		t.Fatal("no snippet was found")
	}
}

// TestOperatorSnippetsCompile type-checks the Go snippets of CONTRIBUTING.md as files of package topology.
func TestOperatorSnippetsCompile(t *testing.T) {
	const page = "../CONTRIBUTING.md"
	const importBlock = `import (
		"github.com/millrace-go/millrace/internal/erased"
		"github.com/millrace-go/millrace/internal/operator"
		"github.com/millrace-go/millrace/internal/record"
		"github.com/millrace-go/millrace/internal/state/store"
	)`
	source := "package topology;" + importBlock
	for _, match := range snippetPattern.FindAllStringSubmatch(readFile(page), -1) {
		source += "\n" + match[1]
	}
	fset := token.NewFileSet()
	files := []*ast.File{testutil.Must(parser.ParseFile(fset, page, source, 0))}
	for _, path := range testutil.Must(filepath.Glob("../topology/*.go")) {
		if !strings.HasSuffix(path, "_test.go") {
			files = append(files, testutil.Must(parser.ParseFile(fset, path, nil, 0)))
		}
	}
	config := types.Config{Importer: newImporter(fset, `"github.com/millrace-go/millrace/topology"`)}
	_, err := config.Check("topology", fset, files, nil)
	testutil.NoError(t, err)
}

// newImporter compiles the packages in importBlock and their dependencies, and returns an importer of their export data.
func newImporter(fset *token.FileSet, importBlock string) types.Importer {
	importPaths := strings.Fields(strings.NewReplacer(`"`, "", "import (", "", ")", "").Replace(importBlock))
	args := append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, importPaths...)
	output := testutil.Must(exec.Command("go", args...).Output())
	exportFiles := map[string]string{}
	for line := range strings.Lines(string(output)) {
		importPath, exportFile, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[importPath] = exportFile
	}
	return importer.ForCompiler(fset, "gc", func(importPath string) (io.ReadCloser, error) {
		return os.Open(exportFiles[importPath])
	})
}

// parseFragment parses source as top-level declarations or, if that fails, as the statements of a function body.
func parseFragment(fset *token.FileSet, page, importBlock, source string) (*ast.File, error) {
	header := "package snippet;" + importBlock
	file, err := parser.ParseFile(fset, page, header+source, 0)
	if err == nil {
		return file, nil
	}
	return parser.ParseFile(fset, page, header+"; func _() error {"+source+"; return nil }", 0)
}

// parsePrelude parses preludePath, and removes the declarations that fragment redeclares.
func parsePrelude(fset *token.FileSet, fragment *ast.File) *ast.File {
	prelude := testutil.Must(parser.ParseFile(fset, preludePath, nil, 0))
	prelude.Decls = slices.DeleteFunc(prelude.Decls, func(decl ast.Decl) bool {
		name := getDeclaredName(decl)
		return name != "" && slices.ContainsFunc(fragment.Decls, func(other ast.Decl) bool {
			return getDeclaredName(other) == name
		})
	})
	return prelude
}

// getDeclaredName returns the name of a function or type, the receiver type of a method, or "" for any other decl.
func getDeclaredName(decl ast.Decl) string {
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		if decl.Recv != nil {
			return types.ExprString(decl.Recv.List[0].Type)
		}
		return decl.Name.Name
	case *ast.GenDecl:
		if spec, ok := decl.Specs[0].(*ast.TypeSpec); ok {
			return spec.Name.Name
		}
	}
	return ""
}

func TestLinksResolve(t *testing.T) {
	for _, page := range append(listPages(), "../CONTRIBUTING.md") {
		prose := codePattern.ReplaceAllString(readFile(page), "")
		for _, link := range linkPattern.FindAllStringSubmatch(prose, -1) {
			path, anchor := link[1], link[2]
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if anchor != "" && !slices.Contains(listAnchors(readFile(target)), anchor) {
				t.Errorf("%s: %s has no heading %q", page, target, anchor)
			}
		}
	}
}

// listAnchors returns the anchor of each heading in markdown.
func listAnchors(markdown string) []string {
	var anchors []string
	for _, heading := range headingPattern.FindAllStringSubmatch(markdown, -1) {
		words := punctuationPattern.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestGuaranteesCiteExistingTests(t *testing.T) {
	var testSources strings.Builder
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			testSources.WriteString(readFile(path))
		}
		return err
	})
	testutil.NoError(t, err)
	for _, name := range testNamePattern.FindAllString(readFile("guarantees.md"), -1) {
		if !strings.Contains(testSources.String(), "func "+name+"(") {
			t.Errorf("guarantees.md cites %s, but no test has that name", name)
		}
	}
}
