package envbinding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

// What one binding may retain. Values that feed on their own roll would otherwise
// fill the cluster's storage within retainFor.
const (
	maxRetained      = 100
	maxRetainedBytes = 8 << 20
)

// retainedTooMuch names no count, since a binding may read its own status or resourceVersion.
func retainedTooMuch(subjects []*workload) error {
	cure := "shorten retainFor, and read no field that changes with each roll"
	if i := slices.IndexFunc(subjects, (*workload).mayHaveOldPods); i >= 0 {
		cure = fmt.Sprintf("none expires until the rollout of %s %q ends; finish it, or delete its old pods", subjects[i].Kind, subjects[i].Metadata.Name)
	} else if len(subjects) > 0 && !subjects[0].countsUpdatedPods() {
		cure = "delete the old Jobs, Revisions or pods that still use them, " + cure
	}
	return fmt.Errorf("new values wait until a superseded ConfigMap expires, since %d of them or %d MiB are retained; %s", maxRetained, maxRetainedBytes>>20, cure)
}

// publish returns a ConfigMap that holds the values and that we will not delete.
func (p *pass) publish(ctx context.Context, next values, subjects []*workload) (*published, error) {
	name := p.names.of(next)
	if p.cached(name) == nil {
		if p.retainsTooMuch(subjects) {
			return nil, writeError{retainedTooMuch(subjects)} // no retry: a ConfigMap's deletion wakes us
		}
		if err := p.create(ctx, name, next); !apierrors.IsAlreadyExists(err) {
			return p.kept[name], p.failedWrite(err)
		}
	}
	configMap, err := p.keep(ctx, name)
	switch {
	case err != nil:
	case configMap == nil:
		err = fmt.Errorf("the name of ConfigMap %q is taken by one that is not this EnvBinding's, or is being deleted; it must go first", name)
	case !maps.Equal(configMap.Data, digestsOf(next.data)):
		delete(p.kept, name)
		err = fmt.Errorf("ConfigMap %q does not hold the values that it is named for; delete it", name)
	default:
		return configMap, nil
	}
	return nil, p.failedWrite(err)
}

func (p *pass) create(ctx context.Context, name string, next values) error {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: p.binding.Namespace, Name: name}, Immutable: new(true), Data: next.data}
	if err := p.mark(ctx, &configMap.ObjectMeta); err != nil {
		return err
	}
	if _, err := p.kube.CoreV1().ConfigMaps(p.binding.Namespace).Create(ctx, configMap, metav1.CreateOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("cannot create ConfigMap %q: %w", name, err)
	}
	p.kept[name] = publishedOf(configMap)
	return nil
}

// mark makes a ConfigMap the binding's child.
func (p *pass) mark(ctx context.Context, configMap *metav1.ObjectMeta) error {
	metav1.SetMetaDataLabel(configMap, ownerLabel, string(p.binding.UID))
	if trail := p.trail(); trail != "" {
		metav1.SetMetaDataAnnotation(configMap, subjectsKey, trail)
	}
	return p.configMaps.Claim(ctx, p.binding, configMap)
}

// retainsTooMuch does not count the ConfigMaps in use. They never expire, and
// their subjects move only to new values.
func (p *pass) retainsTooMuch(subjects []*workload) bool {
	used := sets.New(p.binding.Status.ConfigMapName)
	for _, w := range subjects {
		used.Insert(w.configMaps(p.names)...)
	}
	count, size := 0, 0
	for _, configMap := range p.owned {
		if !used.Has(configMap.Name) {
			count, size = count+1, size+configMap.size()
		}
	}
	return count >= maxRetained || size >= maxRetainedBytes
}

// keep cancels any deletion of one of our ConfigMaps and returns it, or returns
// nil if there is none of that name to keep.
func (p *pass) keep(ctx context.Context, name string) (*published, error) {
	if name == "" || p.kept[name] != nil {
		return p.kept[name], nil
	}
	configMap, err := p.find(ctx, name)
	if configMap == nil {
		return nil, err
	}
	if err = p.configMaps.Keep(ctx, configMap); errors.Is(err, children.ErrGone) {
		return nil, nil
	}
	if err == nil {
		err = p.writeTrail(ctx, configMap)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot protect ConfigMap %q: %w", name, err)
	}
	p.kept[name] = configMap
	return configMap, nil
}

func (p *pass) cached(name string) *published {
	if i := slices.IndexFunc(p.owned, func(c *published) bool { return c.Name == name }); i >= 0 {
		return p.owned[i]
	}
	return nil
}

// find goes past the cache, which lacks a ConfigMap that has lost our label or its owner. It
// adopts one that a binding of this name made and that nobody controls, as after a restore.
func (p *pass) find(ctx context.Context, name string) (*published, error) {
	if configMap := p.cached(name); configMap != nil {
		return configMap, nil
	}
	configMap, err := p.kube.CoreV1().ConfigMaps(p.binding.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read ConfigMap %q: %w", name, err)
	case metav1.IsControlledBy(configMap, p.binding):
		return publishedOf(configMap), nil
	case metav1.GetControllerOf(configMap) != nil || configMap.Labels[ownerLabel] == "" || configMap.DeletionTimestamp != nil:
		return nil, nil
	}
	if err := p.mark(ctx, &configMap.ObjectMeta); err != nil {
		return nil, err
	}
	if err := editMetadata(ctx, p, name, configMap.ObjectMeta); err != nil {
		return nil, fmt.Errorf("cannot adopt ConfigMap %q: %w", name, err)
	}
	return publishedOf(configMap), nil
}

// editMetadata merges some metadata into a ConfigMap's.
func editMetadata[M any](ctx context.Context, p *pass, name string, metadata M) error {
	patch, err := json.Marshal(map[string]M{"metadata": metadata})
	if err == nil {
		_, err = p.kube.CoreV1().ConfigMaps(p.binding.Namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	return err
}
