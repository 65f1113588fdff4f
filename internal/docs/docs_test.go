package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

// guides are the pages in which every Go block must come from a tested file.
var guides = []string{"README.md", "payments.md", "deploying.md", "consumer.md", "testing.md"}

var (
	codeBlock   = regexp.MustCompile("(?s)(?:<!-- from (\\S+) -->\n+)?```(\\w*)\n(.*?)```")
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func forEachPage(t *testing.T, check func(t *testing.T, path, text string)) {
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, path := range append(pages, filepath.Join(root, "README.md")) {
		t.Run(filepath.Base(path), func(t *testing.T) { check(t, path, read(t, path)) })
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// A block that follows <!-- from FILE --> must consist of that file's lines, in
// order. Spacing is ignored, and a line of "// ..." skips any number of them.
func TestSnippetsAreTheCodeThatTestsRun(t *testing.T) {
	forEachPage(t, func(t *testing.T, path, text string) {
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			file, language, snippet := block[1], block[2], block[3]
			if file == "" {
				assert.False(t, language == "go" && slices.Contains(guides, filepath.Base(path)), "this block names no file:\n%s", snippet)
				continue
			}
			source := squeeze(read(t, filepath.Join(root, file)))
			for part := range strings.SplitSeq(squeeze(snippet), "// ...\n") {
				_, rest, found := strings.Cut(source, part)
				require.True(t, found, "%s lacks these lines:\n%s", file, part)
				source = rest
			}
		}
	})
}

// squeeze drops blank lines, and leaves one space between words.
func squeeze(text string) string {
	var squeezed strings.Builder
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			squeezed.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return squeezed.String()
}

func TestLinksLeadSomewhere(t *testing.T) {
	forEachPage(t, func(t *testing.T, path, text string) {
		prose := inlineCode.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target, anchor := path, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err) && anchor != "" {
				assert.Contains(t, anchorsOf(read(t, target)), anchor, "in %s", target)
			}
		}
	})
}

func anchorsOf(page string) []string {
	var anchors []string
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}
