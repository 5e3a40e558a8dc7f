package informers_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// An answer is all that a caller can tell of a read.
type answer struct {
	// Error is the Status of a missing object, and says no more of other errors than that there was one.
	Error string
	// List is without its items.
	List    client.ObjectList
	Objects map[client.ObjectKey]client.Object
	Count   int
}

func describe(err error) string {
	switch {
	case err == nil:
		return ""
	case apierrors.IsNotFound(err):
		return "not found: " + err.Error()
	}
	return "failed"
}

// add takes an object from a read, and then changes it if it should be the caller's own.
func (a *answer) add(o client.Object, shared bool) {
	a.Count++
	if shared {
		a.Objects[client.ObjectKeyFromObject(o)] = sharedSummary(o)
		return
	}
	a.Objects[client.ObjectKeyFromObject(o)] = summary(o)
	clear(o.GetLabels())
	if secret, ok := o.(*corev1.Secret); ok {
		clear(secret.Data["value"])
	}
}

// ask makes a read of both managers, through their caches or their clients.
func (p *pair) ask(read func(context.Context, client.Reader, *answer) error) (answers [2]answer, oursErr error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), testenv.Timeout)
	defer cancel()
	throughClient := p.rand.IntN(2) == 0
	for side, mgr := range p.managers {
		var reader client.Reader = mgr.GetCache()
		if throughClient {
			reader = mgr.GetClient()
		}
		answers[side].Objects = map[client.ObjectKey]client.Object{}
		oursErr = read(ctx, reader, &answers[side])
		answers[side].Error = describe(oursErr)
	}
	switch a := answers[stock]; {
	case a.Error == "failed":
		p.compared["failed read"]++
	case a.Error != "":
		p.compared["missing object"]++
	default:
		p.compared["object read"] += a.Count
	}
	return answers, oursErr
}

func (p *pair) compareGet(v view, key client.ObjectKey) {
	var options []client.GetOption
	if p.rand.IntN(4) == 0 {
		options = append(options, client.UnsafeDisableDeepCopy)
	}
	answers, err := p.ask(func(ctx context.Context, reader client.Reader, a *answer) error {
		// A read replaces all that its argument holds, and one that fails leaves it alone.
		out := v.object()
		out.SetAnnotations(map[string]string{"left": "over"})
		err := reader.Get(ctx, key, out, options...)
		a.add(out, options != nil || slices.Contains(p.shared, v.kind))
		return err
	})
	if diff := difference(answers[stock], answers[ours]); diff != "" {
		p.t.Fatalf("%s: Get of %v %s with %+v (our error: %v): %s", p.name, v, key, options, err, diff)
	}
}

func (p *pair) list(v view, options ...client.ListOption) ([2]answer, error) {
	shared := slices.Contains(p.shared, v.kind) || new(client.ListOptions).ApplyOptions(options).UnsafeDisableDeepCopy != nil
	return p.ask(func(ctx context.Context, reader client.Reader, a *answer) error {
		a.List = v.list()
		if err := reader.List(ctx, a.List, options...); err != nil {
			a.List = nil
			return err
		}
		must(p.t, meta.EachListItem(a.List, func(item runtime.Object) error {
			a.add(item.(client.Object), shared)
			return nil
		}))
		// An unstructured list may hold an empty version or none, which read the same.
		a.List.SetResourceVersion(a.List.GetResourceVersion())
		return meta.SetList(a.List, nil)
	})
}

func (p *pair) compareList(v view, options ...client.ListOption) {
	if p.rand.IntN(4) == 0 {
		options = append(options, client.UnsafeDisableDeepCopy)
	}
	// Which objects a limit leaves is not promised, but they are among those without it.
	limit := client.Limit(1 + p.rand.IntN(4))
	limited, limitedErr := p.list(v, append(slices.Clone(options), limit)...)
	answers, err := p.list(v, options...)
	what := fmt.Sprintf("%s: List of %v with %+v", p.name, v, *new(client.ListOptions).ApplyOptions(options))
	if diff := difference(answers[stock], answers[ours]); diff != "" {
		p.t.Fatalf("%s (our error: %v): %s", what, err, diff)
	}
	for key, o := range limited[ours].Objects {
		if want := answers[stock].Objects[key]; !reflect.DeepEqual(want, o) {
			p.t.Fatalf("%s and a limit of %d: %s", what, limit, difference(want, o))
		}
	}
	if len(limited[ours].Objects) != limited[ours].Count {
		p.t.Fatalf("%s and a limit of %d gives an object twice", what, limit)
	}
	limited[stock].Objects, limited[ours].Objects = nil, nil
	if diff := difference(limited[stock], limited[ours]); diff != "" {
		p.t.Fatalf("%s and a limit of %d (our error: %v): %s", what, limit, limitedErr, diff)
	}
}

// filters returns the ways to narrow a List. Some fail: an index may not have been added yet.
func filters() []client.ListOption {
	return []client.ListOption{
		&client.ListOptions{},
		client.MatchingFields{byColour: "cold"},
		client.MatchingFields{byColour: "red"},
		client.MatchingFields{byContent: "1"},
		client.MatchingFieldsSelector{Selector: fields.AndSelectors(fields.OneTermEqualSelector(byColour, "blue"), fields.OneTermEqualSelector(byContent, "0"))},
		client.MatchingLabels{colourLabel: "blue"},
		client.HasLabels{trimmedLabel},

		client.MatchingFields{byColour: "no colour"},
		client.MatchingFields{"unindexed": "1"},
		client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector(byColour, "red")},
		client.Continue("more"),
	}
}

// readShelves is how many shelves are read before the end. A read keeps an object decoded, and
// the rest must stay packed or dropped for the events to be put to the test.
const readShelves = 4

func (p *pair) compareSomeReads() {
	for _, v := range p.views {
		for range 3 {
			if i := p.rand.IntN(1+v.count/shelves)*shelves + p.rand.IntN(readShelves); i < v.count {
				p.compareGet(v, p.key(v.kind, i))
			}
			shelf := client.MatchingLabels{shelfLabel: strconv.Itoa(p.rand.IntN(readShelves))}
			p.compareList(v, shelf, client.InNamespace(pick(p.rand, append(p.namespaces[:], "", ""))), pick(p.rand, filters()))
		}
	}
}

// compareAllReads goes in a random order, so that any read may be the first to need an object.
func (p *pair) compareAllReads() {
	for _, v := range p.views {
		var reads []func()
		for i := range v.count + 1 {
			reads = append(reads, func() { p.compareGet(v, p.key(v.kind, i)) })
		}
		for _, name := range []string{"", "a/b", "a,b=c"} {
			reads = append(reads, func() { p.compareGet(v, client.ObjectKey{Namespace: p.namespaces[0], Name: name}) })
		}
		for _, namespace := range []string{"", p.namespaces[1], p.namespaces[2], "absent"} {
			reads = append(reads, func() { p.compareGet(v, client.ObjectKey{Namespace: namespace, Name: barrierName}) })
			for _, filter := range append(filters(), client.MatchingLabelsSelector{Selector: labels.Nothing()}) {
				reads = append(reads, func() { p.compareList(v, client.InNamespace(namespace), filter) })
			}
		}
		for _, i := range p.rand.Perm(len(reads)) {
			reads[i]()
		}
	}
}
