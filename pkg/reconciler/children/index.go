package children

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/shape"
)

// A parentID has the name as well as the UID, because objects in fake clients
// often have no UID.
type parentID struct {
	name string
	uid  types.UID
}

// An entry is one watched child. It is immutable.
type entry struct {
	object *shape.Object
	// metadata is the object's value. For a child that does not fit the shape it
	// is nil, until a worker has read it live.
	metadata metav1.Object
}

// An index holds the watched children by name and by parent.
type index struct {
	config   Config
	children map[types.NamespacedName]entry
	byParent map[parentID]sets.Set[types.NamespacedName]
}

func newIndex(config Config) *index {
	return &index{
		config:   config,
		children: map[types.NamespacedName]entry{},
		byParent: map[parentID]sets.Set[types.NamespacedName]{},
	}
}

func (x *index) metadata(key types.NamespacedName) metav1.Object { return x.children[key].metadata }

func (x *index) parentID(child metav1.Object) (parentID, bool) {
	if child == nil {
		return parentID{}, false
	}
	owner := x.config.parentOf(child)
	if owner == nil {
		return parentID{}, false
	}
	return parentID{name: owner.Name, uid: owner.UID}, true
}

func (x *index) put(key types.NamespacedName, e entry) {
	x.remove(key)
	x.children[key] = e
	if id, ok := x.parentID(e.metadata); ok {
		if x.byParent[id] == nil {
			x.byParent[id] = sets.New[types.NamespacedName]()
		}
		x.byParent[id].Insert(key)
	}
}

func (x *index) remove(key types.NamespacedName) {
	if id, ok := x.parentID(x.metadata(key)); ok && x.byParent[id].Delete(key).Len() == 0 {
		delete(x.byParent, id)
	}
	delete(x.children, key)
}

// of returns the keys of the parent's children, in no order. An owner reference
// does not reach into another namespace.
func (x *index) of(parent metav1.Object) []types.NamespacedName {
	var keys []types.NamespacedName
	for key := range x.byParent[parentID{name: parent.GetName(), uid: parent.GetUID()}] {
		if parent.GetNamespace() == "" || parent.GetNamespace() == key.Namespace {
			keys = append(keys, key)
		}
	}
	return keys
}
