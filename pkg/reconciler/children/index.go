package children

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A parentID has the name as well as the UID, because objects in fake clients
// often have no UID. The zero parentID stands for no parent.
type parentID struct {
	name string
	uid  types.UID
}

func idOf(parent metav1.Object) parentID { return parentID{parent.GetName(), parent.GetUID()} }

// A link is what must be remembered of a child for when it has left the engine's
// cache, which holds the child itself.
type link struct {
	uid types.UID
	// known is false for a child that does not fit T, until a worker has read it live.
	// The other fields are then unset.
	known  bool
	parent parentID
	// held says that it has the finalizer, and doomed that it awaits a recorded deletion.
	held, doomed bool
}

func (c Config) linkOf(child metav1.Object) link {
	l := link{uid: child.GetUID(), known: true, held: c.holds(child)}
	if owner := c.parentOf(child); owner != nil {
		l.parent = parentID{owner.Name, owner.UID}
	}
	deletion, _ := c.recorded(child) // a malformed one deletes nothing
	l.doomed = deletion != nil && child.GetDeletionTimestamp() == nil
	return l
}

// An index holds the names of the watched children, also by parent.
type index struct {
	links    map[types.NamespacedName]link
	byParent map[parentID]sets.Set[types.NamespacedName]
}

func newIndex() *index {
	return &index{links: map[types.NamespacedName]link{}, byParent: map[parentID]sets.Set[types.NamespacedName]{}}
}

func (x *index) has(key types.NamespacedName) bool {
	_, watched := x.links[key]
	return watched
}

func (x *index) put(key types.NamespacedName, l link) {
	x.remove(key)
	if x.links[key] = l; l.parent == (parentID{}) {
		return
	}
	if x.byParent[l.parent] == nil {
		x.byParent[l.parent] = sets.New[types.NamespacedName]()
	}
	x.byParent[l.parent].Insert(key)
}

func (x *index) remove(key types.NamespacedName) {
	if id := x.links[key].parent; x.byParent[id].Delete(key).Len() == 0 {
		delete(x.byParent, id)
	}
	delete(x.links, key)
}

// of returns the keys of the parent's children, in no order. An owner reference
// does not reach into another namespace.
func (x *index) of(parent metav1.Object) []types.NamespacedName {
	var keys []types.NamespacedName
	for key := range x.byParent[idOf(parent)] {
		if parent.GetNamespace() == "" || parent.GetNamespace() == key.Namespace {
			keys = append(keys, key)
		}
	}
	return keys
}
