package ctrlcache

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// siblings returns the synced informers that hold the kind in another form, as one of
// metadata does. Their events cause reconciles, which must not read anything older on
// demand: without Attach, no other reconcile would follow.
func (k *kind) siblings() []*informer {
	found, _ := k.cache.informers(func(i *informer) bool { return i.kind.gvk == k.gvk && i.informer.HasSynced() })
	return found
}

// catchUpByName takes what a read on demand gave, or nil, and reports whether it must be
// made again.
func (k *kind) catchUpByName(l *layout, p *part, key client.ObjectKey, found *shape.Object) (again bool) {
	var ours []*shape.Object
	if p.selects(found) {
		ours = append(ours, found)
	}
	for _, i := range k.siblings() {
		again = key.Name != "" && k.catchUp(l, i, ours, i.cached(key)) || again
	}
	return again
}

func (k *kind) catchUpBySelector(l *layout, namespace string, selector labels.Selector, found []*shape.Object) (again bool) {
	for _, i := range k.siblings() {
		again = k.catchUp(l, i, found, i.selected(namespace, selector)) || again
	}
	return again
}

// catchUp tells the engine of each object that an informer may know better, as if this
// process had written it, and reports whether there was any.
func (k *kind) catchUp(l *layout, i *informer, ours []*shape.Object, theirs []metav1.Object) (differs bool) {
	tell := func(outcome writes.Outcome, o shape.Object) {
		differs = true
		k.cache.source.Wrote(writes.Write{Resource: l.resource, Outcome: outcome, Object: o, KeepsLabels: true})
	}
	versions := make(map[client.ObjectKey]string, len(ours))
	for _, o := range ours {
		versions[client.ObjectKey{Namespace: o.Namespace, Name: o.Name}] = o.ResourceVersion
	}
	for _, o := range theirs {
		key := client.ObjectKey{Namespace: o.GetNamespace(), Name: o.GetName()}
		if version, ok := versions[key]; !i.progress.Hides(o) && (!ok || writes.Later(o.GetResourceVersion(), version)) {
			tell(writes.Stored, *shape.IdentityOf(o))
		}
		delete(versions, key)
	}
	// The informer has lost these, or has yet to get them.
	for key, version := range versions {
		// A transform may have taken away the labels that it is selected by.
		if held := i.cached(key); len(held) == 0 || held[0].GetResourceVersion() != version {
			tell(writes.Unknown, shape.Object{Namespace: key.Namespace, Name: key.Name})
		}
	}
	return differs
}
