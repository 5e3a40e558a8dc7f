package repo

import (
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/duckwatch/duckwatch/internal/gen/scaffold"
)

var (
	fence       = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|(?m:^\[[^\]]+\]:\s+(\S+))|\b(?:src|href|srcset)="([^"]+)"`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	makeCommand = regexp.MustCompile("(?m)(?:`|^[ \t]*(?:\\$ )?)make ([a-z][a-z0-9-]*)(?:`|$| +[#A-Z])")
)

// lines returns the lines that are not blank, with their spacing normalized.
func lines(text string) []string {
	var kept []string
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 0 {
			kept = append(kept, strings.Join(fields, " "))
		}
	}
	return kept
}

// excerpted returns how many of the snippet's lines the source has, in order
// and with gaps only where the snippet says "// ...".
func excerpted(snippet, source []string) int {
	done := 0
	for done < len(snippet) {
		run := snippet[done:]
		if gap := slices.Index(run, "// ..."); gap >= 0 {
			run = run[:gap]
		}
		longest, end := 0, 0
		for start := range source {
			n := 0
			for n < len(run) && start+n < len(source) && source[start+n] == run[n] {
				n++
			}
			if n > longest {
				longest, end = n, start+n
			}
		}
		if longest < len(run) {
			return done + longest
		}
		done, source = done+len(run)+1, source[end:]
	}
	return len(snippet)
}

func TestAnExcerptHasGapsOnlyWhereItSaysSo(t *testing.T) {
	source := lines("a\n\tb  :=  1\n\nc\nd\n")
	for snippet, want := range map[string]int{
		"b := 1\nc":         2,
		"a\n// ...\nd":      3,
		"// ...\nc\n// ...": 3,
		"a\nc":              1,
		"d\n// ...\na":      2,
		"x":                 0,
	} {
		if got := excerpted(lines(snippet), source); got != want {
			t.Errorf("%q: %d lines match, want %d", snippet, got, want)
		}
	}
}

func TestGoSnippetsAreExcerptsOfCompiledCode(t *testing.T) {
	sources := map[string][]string{}
	for name, text := range files(t, ".go") {
		sources[name] = lines(text)
	}
	// hack/test-outside.sh compiles the tutorial's module.
	module, err := scaffold.Files(scaffold.Options{Module: "example.com/shop", Group: "shop.example.com", Kind: "Order"})
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range module {
		sources["the tutorial's "+name] = lines(string(text))
	}
	checked := 0
	for page, text := range files(t, ".md") {
		for _, block := range fence.FindAllStringSubmatch(text, -1) {
			if block[1] != "go" {
				continue
			}
			checked++
			snippet, best, closest := lines(block[2]), 0, "none"
			for name, source := range sources {
				if n := excerpted(snippet, source); n > best {
					best, closest = n, name
				}
			}
			if best < len(snippet) {
				t.Errorf("%s: no Go file has the snippet that starts with %q; the closest (%s) differs at %q",
					page, snippet[0], closest, snippet[best])
			}
		}
	}
	if checked == 0 {
		t.Error("found no Go snippet")
	}
}

func TestRelativeLinksResolve(t *testing.T) {
	pages, checked := files(t, ".md"), 0
	for page, text := range pages {
		prose := codeSpan.ReplaceAllString(fence.ReplaceAllString(text, ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target, err := url.Parse(match[1] + match[2] + match[3])
			if err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if target.IsAbs() {
				continue
			}
			checked++
			file := page
			if target.Path != "" {
				file = path.Join(path.Dir(page), target.Path)
			}
			if _, err := os.Stat(path.Join(root, file)); err != nil || strings.HasPrefix(file, "../") {
				t.Errorf("%s: the link to %s leads to no file of the repository", page, target)
			} else if linked, ok := pages[file]; ok && target.Fragment != "" && !slices.Contains(anchors(linked), target.Fragment) {
				t.Errorf("%s: the link to %s leads to no heading; there are %q", page, target, anchors(linked))
			}
		}
	}
	if checked == 0 {
		t.Error("found no relative link")
	}
}

// anchors returns the fragments that GitHub gives a page's headings.
func anchors(page string) []string {
	var all []string
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestDocsNameOnlyTargetsThatTheMakefileHas(t *testing.T) {
	makefile, checked := files(t, "Makefile")["Makefile"], 0
	scaffolded := files(t, "Makefile.tmpl")["internal/gen/scaffold/module/Makefile.tmpl"]
	for page, text := range files(t, ".md") {
		for _, match := range makeCommand.FindAllStringSubmatch(text, -1) {
			checked++
			known := makefile
			if page == "docs/tutorial.md" {
				known += scaffolded
			}
			if !strings.Contains(known, "\n"+match[1]+":") {
				t.Errorf("%s: the Makefile has no target %q", page, match[1])
			}
		}
	}
	if checked == 0 {
		t.Error("found no make command")
	}
}
