package apply

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// An Object is typed or unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

// Clusters hold all of these, so none may change.
const (
	// labelPrefix begins the key of the children's label, and the parent's finalizer.
	labelPrefix = "set.duckwatch.dev/"
	// inventoryPrefix begins the key of the parent's annotation.
	inventoryPrefix = "inventory.duckwatch.dev/"
	// markKey is the children's annotation. It holds a digest of the set and the child's name,
	// which a copy on another object does not match, and one of what was last applied.
	markKey       = "duckwatch.dev/set"
	managerPrefix = "duckwatch-set/"
)

// The annotations by which a child says how it is to be treated, and their values.
const (
	PruneKey      = "duckwatch.dev/prune"
	RecreateKey   = "duckwatch.dev/recreate"
	AtCreationKey = "duckwatch.dev/only-at-creation"

	Keep   = "keep"
	Delete = "delete"
)

// An identity says which set of which parent this is.
type identity struct {
	name string
	// id is the value of the children's label. The parent's UID is no part of it.
	id string
	// label is the key of that label, and manager the set's field manager.
	label, manager, inventoryKey string

	parent     key
	parentKind schema.GroupVersionKind
	parentUID  types.UID
}

func newIdentity(name string, kind schema.GroupVersionKind, parent metav1.Object) (*identity, error) {
	problems := validation.IsQualifiedName(name)
	if len(name) > validation.LabelValueMaxLength {
		problems = []string{validation.MaxLenError(validation.LabelValueMaxLength)}
	}
	if !strings.Contains(name, "/") && strings.Contains(name, "_") { // the keys spell a slash so
		problems = append(problems, "a name without a slash must have no underscore")
	}
	if len(problems) > 0 {
		return nil, fmt.Errorf(`%.100q cannot name a set, as "example.com/shop" can: %s`, name, strings.Join(problems, "; "))
	}
	suffix := strings.ReplaceAll(name, "/", "_")
	i := &identity{
		name: name, label: labelPrefix + suffix, inventoryKey: inventoryPrefix + suffix,
		parent: key{place{kind.GroupKind(), parent.GetNamespace()}, parent.GetName()}, parentKind: kind, parentUID: parent.GetUID(),
	}
	i.id = digest(name, kind.Group, kind.Kind, parent.GetNamespace(), parent.GetName())
	i.manager = managerPrefix + name + "/" + i.id
	return i, nil
}

// selector picks the objects that have the set's label.
func (i *identity) selector() string { return i.label + "=" + i.id }

// finalizer is the parent's.
func (i *identity) finalizer() string { return i.label }

// markPrefix is what the annotation of one child begins with.
func (i *identity) markPrefix(k key) string {
	return digest(i.id, k.kind.Group, k.kind.Kind, k.namespace, k.name) + "."
}

// mark is the whole annotation. The parent's UID salts the digest of the content.
func (i *identity) mark(k key, content []byte) string {
	prefix := i.markPrefix(k)
	return prefix + digest(string(i.parentUID), prefix, string(content))
}

var lowerBase32 = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// digest has 160 bits, since tenants choose names and must not find two that collide.
func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return lowerBase32.EncodeToString(hash.Sum(nil)[:20])
}

// A place is a kind in a namespace, which is empty if the kind has none.
type place struct {
	kind      schema.GroupKind
	namespace string
}

// A key names a child.
type key struct {
	place
	name string
}

func (k key) String() string {
	if k.namespace == "" {
		return fmt.Sprintf("%.100s %.300q", k.kind.Kind, k.name)
	}
	return fmt.Sprintf("%.100s %.300q", k.kind.Kind, k.namespace+"/"+k.name)
}

func comparePlaces(a, b place) int {
	return cmp.Or(cmp.Compare(a.kind.Group, b.kind.Group), cmp.Compare(a.kind.Kind, b.kind.Kind), cmp.Compare(a.namespace, b.namespace))
}

var (
	namespaceKind  = schema.GroupKind{Kind: "Namespace"}
	definitionKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	claimKind      = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	secretKind     = schema.GroupKind{Kind: "Secret"}
)

// ranks is how many rankOf has.
const ranks = 4

// rankOf orders the kinds. The server refuses some objects while one of a lower rank is missing, so
// those are applied first and deleted last.
func rankOf(kind schema.GroupKind) int {
	switch kind.String() {
	case "Namespace", "CustomResourceDefinition.apiextensions.k8s.io":
		return 0
	case "ServiceAccount", "Role.rbac.authorization.k8s.io", "ClusterRole.rbac.authorization.k8s.io":
		return 1
	case "RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io":
		return 2
	}
	return 3
}

// isKept takes the value of a child's PruneKey. A value that is not understood keeps the child.
func isKept(kind schema.GroupKind, policy string) bool {
	if policy = strings.TrimSpace(policy); policy == "" {
		return kind == namespaceKind || kind == definitionKind || kind == claimKind
	}
	return !strings.EqualFold(policy, Delete)
}
