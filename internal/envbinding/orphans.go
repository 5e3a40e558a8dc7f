package envbinding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// A trail is what a ConfigMap keeps of its binding, so that the subjects can be found if the
// binding vanishes without being finalized.
type trail struct {
	Account string                 `json:"serviceAccountName,omitempty"`
	Kinds   []v1alpha1.SubjectKind `json:"kinds"`
}

// usualKinds are searched for a ConfigMap that has no trail.
var usualKinds = []v1alpha1.SubjectKind{
	{APIVersion: "apps/v1", Kind: "Deployment"}, {APIVersion: "apps/v1", Kind: "StatefulSet"}, {APIVersion: "apps/v1", Kind: "DaemonSet"},
}

// trail returns the text of the binding's, or "" if the usual search will do. That search
// passes over a kind that may not be read, so it will not do while the subjects are out of reach.
func (p *pass) trail() string {
	kinds := p.binding.Status.SubjectKinds
	if p.account == "" && !p.outOfReach && !slices.ContainsFunc(kinds, func(entry v1alpha1.SubjectKind) bool {
		return !slices.Contains(usualKinds, v1alpha1.SubjectKind{APIVersion: entry.APIVersion, Kind: entry.Kind})
	}) {
		return ""
	}
	text, _ := json.Marshal(trail{p.account, kinds}) // it holds only strings
	return string(text)
}

// writeTrail brings the trail of a ConfigMap up to date.
func (p *pass) writeTrail(ctx context.Context, configMap metav1.Object) error {
	text := p.trail()
	if configMap.GetAnnotations()[subjectsKey] == text {
		return nil
	}
	annotations := map[string]*string{subjectsKey: nil}
	if text != "" {
		annotations[subjectsKey] = &text
	}
	return editMetadata(ctx, p, configMap.GetName(), map[string]map[string]*string{"annotations": annotations})
}

// unbindOrphan returns nil once no workload needs a ConfigMap whose binding has gone.
func (b *binder) unbindOrphan(ctx context.Context, configMap metav1.Object) error {
	owner := metav1.GetControllerOf(configMap)
	if owner == nil {
		return nil // nothing will delete it
	}
	ctx = duck.WithInformerFactory(ctx, b.factory)
	found := trail{Kinds: usualKinds}
	text, hasTrail := configMap.GetAnnotations()[subjectsKey]
	if left := (trail{}); json.Unmarshal([]byte(text), &left) == nil {
		found = left
	}
	// A successor of the same name moves its own subjects, which spares them a roll.
	gone := &v1alpha1.EnvBinding{ObjectMeta: metav1.ObjectMeta{Namespace: configMap.GetNamespace(), Name: owner.Name}}
	p := b.begin(gone)
	p.account, p.selection = found.Account, selection{}
	if successor, err := b.bindings.EnvBindings(gone.Namespace).Get(gone.Name); err == nil && successor.DeletionTimestamp == nil {
		p.selection = selectionOf(successor)
	}

	var users, unreadable []v1alpha1.SubjectKind
	var errs []error
	for _, entry := range found.Kinds {
		workloads, err := p.readLive(ctx, entry)
		switch {
		case errors.Is(err, duck.ErrForbidden) && !hasTrail: // it could not have been bound either
			unreadable = append(unreadable, entry)
		case err != nil:
			users = append(users, entry)
		}
		for _, w := range workloads {
			errs = append(errs, p.claimByManager(ctx, w))
			switch entry.Name = w.Metadata.Name; {
			case len(w.configMaps(p.names)) == 0 && w.isBound(p.names) && !p.selection.includes(w):
				users = append(users, entry) // it has lost the annotation that named its ConfigMap
			case !slices.Contains(w.configMaps(p.names), configMap.GetName()):
			case p.selection.includes(w):
				errs = append(errs, fmt.Errorf("%s %q still uses it, until the new EnvBinding of that name has values", w.Kind, entry.Name))
			default:
				users = append(users, entry)
			}
		}
	}
	if len(unreadable) == len(found.Kinds) {
		users = unreadable // the right to the kind that was bound has been taken away
	}
	failed, _ := p.unbindAll(ctx, users)
	holders, err := p.findLastingHolders(ctx, found.Kinds)
	if held := holders[configMap.GetName()]; len(held) > 0 {
		err = fmt.Errorf("%s %q may still start pods that use it", held[0].Kind, held[0].Metadata.Name)
	}
	errs = append(errs, err)
	if err := errors.Join(append(errs, failed...)...); err != nil && !p.namespaceTerminating(ctx) {
		return err
	}
	return nil
}
