package apply

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// This file reads and writes the parent, which is in the controller's own cluster, with its own rights.

// A parentCopy is the latest that a pass knows of the parent.
type parentCopy struct {
	// given is the caller's object, and read its metadata when it was last looked at.
	given Object
	read  *metav1.ObjectMeta
	// meta is read, unless the server has answered since. confirmed says that it has.
	meta      *metav1.ObjectMeta
	confirmed bool
	// gone says that the server no longer has the parent, and outdated that it has changed since
	// the caller read it, and may now declare other children.
	gone, outdated bool
}

// takeGiven notices if the caller has written the parent itself.
func (p *parentCopy) takeGiven() {
	o := p.given
	if p.read != nil && p.read.ResourceVersion == o.GetResourceVersion() {
		return
	}
	read := &metav1.ObjectMeta{
		UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(), Generation: o.GetGeneration(), DeletionTimestamp: o.GetDeletionTimestamp(),
		Labels: maps.Clone(o.GetLabels()), Annotations: maps.Clone(o.GetAnnotations()), Finalizers: slices.Clone(o.GetFinalizers()), ManagedFields: o.GetManagedFields(),
	}
	// The answer to such a write also brings others' changes, after the children may have been made.
	*p = parentCopy{given: o, read: read, meta: read, outdated: p.outdated || p.read != nil && p.read.Generation != read.Generation}
}

// saysTheSame reports whether two versions of a parent differ in nothing that children are made from.
func saysTheSame(a, b *metav1.ObjectMeta) bool {
	annotations := func(m *metav1.ObjectMeta) map[string]string {
		others := maps.Clone(m.Annotations)
		maps.DeleteFunc(others, func(name, _ string) bool { return strings.HasPrefix(name, inventoryPrefix) })
		return others
	}
	return a.ResourceVersion == b.ResourceVersion ||
		a.Generation != 0 && a.Generation == b.Generation && maps.Equal(a.Labels, b.Labels) && maps.Equal(annotations(a), annotations(b))
}

// fetchParent needs parentMu.
func (c *call) fetchParent() error {
	p := &c.parentCopy
	found, err := c.source.Fetch(source.WithTarget(c.ctx, source.Target{}),
		source.Query{Kind: c.parentKind, Namespace: c.parent.namespace, Name: c.parent.name, Shape: metadataShape})
	switch {
	case failure.ReasonOf(err) == failure.NotFound, failure.ReasonOf(err) == failure.UnknownKind && source.IsFake(c.ctx):
		p.gone = true
	case err != nil:
		return c.retried(err)
	case found[0].Err != nil:
		return found[0].Err
	case types.UID(found[0].UID) != c.parentUID && c.parentUID != "":
		p.gone = true
	default:
		p.meta = &found[0].Value.(*metav1.PartialObjectMetadata).ObjectMeta
		p.outdated = p.outdated || !saysTheSame(p.read, p.meta)
	}
	p.confirmed = true
	return nil
}

// refreshFakeParent reads the parent from a fake. The caller's may come from a lister that never changes, and
// no resourceVersion would show that.
func (c *call) refreshFakeParent() {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	if source.IsFake(c.ctx) {
		_ = c.fetchParent() // whatever needs the answer asks again
	}
}

// inventory returns the parent's. It asks the server only if the caller's parent is older than the set's last write.
func (c *call) inventory() (inventory, error) {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	if p := &c.parentCopy; !p.confirmed && c.lacksOwnWrite() {
		if err := c.fetchParent(); err != nil {
			return inventory{}, err
		}
	}
	return c.recorded()
}

// lacksOwnWrite needs parentMu.
func (c *call) lacksOwnWrite() bool {
	return writes.Later(c.parentVersion, c.parentCopy.meta.ResourceVersion)
}

// recorded needs parentMu.
func (c *call) recorded() (inventory, error) {
	found, err := c.inventoryOf(c.parentCopy.meta)
	if err == nil && len(found.places) > 0 && found.cluster != c.cluster() {
		err = failure.New(otherCluster, "set %s has its children in %s, and the context is for %s; name that cluster again to remove them, or call Abandon to leave them there",
			c.name, describeCluster(found.cluster), describeCluster(c.cluster()))
	}
	return found, err
}

// requireParent returns an error if the parent is known to be going. A child that was then created could outlive it,
// and an owner reference that was restored could undo a deletion with --cascade=orphan.
func (c *call) requireParent() error {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	return c.going()
}

func (c *call) going() error {
	switch p := &c.parentCopy; {
	case p.gone && source.IsFake(c.ctx):
		return fmt.Errorf("the fake cluster does not have the parent, %s, on which a set keeps its inventory; "+
			"put it, with the same UID, among the objects of the fake dynamic client, or of controller-runtime's fake client", c.parent)
	case p.gone:
		return failure.Wait("Deleted", "nothing is applied, because the cluster does not have the parent, %s", c.parent)
	case p.meta.DeletionTimestamp != nil:
		return failure.Wait("Deleted", "nothing is applied, because the parent, %s, is being deleted", c.parent)
	}
	return nil
}

// confirmParent is requireParent on the server's word. Unless afresh is set, an earlier answer in this pass will do.
func (c *call) confirmParent(afresh bool) error {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	if afresh || !c.parentCopy.confirmed {
		if err := c.fetchParent(); err != nil {
			return err
		}
	}
	return c.going()
}

