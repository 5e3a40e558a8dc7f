package debug

import (
	"cmp"
	"slices"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A set sums up one of an observer's, whatever the search is.
type set struct {
	Name    string `json:"name"`
	Cluster string `json:"cluster,omitempty"`
	User    string `json:"user,omitempty"`
	// Children leaves out those that the last pass has removed.
	Children int `json:"children"`
	Ready    int `json:"ready"`
}

// A child is one of a set, as the last pass left it.
type child struct {
	Set   string `json:"set"`
	State string `json:"state"`
	source.ChildStatus
}

// The states of a child.
const (
	childFailed   = "Failed"
	childNotReady = "NotReady"
	childReady    = "Ready"
	childRemoved  = "Removed"
)

func stateOf(c source.ChildStatus) string {
	switch {
	case c.Action == source.Failed:
		return childFailed
	case c.Ready:
		return childReady
	case c.Message == "" && (c.Action == source.Pruned || c.Action == source.Kept):
		return childRemoved
	}
	return childNotReady
}

// setsOf returns the first sets, and those children of all that match the search, the worst first.
func setsOf(q query, found []tracker.SetStatus) ([]set, page[child]) {
	sets := []set{}
	var children []child
	for _, each := range found {
		s := set{Name: each.Name, Cluster: each.Cluster, User: each.User}
		clipAll(&s.Name, &s.Cluster, &s.User)
		for _, status := range each.Children {
			c := child{Set: s.Name, State: stateOf(status), ChildStatus: status}
			if c.State != childRemoved {
				s.Children++
			}
			if c.Ready {
				s.Ready++
			}
			if q.matches(c.Set, c.Kind, c.Namespace+"/"+c.Name, c.State, string(c.Action), s.Cluster, s.User) {
				clipAll(&c.APIVersion, &c.Kind, &c.Namespace, &c.Name, &c.Message)
				children = append(children, c)
			}
		}
		sets = append(sets, s)
	}
	slices.SortStableFunc(children, func(a, b child) int { return cmp.Compare(severityOf(a.State), severityOf(b.State)) })
	return sets[:min(len(sets), pageSize)], pageOf(q, listChildren, children)
}
