package children

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// Claim gives a child that is about to be created the label, the finalizer and
// parent as its controller, in place of any other. A child with no namespace gets its
// parent's. Claim writes nothing.
//
// Call it once for each child, after setting its name or generateName. It tells the
// controller that a create may follow, so that no later pass lists the parent's
// children without that one.
//
// It returns duck.ErrRefused, and leaves the child as it is, if the controller could not look
// after it: the child is of another kind, is outside its parent's namespace or the watched
// ones, or ctx is from duck.WithCluster or duck.WithImpersonation. Do not create it then.
func (c *Controller[T]) Claim(ctx context.Context, parent, child metav1.Object) error {
	if c.core == nil {
		return errNotStarted
	}
	namespace, err := c.core.admit(ctx, parent, child)
	if err != nil {
		return fmt.Errorf("cannot claim %s %q: %w", c.core.config.Child.Kind, cmp.Or(child.GetName(), child.GetGenerateName()), err)
	}
	child.SetNamespace(namespace)
	c.core.config.mark(parent, child)
	c.core.noteClaim(parent, child)
	return nil
}

func (c Config) mark(parent, child metav1.Object) {
	// The map and the slices may be a template's, so none is changed in place.
	labels := map[string]string{}
	maps.Copy(labels, child.GetLabels())
	labels[c.Name] = labelActive
	child.SetLabels(labels)

	if !c.holds(child) {
		child.SetFinalizers(append(slices.Clone(child.GetFinalizers()), c.Name))
	}
	owner := metav1.NewControllerRef(parent, c.Parent)
	owners := slices.DeleteFunc(slices.Clone(child.GetOwnerReferences()), func(o metav1.OwnerReference) bool {
		return o.Controller != nil && *o.Controller || o.UID == owner.UID && o.Kind == owner.Kind && o.Name == owner.Name
	})
	child.SetOwnerReferences(append(owners, *owner))
}

// claims are the children that one parent may have created, and that the watch has not
// shown. They are guarded by core.mu.
type claims struct {
	parent parentID
	all    []claim
	// err says why the server could not be asked about them.
	err error
}

type claim struct {
	// key has no name for a child whose name is generated.
	key          types.NamespacedName
	generateName string
	// exists says that the server had the child as the running pass began.
	exists bool
}

func (c *core) noteClaim(parent, child metav1.Object) {
	added := claim{key: keyOf(child), generateName: child.GetGenerateName()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.watches) == 0 || c.index.has(added.key) {
		return
	}
	made := c.claims[keyOf(parent)]
	if made == nil || made.parent != idOf(parent) {
		made = &claims{parent: idOf(parent)}
		c.claims[keyOf(parent)] = made
	}
	if added.key.Name == "" || !slices.ContainsFunc(made.all, func(other claim) bool { return other.key == added.key }) {
		made.all = append(made.all, added)
	}
}

// settleClaim drops the claim of a child that is new to the watch. metadata is nil if the
// child does not fit T. The caller holds mu.
func (c *core) settleClaim(key types.NamespacedName, metadata metav1.Object) {
	parent := c.index.links[key].parent
	parentKey := c.parentKey(key.Namespace, parent.name)
	made := c.claims[parentKey]
	if made == nil || made.parent != parent {
		return
	}
	i := slices.IndexFunc(made.all, func(each claim) bool { return each.key == key })
	if i < 0 {
		i = slices.IndexFunc(made.all, func(each claim) bool {
			return each.key == types.NamespacedName{Namespace: key.Namespace} && each.generateName == metadata.GetGenerateName()
		})
	}
	if i >= 0 {
		made.all = slices.Delete(made.all, i, i+1)
	}
	if len(made.all) == 0 {
		delete(c.claims, parentKey)
	}
}

// checkClaims asks the server about the children that a parent claimed in earlier passes
// and that the watch has not shown. A create that failed is thereby forgotten before the
// pass begins, so its retry keeps its backoff.
func (c *core) checkClaims(ctx context.Context, parent types.NamespacedName) {
	c.mu.Lock()
	made := c.claims[parent]
	var asked []claim
	if made != nil {
		asked = slices.Clone(made.all)
	}
	c.mu.Unlock()
	if made == nil {
		return
	}

	found, err := c.findClaimed(source.WithTenant(ctx, parent.Namespace), made.parent, asked)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.claims[parent] != made {
		return
	}
	if made.err = err; err == nil {
		made.all = slices.DeleteFunc(found, func(each claim) bool { return c.index.has(each.key) })
	}
	if len(made.all) == 0 {
		delete(c.claims, parent)
	} else {
		// The watch never shows a child that comes and goes during a gap in it.
		c.queue.AddAfter(task{job: jobClaims, key: parent}, recheck)
	}
}

// findClaimed returns the active children of a parent that the server has for its claims.
func (c *core) findClaimed(ctx context.Context, parent parentID, asked []claim) (found []claim, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	queries := map[source.Query]struct{}{}
	for _, each := range asked {
		q := c.query(c.shapes.live, each.key.Namespace, "=")
		switch {
		case each.key.Namespace == "": // the kind has none, or it is the client that has it
			for _, q.Namespace = range c.namespaces() {
				queries[q] = struct{}{}
			}
			continue
		case each.key.Name != "":
			q.Name, q.Selector = each.key.Name, ""
		}
		queries[q] = struct{}{}
	}
	for q := range queries {
		objects, err := c.source.Fetch(ctx, q)
		if reason := failure.ReasonOf(err); err != nil && reason != failure.NotFound && reason != failure.UnknownKind {
			return nil, fmt.Errorf("cannot tell whether a claimed %s was created: %w", c.config.Child.Kind, err)
		}
		for _, object := range objects {
			child := metadataOf(object)
			if child != nil && c.config.linkOf(child).parent == parent && child.GetLabels()[c.config.Name] == labelActive {
				found = append(found, claim{key: keyOf(child), exists: true})
			}
		}
	}
	return found, nil
}

// unseenClaims returns the error of a List that would lack a child. The caller holds mu.
func (c *core) unseenClaims(parent metav1.Object) error {
	made := c.claims[keyOf(parent)]
	if made == nil || made.parent != idOf(parent) {
		return nil
	}
	for _, each := range made.all {
		if each.exists && !c.index.has(each.key) {
			return failure.Tracked(failure.New(failure.Pending, "waiting for the watch to show %s", c.describe(each.key)))
		}
	}
	return made.err
}

// wakeClaimant gives a parent another pass, if it still waits for a child.
func (c *core) wakeClaimant(parent types.NamespacedName) {
	c.mu.Lock()
	waits := c.claims[parent] != nil
	c.mu.Unlock()
	if waits {
		c.parent.Enqueue(parent, true)
	}
}