// confirmDeclaration returns an error unless the parent is still the one that the caller has made the
// children from. A child that it has declared since must not be deleted.
func (c *call) confirmDeclaration() error {
	if err := c.confirmParent(false); err != nil {
		return err
	}
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	if c.parentCopy.outdated {
		return c.changedSinceRead(c.parent)
	}
	return nil
}

func (c *call) hasFinalizer() bool {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	return slices.Contains(c.parentCopy.meta.Finalizers, c.finalizer())
}

// A record is all that a set keeps on its parent.
type record struct {
	inventory
	finalizer bool
}

// record stores what edit makes of the parent's record, and makes no request if that is the same.
func (c *call) record(edit func(*record)) error {
	return c.patchParent(func(p *parentCopy) (content, error) {
		found, err := c.recorded()
		if err == nil {
			err = c.going()
		}
		if err != nil {
			return nil, err
		}
		next := record{inventory{c.cluster(), c.parentUID, found.places.Clone()}, slices.Contains(p.meta.Finalizers, c.finalizer())}
		edit(&next)
		return c.changesFor(p, next, len(found.places) > 0 && found.uid != c.parentUID)
	})
}

// forget removes the record, whatever it says.
func (c *call) forget() error {
	return c.patchParent(func(p *parentCopy) (content, error) {
		if p.gone {
			return nil, nil
		}
		return c.changesFor(p, record{}, false)
	})
}

// changesFor returns those of the parent's metadata that make it hold a record. restored says that
// the parent is a copy of the one that the record was written to.
func (c *call) changesFor(p *parentCopy, next record, restored bool) (content, error) {
	changes := content{}
	stored, recorded := p.meta.Annotations[c.inventoryKey]
	if len(next.places) > 0 {
		text, err := next.encode()
		if err != nil {
			return nil, err
		}
		if text != stored {
			changes["annotations"] = content{c.inventoryKey: text}
		}
	} else if recorded {
		changes["annotations"] = content{c.inventoryKey: nil}
	}

	_, intact := c.witnessOf(p.meta)
	c.witnessWritten = c.witnessWritten && !intact
	// A cache may strip the managedFields, and a fake may not store them.
	witnessDue := next.finalizer && !intact && !c.witnessWritten && (len(p.meta.ManagedFields) > 0 || restored)
	if next.finalizer != slices.Contains(p.meta.Finalizers, c.finalizer()) || witnessDue {
		changes["finalizers"], changes["managedFields"] = c.withFinalizer(p.meta.Finalizers, next.finalizer), c.withWitness(p.meta, next.finalizer)
	}
	return changes, nil
}

// withFinalizer returns a copy of a parent's finalizers with the set's at the end, or without it.
func (i *identity) withFinalizer(finalizers []string, wanted bool) []string {
	others := slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool { return name == i.finalizer() })
	if !wanted {
		return others
	}
	return append(others, i.finalizer())
}

// maxAttempts is how often a write is tried while the object keeps changing under it.
const maxAttempts = 4

func (c *call) patchParent(changesOf func(*parentCopy) (content, error)) error {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	p := &c.parentCopy
	for attempt := 1; ; attempt++ {
		changes, err := changesOf(p)
		if err != nil || len(changes) == 0 {
			return err
		}
		// Those lists are replaced whole, so they must be the server's.
		if _, lists := changes["finalizers"]; !lists || p.confirmed {
			answer, err := c.source.Write(c.ctx, source.Request{
				Kind: c.parentKind, Namespace: c.parent.namespace, Name: c.parent.name,
				Change: kubeapi.Change{PatchType: types.MergePatchType, Patch: metadataPatch(p.meta, changes), FieldManager: c.manager},
			})
			if err == nil {
				c.witnessWritten = c.witnessWritten || lists
				return c.wroteParent(answer)
			}
			if !isStale(err) || attempt >= maxAttempts {
				return c.refusal("record the set in", c.parent, c.parentResource(), err, nil)
			}
		}
		if err := c.fetchParent(); err != nil {
			return err
		}
	}
}

// wroteParent brings the caller's object up to date, so that its own writes meet no conflict. One that was
// behind stays so, or the caller could overwrite what it has not seen.
func (c *call) wroteParent(answer []byte) error {
	var written metav1.PartialObjectMetadata
	if err := json.Unmarshal(answer, &written); err != nil {
		return malformedAnswer(c.parent)
	}
	p := &c.parentCopy
	if o := p.given; o.GetResourceVersion() == p.meta.ResourceVersion {
		// The caller may have changed other annotations and finalizers, and not have stored them yet.
		annotations := maps.Clone(o.GetAnnotations())
		delete(annotations, c.inventoryKey)
		if text, recorded := written.Annotations[c.inventoryKey]; recorded {
			annotations = labels.Merge(annotations, labels.Set{c.inventoryKey: text})
		}
		o.SetAnnotations(annotations)
		o.SetFinalizers(c.withFinalizer(o.GetFinalizers(), slices.Contains(written.Finalizers, c.finalizer())))
		o.SetManagedFields(written.DeepCopy().ManagedFields)
		o.SetResourceVersion(written.ResourceVersion)
		o.SetGeneration(written.Generation) // a Deployment's counts its annotations
		p.read = &written.ObjectMeta
	}
	p.meta, p.confirmed, c.parentVersion = &written.ObjectMeta, true, written.ResourceVersion
	return nil
}

// parentResource is only for errors, and is incomplete if the kind cannot be looked up.
func (c *call) parentResource() (resource kinds.Resource) {
	if mapping, err := c.source.RESTMapping(c.ctx, c.parentKind); err == nil {
		resource.GroupVersionResource = mapping.Resource
	}
	return resource
}
