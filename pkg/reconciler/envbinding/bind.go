package envbinding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// entry is the spec's subject as an entry of status.subjectKinds.
func (p *pass) entry() v1alpha1.SubjectKind {
	subject := p.binding.Spec.Subject
	return v1alpha1.SubjectKind{APIVersion: subject.APIVersion, Kind: subject.Kind, Name: subject.Name}
}

// record stores where the subjects are, before any is patched. A kind that
// could never be read is not recorded, so that it cannot hold up a deletion.
func (p *pass) record(ctx context.Context, found subjects) error {
	status := &p.binding.Status
	if len(found.selected)+len(found.departed) == 0 || slices.Contains(status.SubjectKinds, p.entry()) {
		return nil
	}
	status.SubjectKinds = append(status.SubjectKinds, p.entry())
	return p.store(ctx)
}

// bindSubjects publishes the values, which are nil while a source fails, and
// patches what the caches show to be out of line.
func (p *pass) bindSubjects(ctx context.Context, found subjects, values map[string]string) []error {
	var errs []error
	note := func(err error) {
		if err != nil {
			errs = append(errs, err)
		}
	}
	note(found.err)

	current := ""
	if values != nil {
		var err error
		switch current, err = p.publish(ctx, values, found.selected); {
		case err == nil:
			p.binding.Status.ConfigMapName = current
		case errors.Is(err, errRetainedTooMuch):
			note(writeError{err}) // no retry: a ConfigMap's deletion wakes us
		default:
			note(p.failedWrite(err))
		}
	}
	if last := p.binding.Status.ConfigMapName; current == "" && last != "" {
		// The last good values are kept even if no subject uses them.
		_, err := p.keep(ctx, last)
		note(p.failedWrite(err))
	}
	for _, w := range found.selected {
		note(p.bind(ctx, w, current))
	}
	for _, w := range found.departed {
		note(p.unbind(ctx, p.selection.kind, w))
	}
	return errs
}

// bind points w at the current ConfigMap. When there is none, w stays on the
// one that it has or else gets the last good one.
func (p *pass) bind(ctx context.Context, w *workload, current string) error {
	kind := p.selection.kind
	if len(w.Spec.Template.Spec.Containers) == 0 {
		return fmt.Errorf("%w: %s %q has no containers at spec.template.spec", duck.ErrMisfit, kind.Kind, w.Name)
	}

	// Keeping also restarts the clock of a ConfigMap that w was rolled back to.
	candidates := w.configMaps(p.names)
	if last := p.binding.Status.ConfigMapName; last != "" {
		candidates = append(candidates, last)
	}
	target := current
	for _, name := range candidates {
		if !p.kept.Has(name) {
			if _, err := p.keep(ctx, name); err != nil {
				return p.failedWrite(err)
			}
		}
		if target == "" && p.kept.Has(name) {
			target = name
		}
	}
	if target == "" || len(w.pointAt(p.names, target)) == 0 {
		return nil
	}
	if err := p.confirmStatus(ctx); err != nil {
		return p.failedWrite(err)
	}
	return p.patch(ctx, kind, w, func(w *workload) []operation {
		if !p.selection.includes(kind.GroupKind(), w) {
			return nil
		}
		return w.pointAt(p.names, target)
	})
}

// unbind takes our entries out of w, unless it is a subject.
func (p *pass) unbind(ctx context.Context, kind schema.GroupVersionKind, w *workload) error {
	return p.patch(ctx, kind, w, func(w *workload) []operation {
		if p.selection.includes(kind.GroupKind(), w) {
			return nil
		}
		return w.pointAt(p.names, "")
	})
}

// unbindFormer clears out and drops each entry of status.subjectKinds that the
// spec no longer needs.
func (p *pass) unbindFormer(ctx context.Context, found subjects) []error {
	status := &p.binding.Status
	needed := slices.Contains(status.SubjectKinds, p.entry()) && !found.absent() && p.selection.selector != nil
	var failed []error
	status.SubjectKinds = slices.DeleteFunc(status.SubjectKinds, func(entry v1alpha1.SubjectKind) bool {
		if needed && entry == p.entry() {
			return false
		}
		holdsSubjects, errs := p.sweep(ctx, entry)
		failed = append(failed, errs...)
		return len(errs) == 0 && (needed || !holdsSubjects)
	})
	return failed
}

// sweep unbinds the workloads of an entry that are not subjects, and reports
// whether any that are subjects stay bound. It reads live: a cache that missed
// our last patch would make us forget a workload for good.
func (p *pass) sweep(ctx context.Context, entry v1alpha1.SubjectKind) (holdsSubjects bool, errs []error) {
	kind, workloads, err := readLive(ctx, entry)
	if err != nil {
		p.retry = true
		return false, []error{err}
	}
	for _, w := range workloads {
		if p.selection.includes(kind.GroupKind(), w) {
			holdsSubjects = holdsSubjects || len(w.configMaps(p.names)) > 0
		} else if err := p.unbind(ctx, kind, w); err != nil {
			errs = append(errs, err)
		}
	}
	return holdsSubjects, errs
}

func (p *pass) failedWrite(err error) error {
	if err == nil {
		return nil
	}
	p.retry = true
	return writeError{err}
}

// A plan returns the operations that a workload needs as it stands.
type plan func(*workload) []operation

// patch applies a plan, and makes it anew from a live read when w turns out to
// be out of date. Waiting for a wake would not do: an edit that we cannot see,
// such as one to the status, also moves the resourceVersion.
func (p *pass) patch(ctx context.Context, kind schema.GroupVersionKind, w *workload, needs plan) error {
	const attempts = 5
	name := w.Name
	for attempt := 1; ; attempt++ {
		err := p.patchOnce(ctx, kind, w, needs)
		if err == nil {
			return nil
		}
		// A stale index makes a patch invalid before its version is looked at.
		maybeStale := apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err)
		if maybeStale && attempt < attempts {
			live, readErr := tracker.GetLive[workload](ctx, referenceTo(kind, name))
			if apierrors.IsNotFound(readErr) {
				return nil
			}
			if readErr == nil && live.ResourceVersion != w.ResourceVersion {
				w = live
				continue
			}
		}
		return p.failedWrite(fmt.Errorf("cannot patch %s %q: %w", kind.Kind, name, err))
	}
}

func (p *pass) patchOnce(ctx context.Context, kind schema.GroupVersionKind, w *workload, needs plan) error {
	operations := needs(w)
	if len(operations) == 0 {
		return nil
	}
	if w.ResourceVersion == "" {
		return errors.New("it has no resourceVersion, so a patch could overwrite a concurrent edit")
	}
	// The server takes a resourceVersion in the result as a precondition.
	body, err := json.Marshal(append(operations, operation{"replace", "/metadata/resourceVersion", w.ResourceVersion}))
	if err != nil {
		return err
	}
	mapping, err := restMapping(ctx, kind)
	if err != nil {
		return err
	}
	result, err := p.dynamic.Resource(mapping.Resource).Namespace(p.binding.Namespace).
		Patch(ctx, w.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return err
	}
	var patched workload
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(result.Object, &patched); err != nil {
		return err
	}
	if len(needs(&patched)) > 0 {
		return errors.New("the server did not keep the change to envFrom; does the kind's schema have that field?")
	}
	return nil
}

func restMapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	factory, err := duck.GetInformerFactory(ctx)
	if err != nil {
		return nil, err
	}
	return factory.RESTMapping(ctx, kind)
}
