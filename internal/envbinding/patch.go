package envbinding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

// A plan returns the operations that a workload needs as it stands.
type plan func(*workload) []operation

// workloads returns the client of w's kind, for a context from asAccount.
func (p *pass) workloads(ctx context.Context, w *workload) (dynamic.ResourceInterface, error) {
	mapping, err := p.factory.RESTMapping(ctx, w.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	client := p.dynamic
	if p.account != "" {
		client = p.impersonating
	}
	return client.Resource(mapping.Resource).Namespace(p.binding.Namespace), nil
}

// patch applies a plan, and then gives back the fields that this has taken from their
// managers. It starts again from a live read when w turns out to be out of date. Waiting for
// a wake would not do: an edit that we cannot see also moves the resourceVersion.
//
// It changes the template at most once, and reports whether it has, even if it then fails.
func (p *pass) patch(ctx context.Context, w *workload, needs plan) (rolled bool, _ error) {
	const attempts = 8
	ctx = p.asAccount(ctx)
	client, err := p.workloads(ctx, w)
	if err != nil {
		return false, p.failedWrite(err)
	}
	e := &edit{client: client, workload: w, needs: needs, outdated: len(needs(w)) == 0 || w.sharesAtomicList()}
	for attempt := 1; attempt <= attempts; attempt++ {
		wasLive := e.outdated
		err = e.try(ctx)
		if e.outdated = true; err == nil || wasLive && apierrors.IsNotFound(err) {
			return e.applied, nil
		}
		// A stale index makes a patch invalid before its version is looked at.
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && (!apierrors.IsInvalid(err) || e.failedAt == e.Metadata.ResourceVersion) {
			break
		}
		e.failedAt = e.Metadata.ResourceVersion
	}
	return e.applied, p.failedWrite(fmt.Errorf("cannot patch %s %q: %w", w.Kind, w.Metadata.Name, err))
}

// An edit is the progress of one call of patch.
type edit struct {
	*workload

	client dynamic.ResourceInterface
	needs  plan
	// outdated says that the workload must be read before the next step, and failedAt is the
	// version at which the last one failed.
	outdated bool
	failedAt string
	// applied says that the template has been changed, so that only the handing back is left.
	applied bool
	// managers are the workload's, if it has been read, and before those before it was patched.
	managers, before []metav1.ManagedFieldsEntry
}

func (e *edit) try(ctx context.Context) error {
	if e.outdated {
		if err := e.adopt(e.client.Get(ctx, e.Metadata.Name, metav1.GetOptions{})); err != nil {
			return err
		}
	}
	if operations := e.needs(e.workload); len(operations) > 0 && !e.applied {
		if err := e.apply(ctx, operations); err != nil {
			return err
		}
	}
	managers, changed := handBack(e.workload, e.managers, e.before)
	if !changed {
		return nil
	}
	return e.adopt(e.send(ctx, []operation{{"replace", "/metadata/managedFields", managers}}, nil))
}

func (e *edit) apply(ctx context.Context, operations []operation) error {
	// A kind that pruned our annotation would be left with entries that nothing marks as ours.
	if slices.ContainsFunc(operations, func(o operation) bool { return o.Op == "add" && strings.Contains(o.Path, "/metadata") }) {
		trial := *e
		if err := trial.adopt(e.send(ctx, operations, []string{metav1.DryRunAll})); err != nil {
			return err
		}
		if template, _ := trial.template(); template.Metadata == nil || len(template.Metadata.Annotations) == 0 {
			return errors.New("secretKey needs an annotation on the pod template, and the kind's schema does not keep one")
		}
	}
	before := e.managers
	if err := e.adopt(e.send(ctx, operations, nil)); err != nil {
		return err
	}
	if left := e.needs(e.workload); len(left) > 0 {
		return fmt.Errorf("the server did not keep the change to %s; does the kind's schema have that field?", left[0].Path)
	}
	e.before, e.applied = before, true
	return nil
}

func (e *edit) send(ctx context.Context, operations []operation, dryRun []string) (*unstructured.Unstructured, error) {
	if e.Metadata.ResourceVersion == "" {
		return nil, errors.New("it has no resourceVersion, so a patch could overwrite a concurrent edit")
	}
	// The server takes a resourceVersion in the result as a precondition.
	body, err := json.Marshal(append(operations, operation{"replace", "/metadata/resourceVersion", e.Metadata.ResourceVersion}))
	if err != nil {
		return nil, err
	}
	return e.client.Patch(ctx, e.Metadata.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: fieldManager, DryRun: dryRun})
}

// adopt takes the server's answer as the workload's present state.
func (e *edit) adopt(object *unstructured.Unstructured, err error) error {
	if err != nil {
		return err
	}
	text, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	e.workload, e.managers = &workload{}, object.GetManagedFields()
	return json.Unmarshal(text, e.workload)
}
