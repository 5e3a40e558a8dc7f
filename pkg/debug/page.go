package debug

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	styleSheet string
)

// securityPolicy allows the one style sheet and the search form, and no script.
var securityPolicy = func() string {
	sum := sha256.Sum256([]byte(styleSheet))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) +
		"'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
}()

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"styleSheet": func() template.CSS { return template.CSS(styleSheet) },
	"text":       visible,
	"short":      func(limit int, text string) string { return clip(visible(text), limit) },
	"target":     target,
	"colour":     colour,
	"count":      count,
	"age":        func(t time.Time) string { return duration.HumanDuration(max(time.Since(t), 0)) },
	"stamp":      func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
}).Parse(pageSource))

// A view is what the template gets. One of Overview and Observer is set.
type view struct {
	Query    query
	Overview *overview
	Observer *explanation
}

// visible spells out the characters that do not print, so that a name cannot
// hide itself or reorder the text around it.
func visible(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return b.String()
}

// target describes the objects that a watch or a reference covers.
func target(namespace, name, selector string) string {
	if namespace == source.AllNamespaces {
		namespace = ""
	}
	switch {
	case name != "" && namespace != "":
		return namespace + "/" + name
	case name != "":
		return name
	case selector == "":
		selector = "all"
	}
	if namespace == "" {
		return selector + " in the cluster"
	}
	return selector + " in " + namespace
}

func colour(state string) string {
	return [...]string{forbidden: "bad", failed: "bad", waiting: "warn", healthy: "good"}[severityOf(state)]
}

// count writes a number that is not negative with a comma between thousands.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}
