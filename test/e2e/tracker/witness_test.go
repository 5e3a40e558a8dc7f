package tracker_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A chaosTarget is one reference of a witness: by name, or by color for "list".
type chaosTarget struct {
	kind                        *chaosKind
	how, namespace, name, color string
}

func (t chaosTarget) String() string {
	return fmt.Sprintf("%s %s %s/%s%s", t.how, t.kind.Group, t.namespace, t.name, t.color)
}

// reader is called by the goroutine that takes the steps, which owns t.kind.
func (t chaosTarget) reader() read {
	w := t.kind.in(t.namespace)
	switch t.how {
	case "list":
		return list(w.selector(t.color))
	case "preferred":
		return get(w.groupRef(t.name))
	}
	return shapes[t.how](w, t.name)
}

// targets are mostly few. Some are enough to widen a watch once or twice.
func (c *chaos) targets() (targets []chaosTarget) {
	base := chaosTarget{kind: pick(c, c.kinds), namespace: pick(c, c.namespaces), how: pick(c, []string{"metadata", "struct"})}
	switch c.rand.IntN(20) {
	case 0, 1:
		for i := range manyNames {
			base.name = nth(i)
			targets = append(targets, base)
		}
	case 2:
		base.name, base.how = nth(0), "struct"
		for i := range manyNamespaces {
			base.namespace = nth(i)
			targets = append(targets, base)
		}
	}
	for range 1 + c.rand.IntN(3) {
		target := chaosTarget{kind: pick(c, c.kinds), namespace: pick(c, c.namespaces), how: pick(c, []string{"metadata", "struct", "field", "preferred", "list"})}
		if target.how == "list" {
			target.color = pick(c, append([]string{""}, colors...))
			target.namespace = pick(c, append([]string{tracker.AllNamespaces}, c.namespaces...))
		} else {
			target.name = nth(c.rand.IntN(chaosNames))
		}
		targets = append(targets, target)
	}
	return targets
}

// An outcome is a value, or the reason why there is none.
type outcome struct{ value, reason string }

func (o outcome) class() string { return cmp.Or(o.reason, "value") }

// A witness is an observer that keeps the outcome of each of its reads, and
// checks that no value goes back in time.
type witness struct {
	*observer
	targets []chaosTarget
	undone  *sync.Map

	seenMu sync.Mutex
	seen   map[chaosTarget]outcome
	// glimpsed holds the tracked objects that the witness's own request found before
	// the tracker had them. If one comes and goes within a gap in the watch, or with
	// its CRD between two discoveries, no wake is due.
	glimpsed map[chaosTarget]bool
}

func (c *chaos) newWitness() *witness {
	w := &witness{undone: &c.undone, observer: c.observe(c.namespaces[0], func(context.Context) (string, error) { return "", nil })}
	w.aim(c.targets())
	return w
}

func (w *witness) aim(targets []chaosTarget) {
	seen, newest, readers := map[chaosTarget]outcome{}, map[chaosTarget]int{}, map[chaosTarget]read{}
	for _, target := range targets {
		readers[target] = target.reader()
	}
	glimpsed := map[chaosTarget]bool{}
	w.targets, w.seen, w.glimpsed = targets, seen, glimpsed
	w.retarget(func(ctx context.Context) (string, error) {
		var errs []error
		for target, read := range readers {
			value, err := read(ctx)
			got := outcome{value: value}
			if err != nil {
				got, errs = outcome{reason: tracker.Reason(err)}, append(errs, err)
			}
			if err != nil && failure.ReasonOf(err) == "" { // the witness's own request, which a controller would retry
				w.rig.queue.Add(w.key)
			}
			// Values count up, also across deletions.
			if number, err := strconv.Atoi(got.value); err == nil && target.how != "metadata" {
				if _, undone := w.undone.Load(newest[target]); number < newest[target] && !undone {
					w.rig.t.Errorf("%v: %v went back from %d to %d", w.key, target, newest[target], number)
				}
				newest[target] = number
			}
			ahead := target.how == "metadata" && got.value != "" && !w.trackerHas(target)
			w.seenMu.Lock()
			seen[target], glimpsed[target] = got, ahead
			w.seenMu.Unlock()
		}
		return "", errors.Join(errs...)
	})
}

// trackerHas reports whether the object of a metadata target is in the cache.
func (w *witness) trackerHas(target chaosTarget) bool {
	tracked := tracker.Dependency{Kind: target.kind.Kind + "." + target.kind.Group, Namespace: target.namespace, Name: target.name, Shape: "metadata"}
	explanation, _ := w.rig.tracker.Explain(w.key)
	i := slices.IndexFunc(explanation.References, func(r tracker.ReferenceStatus) bool { return r.Dependency == tracked })
	if i < 0 {
		w.rig.t.Errorf("%v has just tracked %v, which is not among its references", w.key, target)
		return false
	}
	return explanation.References[i].State == "Live"
}

func (w *witness) disagreements(truth func(chaosTarget) outcome) (wrong []string) {
	w.seenMu.Lock()
	defer w.seenMu.Unlock()
	for _, target := range w.targets {
		want := truth(target)
		if target.how == "metadata" {
			if want.reason == "Forbidden" {
				continue // nothing can wake it, and Track does not say so
			}
			if want.reason != "" && w.glimpsed[target] {
				continue
			}
			want.reason = ""
		}
		if got, ok := w.seen[target]; !ok || got != want {
			wrong = append(wrong, fmt.Sprintf("%v: %v is %+v, want %+v", w.key, target, got, want))
		}
	}
	return wrong
}

// truth asks the server for the objects, and its authorizer for the rights.
func (c *chaos) truth() func(chaosTarget) outcome {
	objects := map[*chaosKind][]unstructured.Unstructured{}
	for _, k := range c.kinds {
		if k.installed {
			all, err := env.Dynamic.Resource(k.GVR()).List(c.t.Context(), metav1.ListOptions{})
			check(c.t, err)
			objects[k] = all.Items
			slices.SortFunc(all.Items, func(a, b unstructured.Unstructured) int {
				return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
			})
		}
	}
	decide := func(target chaosTarget) outcome {
		namespace := strings.TrimPrefix(target.namespace, tracker.AllNamespaces)
		if !target.kind.installed {
			return outcome{reason: "UnknownKind"}
		}
		if !c.id.Can(c.t, "watch", target.kind.Resource(), namespace, target.name) {
			return outcome{reason: "Forbidden"}
		}
		var pairs []string
		for _, u := range objects[target.kind] {
			switch {
			case namespace != "" && u.GetNamespace() != namespace:
			case u.GetName() == target.name:
				return outcome{value: valueOf(&u)}
			case target.color == "" || u.GetLabels()["color"] == target.color:
				pairs = append(pairs, u.GetName()+"="+valueOf(&u))
			}
		}
		if target.how == "list" {
			return outcome{value: strings.Join(pairs, " ")}
		}
		return outcome{reason: "NotFound"}
	}
	decided := map[chaosTarget]outcome{}
	return func(target chaosTarget) outcome {
		if _, ok := decided[target]; !ok {
			decided[target] = decide(target)
		}
		return decided[target]
	}
}
