package envbinding

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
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

func (s selection) includes(w *workload) bool {
	return w.GroupVersionKind().GroupKind() == s.kind.GroupKind() && (s.name == "" || s.name == w.Metadata.Name) && s.selector.Matches(labels.Set(w.Metadata.Labels))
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
	if isSecret(subject.APIVersion, subject.Kind) {
		return subjects{err: errReadsSecret}
	}
	if subject.Selector == nil {
		w, err := tracker.Get[workload](ctx, ref)
		if err != nil {
			return subjects{err: err}
		}
		return subjects{selected: []*workload{w}}
	}

	// Those that fit are bound even while others do not.
	matches, err := tracker.List[workload](ctx, ref)
	found := subjects{selected: matches, err: err}
	if err != nil && !errors.Is(err, duck.ErrMisfit) {
		return found
	}

	// Only the whole kind shows who left the selector while we were not running.
	ref.Selector = &metav1.LabelSelector{}
	all, err := tracker.List[workload](ctx, ref)
	if err != nil && !errors.Is(err, duck.ErrMisfit) { // a misfit was never bound
		return subjects{err: err}
	}
	for _, w := range all {
		if !p.selection.includes(w) && w.isBound(p.names) {
			found.departed = append(found.departed, w)
		}
	}
	return found
}

// readLive returns the workloads that an entry of status.subjectKinds covers.
func (p *pass) readLive(ctx context.Context, entry v1alpha1.SubjectKind) ([]*workload, error) {
	ref := tracker.Reference{APIVersion: entry.APIVersion, Kind: entry.Kind, Namespace: p.binding.Namespace, Name: entry.Name}
	if isSecret(entry.APIVersion, entry.Kind) { // anybody may have written a ConfigMap's trail
		return nil, nil
	}
	workloads, err := readVersion(p.asAccount(ctx), ref)
	if errors.Is(err, duck.ErrUnknownKind) {
		var preferred *meta.RESTMapping
		if preferred, err = p.factory.RESTMapping(ctx, ref.GroupVersionKind().GroupKind().WithVersion("")); err == nil {
			ref.APIVersion = preferred.GroupVersionKind.GroupVersion().String()
			workloads, err = readVersion(p.asAccount(ctx), ref)
		}
	}
	if errors.Is(err, duck.ErrUnknownKind) {
		err = p.checkDeleted(ctx, resourceOf(entry))
	}
	switch {
	case err == nil, errors.Is(err, duck.ErrMisfit):
		return workloads, nil
	case apierrors.IsNotFound(err), errors.Is(err, tracker.ErrInvalidReference):
		return nil, nil // nothing that we could have bound is there
	}
	return nil, fmt.Errorf("cannot look for bound workloads: %w", err)
}

func readVersion(ctx context.Context, ref tracker.Reference) ([]*workload, error) {
	if ref.Name == "" {
		ref.Selector = &metav1.LabelSelector{}
		return tracker.ListLive[workload](ctx, ref)
	}
	w, err := tracker.GetLive[workload](ctx, ref)
	if err != nil {
		return nil, err
	}
	return []*workload{w}, nil
}

func resourceOf(entry v1alpha1.SubjectKind) schema.GroupResource {
	guessed, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(entry.APIVersion, entry.Kind))
	return schema.GroupResource{Group: guessed.Group, Resource: cmp.Or(entry.Resource, guessed.Resource)}
}

var (
	definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	// errCannotTell is for a controller that was installed without the right to get CRDs.
	errCannotTell = errors.New("its kind is not served, and the controller may not get its CustomResourceDefinition to see whether that was deleted")
)

// checkDeleted fails if a kind that discovery lacks may still have objects.
func (p *pass) checkDeleted(ctx context.Context, resource schema.GroupResource) error {
	switch _, err := p.dynamic.Resource(definitions).Get(ctx, resource.String(), metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%s: %w", resource, errCannotTell)
	case err != nil:
		return err
	}
	return fmt.Errorf("%w: the CustomResourceDefinition %s serves no version, but its objects still exist; serve one, or delete it", duck.ErrUnknownKind, resource)
}
