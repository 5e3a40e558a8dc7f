package memory

import (
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A store reads a fake client's objects without recording an action. The
// Source's lock guards it.
type store struct {
	client  *dynamicfake.FakeDynamicClient
	tracker clienttesting.ObjectTracker
	// chain holds the reactors that the client had when it was followed.
	chain []clienttesting.Reactor
	// requests makes those of clients that share the store take turns, since a patch reads
	// and then writes. It is taken before the Source's lock.
	requests sync.Mutex
	// written holds the objects that Write has been called for. It is guarded by requests.
	written sets.Set[objectName]
	// created holds every name created through the client, because the tracker
	// can list only the kinds that the client's scheme has a list type for.
	created map[schema.GroupVersionResource]sets.Set[types.NamespacedName]
	// asked holds the kinds that have been looked for in the client.
	asked sets.Set[schema.GroupVersionKind]
}

// Follow makes client the home of all objects, unless it has been so before.
// Contexts that hold an earlier client stay in use, and must not switch back.
func (s *Source) Follow(client *dynamicfake.FakeDynamicClient) {
	s.mu.Lock()
	followed := s.clients.Has(client)
	s.clients.Insert(client)
	s.mu.Unlock()
	if followed {
		return
	}

	st := &store{client: client, tracker: client.Tracker(), written: sets.New[objectName](), created: map[schema.GroupVersionResource]sets.Set[types.NamespacedName]{}, asked: sets.New[schema.GroupVersionKind]()}
	client.Lock()
	st.chain = s.withApply(st, client.ReactionChain)
	client.ReactionChain = []clienttesting.Reactor{&reactor{source: s, store: st, chain: st.chain}}
	client.Unlock()

	earlier := client.Actions()
	s.change(func() {
		s.store = st
		for _, action := range earlier {
			s.note(st, action)
		}
	})
}

// A reactor stands in for a client's whole chain, so that it runs after a write
// has taken effect. One prepended later still comes first.
type reactor struct {
	source *Source
	store  *store
	chain  []clienttesting.Reactor
	// user is the one that writes, and empty for the cluster's own identity.
	user string
	// check, if set, may refuse the action once it has its turn.
	check func() error
}

func (*reactor) Handles(clienttesting.Action) bool { return true }

func (r *reactor) React(action clienttesting.Action) (bool, runtime.Object, error) {
	r.store.requests.Lock()
	defer r.store.requests.Unlock()
	r.source.mu.Lock()
	kind, reachable := r.source.kindOf(action.GetResource()), !r.source.unreachable
	r.source.mu.Unlock()
	writes := action.GetVerb() != "get" && action.GetVerb() != "list"
	// A test may change the objects of a cluster while the controller is cut off from it.
	if writes && reachable {
		if err := r.source.Authorize(r.user, action.GetVerb(), kind, action.GetNamespace()); err != nil {
			return true, nil, err
		}
	}

	if r.check != nil {
		if err := r.check(); err != nil {
			return true, nil, err
		}
	}

	r.store.keepRecords(kind, action)
	handled, result, err := react(append([]clienttesting.Reactor{finalizers{r.source, r.store}}, r.chain...), action)
	if handled && err == nil && writes {
		r.source.change(func() {
			r.source.note(r.store, action)
			r.source.finishDeletion(r.store, action.GetResource(), result)
		})
	}
	return handled, result, err
}

// note learns a name and a kind from a create.
func (s *Source) note(st *store, action clienttesting.Action) {
	create, ok := action.(clienttesting.CreateActionImpl)
	if !ok || create.GetSubresource() != "" {
		return
	}
	o, ok := create.GetObject().(*unstructured.Unstructured)
	if !ok {
		return
	}
	gvr := create.GetResource()
	if st.created[gvr] == nil {
		st.created[gvr] = sets.New[types.NamespacedName]()
	}
	st.created[gvr].Insert(types.NamespacedName{Namespace: create.GetNamespace(), Name: o.GetName()})
	if o.GetKind() != "" {
		s.serve(Kind{GroupVersionKind: gvr.GroupVersion().WithKind(o.GetKind()), Resource: gvr.Resource}, false)
	}
}

// objects returns copies of a kind's objects, whichever version they were
// written in. The result may be wider than the scope.
func (st *store) objects(k *kind, scope kinds.Scope) []*unstructured.Unstructured {
	var found []*unstructured.Unstructured
	for _, version := range k.versions {
		gvk := k.WithVersion(version)
		gvr := gvk.GroupVersion().WithResource(k.resource)
		if scope.Name != "" && (scope.Namespace != "" || k.clusterScoped) {
			found = append(found, st.get(gvr, scope.Namespace, scope.Name)...)
			continue
		}
		for _, o := range st.list(gvr, gvk) {
			if (o.GetNamespace() == "") == k.clusterScoped {
				found = append(found, o)
			}
		}
	}
	return found
}

// get returns one object or none.
func (st *store) get(gvr schema.GroupVersionResource, namespace, name string) []*unstructured.Unstructured {
	o, _ := st.tracker.Get(gvr, namespace, name) // its only error is NotFound
	if u, ok := o.(*unstructured.Unstructured); ok {
		return []*unstructured.Unstructured{u}
	}
	return nil
}

func (st *store) list(gvr schema.GroupVersionResource, gvk schema.GroupVersionKind) []*unstructured.Unstructured {
	var found []*unstructured.Unstructured
	// The tracker appends "List" to a kind only to find a container for the
	// items, so the generic v1 List does for a kind that the scheme lacks.
	for _, container := range []schema.GroupVersionKind{gvk, {Version: "v1"}} {
		list, err := st.tracker.List(gvr, container, "")
		if err != nil {
			continue
		}
		items, _ := meta.ExtractList(list) // the tracker has checked that it is a list
		for _, item := range items {
			if u, ok := item.(*unstructured.Unstructured); ok {
				found = append(found, u)
			}
		}
		return found
	}
	for key := range st.created[gvr] {
		found = append(found, st.get(gvr, key.Namespace, key.Name)...)
	}
	return found
}

// move takes objects that client-go filed under a guessed plural to the
// resource that they are known by.
func (st *store) move(gvk schema.GroupVersionKind, resource string) {
	from, _ := meta.UnsafeGuessKindToResource(gvk)
	if from.Resource == resource {
		return
	}
	to := gvk.GroupVersion().WithResource(resource)
	for _, o := range st.list(from, gvk) {
		if st.tracker.Create(to, o, o.GetNamespace()) == nil {
			_ = st.tracker.Delete(from, o.GetNamespace(), o.GetName()) // it was just listed
		}
	}
}
