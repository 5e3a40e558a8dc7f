package envbinding

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A selection says which workloads of the namespace are subjects. The zero
// selection has none.
type selection struct {
	kind     schema.GroupVersionKind
	name     string
	selector labels.Selector
}

func selectionOf(binding *v1alpha1.EnvBinding) selection {
	subject := binding.Spec.Subject
	if subject.Namespace != "" && subject.Namespace != binding.Namespace {
		return selection{}
	}
	selector, err := metav1.LabelSelectorAsSelector(subject.Selector)
	if err != nil || subject.Selector == nil {
		// A malformed selector fails the read, so it binds nothing. Nor does it
		// unbind what it may have been meant to match.
		selector = labels.Everything()
	}
	return selection{kind: schema.FromAPIVersionAndKind(subject.APIVersion, subject.Kind), name: subject.Name, selector: selector}
}

func (s selection) includes(kind schema.GroupKind, w *workload) bool {
	return kind == s.kind.GroupKind() && (s.name == "" || s.name == w.Name) && s.selector.Matches(labels.Set(w.Labels))
}

// subjects is what the caches say about the spec's subject.
type subjects struct {
	// selected should be bound, and departed are bound and should not be.
	selected, departed []*workload
	err                error
}

// absent reports that the read had an answer, and that it was "nothing".
func (s subjects) absent() bool {
	return len(s.selected)+len(s.departed) == 0 &&
		(s.err == nil || apierrors.IsNotFound(s.err) || errors.Is(s.err, duck.ErrUnknownKind))
}

func (p *pass) readSubjects(ctx context.Context) subjects {
	subject := p.binding.Spec.Subject
	ref := tracker.Reference{
		APIVersion: subject.APIVersion, Kind: subject.Kind, Namespace: subject.Namespace,
		Name: subject.Name, Selector: subject.Selector,
	}
	if subject.Selector == nil {
		full, err := p.workloads.Get(ctx, ref)
		if err != nil {
			return subjects{err: err}
		}
		return subjects{selected: []*workload{workloadOf(full)}}
	}

	// Those that fit are bound even while others do not.
	matches, err := p.workloads.List(ctx, ref)
	found := subjects{err: err}
	for _, full := range matches {
		found.selected = append(found.selected, workloadOf(full))
	}
	if err != nil && !errors.Is(err, duck.ErrMisfit) {
		return found
	}

	// Only the whole kind shows who left the selector while we were not running.
	ref.Selector = &metav1.LabelSelector{}
	all, err := tracker.List[workload](ctx, ref)
	if err != nil && !errors.Is(err, duck.ErrMisfit) { // a misfit has no envFrom
		return subjects{err: err}
	}
	for _, w := range all {
		if !p.selection.includes(p.selection.kind.GroupKind(), w) && len(w.configMaps(p.names)) > 0 {
			found.departed = append(found.departed, w)
		}
	}
	return found
}

// readLive returns the workloads that an entry of status.subjectKinds covers,
// and the version that they were read in.
func readLive(ctx context.Context, entry v1alpha1.SubjectKind) (schema.GroupVersionKind, []*workload, error) {
	kind := schema.FromAPIVersionAndKind(entry.APIVersion, entry.Kind)
	workloads, err := readVersion(ctx, kind, entry.Name)
	if errors.Is(err, duck.ErrUnknownKind) {
		if kind, err = preferredVersion(ctx, kind.GroupKind()); err == nil {
			workloads, err = readVersion(ctx, kind, entry.Name)
		}
	}
	switch {
	case err == nil, errors.Is(err, duck.ErrMisfit):
		return kind, workloads, nil
	case apierrors.IsNotFound(err), errors.Is(err, duck.ErrUnknownKind),
		errors.Is(err, duck.ErrRefused), errors.Is(err, tracker.ErrInvalidReference):
		return kind, nil, nil // nothing that we could have bound is there
	}
	return kind, nil, fmt.Errorf("cannot look for bound workloads: %w", err)
}

func readVersion(ctx context.Context, kind schema.GroupVersionKind, name string) ([]*workload, error) {
	ref := referenceTo(kind, name)
	if name == "" {
		ref.Selector = &metav1.LabelSelector{}
		return tracker.ListLive[workload](ctx, ref)
	}
	w, err := tracker.GetLive[workload](ctx, ref)
	if err != nil {
		return nil, err
	}
	return []*workload{w}, nil
}

func preferredVersion(ctx context.Context, kind schema.GroupKind) (schema.GroupVersionKind, error) {
	mapping, err := restMapping(ctx, kind.WithVersion(""))
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return mapping.GroupVersionKind, nil
}

func referenceTo(kind schema.GroupVersionKind, name string) tracker.Reference {
	return tracker.Reference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: name}
}
