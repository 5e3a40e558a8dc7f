package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func copyOfDocs(t *testing.T, extensions ...string) (dir string, read func(extension string) string) {
	t.Helper()
	dir = t.TempDir()
	for _, name := range published {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
	}
	for _, extension := range extensions {
		name := published[extension]
		check(os.WriteFile(filepath.Join(dir, name), must(os.ReadFile(filepath.Join("..", "..", name))), 0o600))
	}
	return dir, func(extension string) string {
		return string(must(os.ReadFile(filepath.Join(dir, published[extension]))))
	}
}

func TestThePageShowsTheStoredFigures(t *testing.T) {
	dir, read := copyOfDocs(t, "json", "md", "svg")
	before := read("md") + read("svg")
	if err := publish(dir, nil); err != nil {
		t.Fatal(err)
	}
	if read("md")+read("svg") != before {
		t.Error("the page or the chart does not match figures.json; run: go run . -render -publish ../..")
	}
}

func TestPublishingMergesResultsAndShowsAMiss(t *testing.T) {
	dir, read := copyOfDocs(t, "md")
	for _, r := range []results{
		{"selectors": {Medians: map[string]figures{ours: {perEvent: 1e-6}, knative: {perEvent: 1.2e-3}}}},
		{"spread-100": {Medians: map[string]figures{ours: {kept: 1 << 20}}}},
		{"latency": {Medians: map[string]figures{ours: {p50: 3e-3}, bareWatch: {p50: 2e-3}}}},
	} {
		if err := publish(dir, r); err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range []string{
		"| 1.2 ms | 1.0 µs | 1,200× less | 200× less: met |",
		"| 2.0 ms | 3.0 ms | 1.5× more | within 1.2×: **missed** |",
		"| Write to reconcile | bare watch | p50 | 2.0 ms | 3.0 ms | 1.5× more |",
		"## Method",
	} {
		if !strings.Contains(read("md"), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if err := xml.Unmarshal([]byte(read("svg")), new(struct{})); err != nil || !strings.Contains(read("svg"), "duckwatch, 100 references: 1.0 MiB") {
		t.Errorf("the chart is wrong (%v):\n%s", err, read("svg"))
	}
}

func TestAPageWithoutItsMarksIsLeftAlone(t *testing.T) {
	dir, read := copyOfDocs(t)
	check(os.WriteFile(filepath.Join(dir, published["md"]), []byte("prose"), 0o600))
	if err := publish(dir, nil); err == nil || read("md") != "prose" {
		t.Errorf("got %v, and the page %q", err, read("md"))
	}
}

func TestEveryComparisonNamesContendersThatRun(t *testing.T) {
	for _, c := range comparisons(fullSize) {
		for _, name := range []string{c.us, c.peer} {
			if _, err := findContender(fullSize, c.work, name); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestMediansIgnoreAnOutlier(t *testing.T) {
	if got := medians([]figures{{cpu: 90}, {cpu: 1}, {cpu: 2}})[cpu]; got != 2 {
		t.Errorf("got %v, want 2", got)
	}
}

func TestBadFlagsNameTheirFault(t *testing.T) {
	for args, want := range map[string]string{
		"-only nmes":                    `no work "nmes"`,
		"-objects 7":                    "multiple of 500",
		"-runs 0":                       "at least 1",
		"-smoke -publish docs":          "full size",
		"-runs 2 -publish docs":         "3 runs",
		"-only stress -contenders Knat": "matches no contender",
		"names":                         "unexpected argument",
	} {
		if _, err := parseOptions(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
