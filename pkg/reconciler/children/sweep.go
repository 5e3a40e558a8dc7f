package children

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// sweepPeriod bounds the wait of a child that the watch never saw, because it
// was created and lost its label while the watch was catching up.
const sweepPeriod = 6 * time.Hour

// swept is all that a sweep keeps of an object. It sees every object of the
// kind that is not ours, so this is small.
type swept struct {
	Metadata struct {
		Finalizers      []string                `json:"finalizers"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
}

// sweep finds the children that lost their label while nobody watched. No
// selector matches on a finalizer, so it pages through all that lack the label.
func (c *core) sweep(ctx context.Context, namespace string) error {
	c.mu.Lock()
	w := c.watches[namespace]
	served := w != nil && w.err == nil
	c.mu.Unlock()
	if !served {
		// The next sync brings another sweep.
		return nil
	}
	objects, err := c.source.Fetch(ctx, c.query(c.shapes.swept, namespace, "!="))
	if err != nil {
		return fmt.Errorf("looking for %s children that lost their label: %w", c.config.Child.Kind, err)
	}
	c.queue.AddAfter(task{job: jobSweep, key: types.NamespacedName{Namespace: namespace}}, sweepPeriod)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range objects {
		value, ok := object.Value.(*swept)
		if !ok || !slices.Contains(value.Metadata.Finalizers, c.config.Name) {
			continue
		}
		key := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
		c.strays[key] = c.config.linkOf(&metav1.ObjectMeta{OwnerReferences: value.Metadata.OwnerReferences})
		c.queue.Add(task{job: jobChild, key: key})
	}
	return nil
}
