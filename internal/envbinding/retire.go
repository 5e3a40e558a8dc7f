package envbinding

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

// defaultRetainFor is the schema's default, for objects that never met it.
const defaultRetainFor = 10 * time.Minute

// retireConfigMaps asks for the deletion, after retainFor, of each ConfigMap that
// neither holds the last good values nor may be used by a subject, its old pods or an old template.
func (p *pass) retireConfigMaps(ctx context.Context, subjects []*workload) error {
	superseded := slices.DeleteFunc(slices.Clone(p.owned), func(c *published) bool { return c.Name == p.binding.Status.ConfigMapName })
	if len(superseded) == 0 {
		return nil
	}
	unrecorded := func(c *published) bool { return p.kept[c.Name] != nil || requestedAt(c).IsZero() }

	// The caches may be behind, so they cannot start the clock.
	err := p.confirmStatus(ctx)
	if err == nil && slices.ContainsFunc(superseded, unrecorded) {
		subjects, err = p.readAllLive(ctx)
	}
	var used sets.Set[string]
	if err == nil {
		used, err = p.keepForOldTemplates(ctx, subjects, superseded)
	}
	if err != nil {
		logging.FromContext(ctx).Debugw("Keeping superseded ConfigMaps, since they may be in use", "error", err)
		p.retry = true
		return nil
	}
	rolling := false
	for _, w := range subjects {
		used.Insert(w.configMaps(p.names)...)
		rolling = rolling || p.selection.includes(w) && w.mayHaveOldPods()
	}

	// No clock starts during a rollout. If all are running, the status may have shown the old
	// pods only since, and so the latest is stopped. The others are for pods that have gone.
	if rolling && !slices.ContainsFunc(superseded, unrecorded) {
		latest := slices.MaxFunc(superseded, func(a, b *published) int { return requestedAt(a).Compare(requestedAt(b)) })
		if _, err := p.keep(ctx, latest.Name); err != nil {
			return err
		}
	}
	retainFor := defaultRetainFor
	if p.binding.Spec.RetainFor != nil {
		retainFor = p.binding.Spec.RetainFor.Duration
	}
	for _, configMap := range superseded {
		if used.Has(configMap.Name) || rolling && unrecorded(configMap) {
			continue
		}
		if err := p.configMaps.DeleteAfter(ctx, configMap, retainFor); err != nil {
			return err
		}
	}
	return nil
}

// keepForOldTemplates keeps and returns those of some ConfigMaps that a pod may be started from,
// although no subject's status would show it. If it may not look, it keeps the newest, up to half
// of what a binding may retain, so that there is always room for new values.
func (p *pass) keepForOldTemplates(ctx context.Context, subjects []*workload, superseded []*published) (sets.Set[string], error) {
	holders, err := p.findHolders(ctx, p.binding.Status.SubjectKinds, subjects)
	unknown := errors.Is(err, duck.ErrForbidden)
	if err != nil && !unknown {
		return nil, err
	}
	slices.SortStableFunc(superseded, func(a, b *published) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	kept, size := sets.New[string](), 0
	for i, configMap := range superseded {
		size += configMap.size()
		if len(holders[configMap.Name]) > 0 || unknown && i < maxRetained/2 && size <= maxRetainedBytes/2 {
			if _, err := p.keep(ctx, configMap.Name); err != nil {
				return nil, err
			}
			kept.Insert(configMap.Name)
		}
	}
	if len(kept) > 0 {
		// Watching the holders would cache them all, and a late deletion does no harm.
		latest := slices.MaxFunc(p.owned, func(a, b *published) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		p.lookAgain = min(max(time.Since(latest.CreationTimestamp.Time)/4, time.Second), 5*time.Minute)
	}
	return kept, nil
}

func (p *pass) readAllLive(ctx context.Context) (all []*workload, err error) {
	for _, entry := range p.binding.Status.SubjectKinds {
		workloads, err := p.readLive(ctx, entry)
		if err != nil {
			return nil, err
		}
		all = append(all, workloads...)
	}
	return all, nil
}

// requestedAt returns when a ConfigMap's deletion was recorded, or zero.
func requestedAt(configMap metav1.Object) time.Time {
	var record struct {
		RequestedAt time.Time `json:"requestedAt"`
	}
	_ = json.Unmarshal([]byte(configMap.GetAnnotations()[childKey]), &record) // a malformed one deletes nothing
	return record.RequestedAt
}
