package envbinding

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

// defaultRetainFor is the schema's default, for objects that never met it.
const defaultRetainFor = 10 * time.Minute

// What one binding may retain. Values that feed on their own roll would otherwise
// fill the cluster's storage within retainFor.
const (
	maxRetained      = 100
	maxRetainedBytes = 8 << 20
)

// errRetainedTooMuch names nothing that varies, since a binding may read its own
// status or resourceVersion.
var errRetainedTooMuch = fmt.Errorf("new values wait until a superseded ConfigMap expires, since %d of them or %d MiB are retained; "+
	"shorten retainFor, and read no field that changes with each roll", maxRetained, maxRetainedBytes>>20)

// publish returns the name of a ConfigMap that holds the values and that we
// will not delete.
func (p *pass) publish(ctx context.Context, values map[string]string, subjects []*workload) (string, error) {
	name := p.names.of(values)
	configMap, err := p.keep(ctx, name)
	if err != nil {
		return "", err
	}
	if configMap != nil {
		if !maps.Equal(configMap.Data, values) {
			return "", fmt.Errorf("ConfigMap %q does not hold the values that it is named for; delete it", name)
		}
		return name, nil
	}
	if p.retainsTooMuch(subjects) {
		return "", errRetainedTooMuch
	}

	configMap = &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.binding.Namespace, Name: name,
			Labels: map[string]string{ownerLabel: string(p.binding.UID)},
		},
		Immutable: new(true),
		Data:      values,
	}
	p.configMaps.Claim(p.binding, configMap)
	_, err = p.kube.CoreV1().ConfigMaps(p.binding.Namespace).Create(ctx, configMap, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsAlreadyExists(err) {
		return "", fmt.Errorf("the name of ConfigMap %q is taken by one that is not this EnvBinding's, or is being deleted; it must go first", name)
	} else if err != nil {
		return "", fmt.Errorf("cannot create ConfigMap %q: %w", name, err)
	}
	p.kept.Insert(name)
	return name, nil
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
			count, size = count+1, size+configMap.Size()
		}
	}
	return count >= maxRetained || size >= maxRetainedBytes
}

// keep cancels any deletion of one of our ConfigMaps and returns it, or returns
// nil if there is none of that name to keep.
func (p *pass) keep(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	configMap, err := p.find(ctx, name)
	if configMap == nil {
		return nil, err
	}
	if err := p.configMaps.Keep(ctx, configMap); errors.Is(err, children.ErrGone) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot protect ConfigMap %q: %w", name, err)
	}
	p.kept.Insert(name)
	return configMap, nil
}

// find goes past the cache, which lacks a ConfigMap that is very new or has lost
// our label.
func (p *pass) find(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	if i := slices.IndexFunc(p.owned, func(c *corev1.ConfigMap) bool { return c.Name == name }); i >= 0 {
		return p.owned[i], nil
	}
	configMap, err := p.kube.CoreV1().ConfigMaps(p.binding.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read ConfigMap %q: %w", name, err)
	case !metav1.IsControlledBy(configMap, p.binding):
		return nil, nil
	}
	return configMap, nil
}

// retireConfigMaps asks for the deletion, after retainFor, of each ConfigMap
// that neither holds the last good values nor is used by a subject.
func (p *pass) retireConfigMaps(ctx context.Context) error {
	var superseded []*corev1.ConfigMap
	unconfirmed := false
	for _, configMap := range p.owned {
		if configMap.Name != p.binding.Status.ConfigMapName {
			superseded = append(superseded, configMap)
			unconfirmed = unconfirmed || p.kept.Has(configMap.Name) || !deletionRecorded(configMap)
		}
	}
	if len(superseded) == 0 {
		return nil
	}

	// The caches may not show our own last writes yet, so they cannot start the clock.
	var used sets.Set[string]
	err := p.confirmStatus(ctx)
	if err == nil && unconfirmed {
		used, err = p.usedConfigMaps(ctx)
	}
	if err != nil {
		logging.FromContext(ctx).Debugw("Keeping superseded ConfigMaps, since they may be in use", "error", err)
		p.retry = true
		return nil
	}

	retainFor := defaultRetainFor
	if p.binding.Spec.RetainFor != nil {
		retainFor = p.binding.Spec.RetainFor.Duration
	}
	for _, configMap := range superseded {
		if !used.Has(configMap.Name) {
			if err := p.configMaps.DeleteAfter(ctx, configMap, retainFor); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pass) usedConfigMaps(ctx context.Context) (sets.Set[string], error) {
	used := sets.New[string]()
	for _, kind := range p.binding.Status.SubjectKinds {
		_, workloads, err := readLive(ctx, kind)
		if err != nil {
			return nil, err
		}
		for _, w := range workloads {
			used.Insert(w.configMaps(p.names)...)
		}
	}
	return used, nil
}

func deletionRecorded(configMap metav1.Object) bool {
	_, recorded := configMap.GetAnnotations()[childKey]
	return recorded
}
