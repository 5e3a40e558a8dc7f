package apply

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

const (
	inventoryVersion = 1
	// maxInventory is in bytes, and leaves most of a parent's 256 KiB of annotations to others.
	maxInventory = 64 << 10
)

// An inventory says where a set's children may be.
type inventory struct {
	// cluster is the name that duck.WithCluster was given, if any.
	cluster string
	// uid is that of the parent that it was written to. A restored one needs its witness again.
	uid    types.UID
	places sets.Set[place]
}

// storedInventory is an inventory in the parent's annotation. Other releases read what this one
// writes, so any change of form needs a new version.
type storedInventory struct {
	Version int       `json:"v"`
	UID     types.UID `json:"uid,omitempty"`
	Cluster string    `json:"cluster,omitempty"`
	// Kinds holds the namespaces of each Kind.group.
	Kinds map[string][]string `json:"kinds"`
}

// inventoryOf returns an empty one for a parent that has none. Whoever may edit the parent may have written it.
func (i *identity) inventoryOf(parent *metav1.ObjectMeta) (inventory, error) {
	found := inventory{places: sets.New[place]()}
	text, recorded := parent.Annotations[i.inventoryKey]
	if !recorded {
		return found, nil
	}
	malformed := func(format string, args ...any) error {
		return failure.New(invalidInventory, "the annotation %s of %s %s; restore it, or remove it to forget the children that are no longer declared",
			i.inventoryKey, i.parent, fmt.Sprintf(format, args...))
	}
	var stored storedInventory
	switch {
	case len(text) > maxInventory:
		return found, malformed("is longer than %d bytes", maxInventory)
	case json.Unmarshal([]byte(text), &stored) != nil:
		return found, malformed("is not an inventory")
	case stored.Version != inventoryVersion:
		return found, malformed("has version %d, and only %d is known", stored.Version, inventoryVersion)
	}
	found.cluster, found.uid = stored.Cluster, stored.UID
	for name, namespaces := range stored.Kinds {
		kind := schema.ParseGroupKind(name)
		for _, namespace := range namespaces {
			if kind.Kind == "" || len(name) > 2*source.MaxKind || namespace != "" && !source.IsDNSLabel(namespace) {
				return found, malformed("lists %.100q in namespace %.100q, which no object can be", name, namespace)
			}
			found.places.Insert(place{kind, namespace})
		}
	}
	return found, nil
}

func (v inventory) sorted() []place { return slices.SortedFunc(maps.Keys(v.places), comparePlaces) }

func (v inventory) encode() (string, error) {
	stored := storedInventory{Version: inventoryVersion, UID: v.uid, Cluster: v.cluster, Kinds: map[string][]string{}}
	for _, p := range v.sorted() {
		stored.Kinds[p.kind.String()] = append(stored.Kinds[p.kind.String()], p.namespace)
	}
	text, _ := json.Marshal(stored) // it holds only strings
	if len(text) > maxInventory {
		return "", failure.New(failure.Refused, "the set has children in so many kinds and namespaces that its inventory would take %d bytes, and the limit is %d", len(text), maxInventory)
	}
	return string(text), nil
}
