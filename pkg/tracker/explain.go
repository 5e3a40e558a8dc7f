package tracker

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Dependency is a reference, and the shape that it was read in.
type Dependency struct {
	// Cluster and User name the connection. Each is empty for the factory's own.
	Cluster string `json:"cluster,omitempty"`
	User    string `json:"user,omitempty"`
	// Kind is written as Kind.group.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	// With neither a Name nor a Selector, everything is selected.
	Name     string `json:"name,omitempty"`
	Selector string `json:"selector,omitempty"`
	Shape    string `json:"shape"`
}

func dependencyOf(q source.Query) Dependency {
	selector := strings.Trim(q.Selector+","+q.Fields, ",")
	d := Dependency{Kind: q.Kind.GroupKind().String(), Namespace: q.Namespace, Name: q.Name, Selector: selector, Shape: q.Shape.String()}
	if named, ok := q.From.(source.Named); ok {
		d.Cluster, d.User = named.Names()
	}
	return d
}

// A Cause is one reason why an observer was woken.
type Cause struct {
	Reference Dependency `json:"reference"`
	// Change is one of:
	//   - Added, Updated, Replaced (by a new UID) or Removed, for an object.
	//     Entering and leaving a selector count as Added and Removed.
	//   - Synced, when the reference began to be served.
	//   - The [Reason] that it began to fail for.
	//   - Tracked or Reported, for TrackReference and OnChanged.
	//   - Retry, for the timer of a set of package apply, and Updated, for a child that changed
	//     during the last pass. The reference then has the kind "set", and the set's name.
	Change string `json:"change"`
	// Namespace and Name are the object's, if the change was to one.
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	Time      time.Time `json:"time"`
}

// Causes returns the wakes that came between the start of the observer's last
// pass and of this one, oldest first, and at most the latest eight. There are
// none if something else enqueued the observer.
func Causes(ctx context.Context) []Cause {
	if p := passOf(ctx); p != nil {
		return causesOf(p.causes)
	}
	return nil
}

// An Explanation says what an observer depends on, and what woke it lately. It
// holds no object contents.
type Explanation struct {
	Observer   types.NamespacedName `json:"observer"`
	References []ReferenceStatus    `json:"references"`
	// Wakes holds the latest eight, oldest first. Those that a pass has seen are
	// kept only while they are among the tracker's last few thousand.
	Wakes []Cause `json:"wakes"`
	// Sets holds those of package apply, sorted by name.
	Sets []SetStatus `json:"sets,omitempty"`
}

// A SetStatus has the name of a set, its connection, and its Children as apply.Set.Children last gave them.
type SetStatus = source.SetStatus

// A ReferenceStatus says what a read of a dependency would give now.
type ReferenceStatus struct {
	Dependency
	// State is "Live", or the [Reason] of the error.
	State string `json:"state"`
	Error string `json:"error,omitempty"`
}

// Observers returns, sorted, those that depend on anything or are in a pass.
func (t *Tracker) Observers() []types.NamespacedName {
	keys := t.keys()
	slices.SortFunc(keys, compareKeys)
	return keys
}

// Explain describes an observer, and reports whether there is one.
func (t *Tracker) Explain(key types.NamespacedName) (Explanation, bool) {
	subscriptions, wakes, found := t.inspect(key)
	explanation := Explanation{Observer: key, Wakes: causesOf(wakes)}
	for _, s := range subscriptions {
		if set, ok := s.(source.Set); ok {
			explanation.Sets = append(explanation.Sets, set.Status())
		} else {
			explanation.References = append(explanation.References, statusOf(s))
		}
	}
	slices.SortFunc(explanation.Sets, func(a, b SetStatus) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(explanation.References, func(a, b ReferenceStatus) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Selector, b.Selector), cmp.Compare(a.Shape, b.Shape),
			cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.User, b.User))
	})
	return explanation, found
}

func (t *Tracker) inspect(key types.NamespacedName) (subscriptions []source.Subscription, wakes []record, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.find(key)
	if o == nil {
		return nil, nil, false
	}
	for d := o.first; d != nil; d = d.next {
		subscriptions = append(subscriptions, d.subscription)
	}
	return subscriptions, append(t.history.of(key), o.wakes.records(key)...), true
}

func statusOf(s source.Subscription) ReferenceStatus {
	q := s.Query()
	status := ReferenceStatus{Dependency: dependencyOf(q), State: source.StateLive}
	err := s.Err()
	if err == nil && q.Name != "" {
		object, missing := s.Get("", "")
		if err = missing; err == nil && object.Err != nil {
			// A decoder's complaint may quote the value, so only its class is told.
			status.State = string(failure.ReasonOf(object.Err))
		}
	}
	if err != nil {
		status.State, status.Error = Reason(err), err.Error()
	}
	return status
}
