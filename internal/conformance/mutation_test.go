package conformance

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var mutate = flag.Bool("mutate", false, "break each rule of the state table in turn; takes some minutes")

// harmless lists the breaks that change nothing that a caller can see, each with the reason.
var harmless = map[string]string{
	"checkClaimable: row.State == backend.Absent is false":         "no later case refuses an absent row",
	"checkClaimable: row.State == backend.Completed is true again": "only a completed row has a dropped result",
	"endingWrite: write.Content.StepNames = nil is left out":       "back ends read it only for a completed row",
	"startTTLWrite: write.Content.StepNames = nil is left out":     "back ends read it only for a completed row",
}

// beyondTheSuite lists the breaks that the suite cannot reach, since they need a
// transaction or an exact race, each with the root's test that must catch it.
var beyondTheSuite = map[string]string{
	"completes: write.KeepSteps = false is left out":             "TestCompletionsWithoutAClaim",
	"completeAtOnceWrite: carriesOn(row, options) is true":       "TestCompletionsWithoutAClaim",
	"completeAtOnceWrite: carriesOn(row, options) is false":      "TestCompletionsWithoutAClaim",
	"completeAtOnceWrite: stepNames = row.StepNames is left out": "TestCompletionsWithoutAClaim",
	"startTTLWrite: !row.Orphaned is false":                      "TestOnlyTheReportedOrphanGetsItsTTL",
	"startTTLWrite: row.Token != token is false":                 "TestOnlyTheReportedOrphanGetsItsTTL",
}

const suite = "^TestStore$/^shared$"

// TestEveryBrokenRuleIsCaught shows that the suite can fail. It builds the root's
// tests once, with a state table in which an environment variable breaks one
// condition or assignment, and expects the suite to fail for each.
func TestEveryBrokenRuleIsCaught(t *testing.T) {
	if !*mutate {
		t.Skip("needs -mutate")
	}
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	table := filepath.Join(root, "state.go")
	source, breaks := breakableSource(t, table)
	binary := buildTestsWith(t, root, table, source)
	run := func(tests string, broken int, timeout time.Duration) ([]byte, error) {
		command := exec.Command(binary, "-test.run="+tests, "-test.short", "-test.failfast",
			"-test.timeout="+timeout.String(), "-rapid.nofailfile", "-rapid.shrinktime=1ms")
		command.Dir = root
		command.Env = append(os.Environ(), fmt.Sprint("BROKEN_RULE=", broken))
		return command.CombinedOutput()
	}

	started := time.Now()
	output, err := run(suite, -1, 10*time.Minute)
	require.NoError(t, err, "with no rule broken:\n%s", output)
	patience := 5 * time.Since(started) // some breaks make a call hang
	for i, name := range breaks {
		t.Run(name, func(t *testing.T) {
			if reason, ok := harmless[name]; ok {
				t.Skip(reason)
			}
			_, err := run(cmp.Or(beyondTheSuite[name], suite), i, patience)
			require.Error(t, err, "the tests stayed green")
		})
	}
}

const switches = `
var brokenRule, _ = strconv.Atoi(os.Getenv("BROKEN_RULE"))

func forced(whenTrue, whenFalse int, condition bool) bool {
	return brokenRule == whenTrue || brokenRule != whenFalse && condition
}
`

// breakableSource returns the file with a switch around each condition and
// assignment, and the name of each break in the order of their numbers.
func breakableSource(t *testing.T, path string) (source string, breaks []string) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, text, 0)
	require.NoError(t, err)
	offset := func(pos token.Pos) int { return files.Position(pos).Offset }
	insertions := map[int]string{offset(file.Name.End()): "\nimport (\"os\"; \"strconv\")"}

	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok {
			continue
		}
		addBreak := func(node ast.Node, how string) int {
			name := fmt.Sprintf("%s: %s %s", function.Name, text[offset(node.Pos()):offset(node.End())], how)
			for slices.Contains(breaks, name) {
				name += " again"
			}
			breaks = append(breaks, name)
			return len(breaks) - 1
		}
		wrap := func(node ast.Node, before, after string) {
			insertions[offset(node.Pos())] += before
			insertions[offset(node.End())] += after
		}
		ast.Inspect(function, func(node ast.Node) bool {
			for _, condition := range conditionsOf(node) {
				wrap(condition, fmt.Sprintf("forced(%d, %d, ", addBreak(condition, "is true"), addBreak(condition, "is false")), ")")
			}
			if assignment, ok := node.(*ast.AssignStmt); ok && assignment.Tok == token.ASSIGN {
				wrap(assignment, fmt.Sprintf("if brokenRule != %d { ", addBreak(assignment, "is left out")), " }")
			}
			return true
		})
	}

	var edited strings.Builder
	for i, b := range text {
		edited.WriteString(insertions[i])
		edited.WriteByte(b)
	}
	return edited.String() + switches, breaks
}

// conditionsOf returns the simple conditions that node itself tests.
func conditionsOf(node ast.Node) []ast.Expr {
	var tested []ast.Expr
	switch node := node.(type) {
	case *ast.IfStmt:
		tested = []ast.Expr{node.Cond}
	case *ast.SwitchStmt:
		for _, clause := range node.Body.List {
			if node.Tag == nil {
				tested = append(tested, clause.(*ast.CaseClause).List...)
			}
		}
	case *ast.BinaryExpr:
		if joinsConditions(node) {
			tested = []ast.Expr{node.X, node.Y}
		}
	}
	return slices.DeleteFunc(tested, joinsConditions)
}

func joinsConditions(expression ast.Expr) bool {
	binary, ok := expression.(*ast.BinaryExpr)
	return ok && (binary.Op == token.LAND || binary.Op == token.LOR)
}

// buildTestsWith builds a package's tests with source in place of one file.
func buildTestsWith(t *testing.T, dir, file, source string) (binary string) {
	temp := t.TempDir()
	replacement := filepath.Join(temp, "replacement.go")
	require.NoError(t, os.WriteFile(replacement, []byte(source), 0o600))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {file: replacement}})
	require.NoError(t, err)
	overlayPath := filepath.Join(temp, "overlay.json")
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))

	binary = filepath.Join(temp, "suite.test")
	output, err := exec.Command("go", "test", "-C", dir, "-c", "-vet=off", "-overlay", overlayPath, "-o", binary).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}
