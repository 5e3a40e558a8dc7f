package debug

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	pageSize = 100
	// maxText bounds each text in an answer and each parameter.
	maxText = 1024
)

// The lists that are paged, each by a parameter of its name.
const (
	listFailing     = "failing"
	listWatches     = "watches"
	listObservers   = "observers"
	listReferences  = "references"
	listConnections = "connections"
	listTenants     = "tenants"
	listKinds       = "kinds"
	listChildren    = "children"
)

// A query is a request's parameters. Its exported members are for the template.
type query struct {
	Search, Controller, Observer string

	json    bool
	offsets map[string]int
}

func parseQuery(raw string) (query, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return query{}, fmt.Errorf("the query is malformed: %w", err)
	}
	for _, name := range []string{"q", "controller", "observer"} {
		if len(values.Get(name)) > maxText {
			return query{}, fmt.Errorf("%s is longer than %d bytes", name, maxText)
		}
	}
	q := query{
		Search:     strings.TrimSpace(values.Get("q")),
		Controller: values.Get("controller"),
		Observer:   values.Get("observer"),
		offsets:    map[string]int{},
	}
	switch format := values.Get("format"); format {
	case "":
	case "json":
		q.json = true
	default:
		return query{}, fmt.Errorf("format is %.40q; use json, or leave it out for the page", format)
	}
	for _, list := range []string{listFailing, listWatches, listObservers, listReferences, listConnections, listTenants, listKinds, listChildren} {
		text := values.Get(list)
		if text == "" {
			continue
		}
		offset, err := strconv.Atoi(text)
		if err != nil || offset < 0 {
			return query{}, fmt.Errorf("%s is %.40q; it must be the number of items to skip", list, text)
		}
		q.offsets[list] = offset
	}
	return q, nil
}

// With returns a link to the same view with one parameter set. It holds only a
// query, so it works under any path prefix.
func (q query) With(name, value string) string {
	values := url.Values{}
	for list, offset := range q.offsets {
		values.Set(list, strconv.Itoa(offset))
	}
	for name, value := range map[string]string{"q": q.Search, "controller": q.Controller, "observer": q.Observer} {
		if value != "" {
			values.Set(name, value)
		}
	}
	values.Set(name, value)
	return "?" + values.Encode()
}

// matches reports whether one of the texts contains the search, in any case.
func (q query) matches(texts ...string) bool {
	if q.Search == "" {
		return true
	}
	search := strings.ToLower(q.Search)
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), search) })
}

// A page is a bounded part of a list.
type page[T any] struct {
	Total  int `json:"total"`
	Offset int `json:"offset"`
	Items  []T `json:"items"`

	// Previous and Next are links, or empty at the ends.
	Previous string `json:"previous,omitempty"`
	Next     string `json:"next,omitempty"`
}

func pageOf[T any](q query, list string, all []T) page[T] {
	start := min(q.offsets[list], len(all))
	end := min(start+pageSize, len(all))
	p := page[T]{Total: len(all), Offset: start, Items: append([]T{}, all[start:end]...)}
	link := func(offset int) string {
		if q.json {
			return q.With(list, strconv.Itoa(offset)) + "&format=json"
		}
		return q.With(list, strconv.Itoa(offset)) + "#" + list
	}
	if start > 0 {
		p.Previous = link(max(start-pageSize, 0))
	}
	if end < len(all) {
		p.Next = link(end)
	}
	return p
}

// First and Last number the page's items from 1.
func (p page[T]) First() int { return p.Offset + 1 }
func (p page[T]) Last() int  { return p.Offset + len(p.Items) }

// clip shortens text to at most limit characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	runes := []rune(text)
	if len(runes) <= limit {
		return text
	}
	return string(runes[:limit-1]) + "…"
}

func clipAll(texts ...*string) {
	for _, text := range texts {
		*text = clip(*text, maxText)
	}
}
