package envbinding

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// record stores where the subjects are, before any is patched. A kind that
// could never be read is not recorded, so that it cannot hold up a deletion.
func (p *pass) record(ctx context.Context, found subjects) error {
	status := &p.binding.Status
	if len(found.selected)+len(found.departed) == 0 {
		return nil
	}
	subject := p.binding.Spec.Subject
	entry := v1alpha1.SubjectKind{APIVersion: subject.APIVersion, Kind: subject.Kind, Name: subject.Name}
	mapping, err := p.factory.RESTMapping(ctx, p.selection.kind)
	if err != nil {
		return err
	}
	if mapping.Resource.Resource != resourceOf(entry).Resource {
		entry.Resource = mapping.Resource.Resource
	}
	if i := slices.IndexFunc(status.SubjectKinds, p.isSubject); i >= 0 {
		status.SubjectKinds[i] = entry // an earlier release left out the resource
	} else {
		status.SubjectKinds = append(status.SubjectKinds, entry)
	}
	return p.store(ctx)
}

// isSubject reports whether an entry of status.subjectKinds is that of the spec's subject.
func (p *pass) isSubject(entry v1alpha1.SubjectKind) bool {
	subject := p.binding.Spec.Subject
	return entry.APIVersion == subject.APIVersion && entry.Kind == subject.Kind && entry.Name == subject.Name
}

// bindSubjects publishes the values, which are nil while a source fails, and
// patches what the caches show to be out of line.
func (p *pass) bindSubjects(ctx context.Context, found subjects, next *values) []error {
	status, errs := &p.binding.Status, []error{found.err}
	var current *published
	if next != nil {
		err := p.brakeValues(*next)
		if err == nil {
			current, err = p.publish(ctx, *next, found.selected)
		}
		if errs = append(errs, err); err == nil {
			status.ConfigMapName, status.SecretKeys = current.Name, next.secrets
		}
	}
	if current == nil && status.ConfigMapName != "" {
		// The last good values are kept even if no subject uses them.
		_, err := p.keep(ctx, status.ConfigMapName)
		errs = append(errs, p.failedWrite(err))
	}

	var bound int32
	for _, w := range found.selected {
		target, err := p.bind(ctx, w, current)
		if errs = append(errs, err); err == nil && target != nil && target.Name == status.ConfigMapName {
			bound++
		}
	}
	if len(found.selected) > 0 || found.err == nil || found.absent() || status.BoundSubjects == nil {
		status.BoundSubjects = &bound
	}
	for _, w := range found.departed {
		errs = append(errs, p.unbind(ctx, w))
	}
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// bind gives w the current ConfigMap, and returns the one that it then has. When there is
// no current one, w stays on the one that it has or else gets the last good one.
func (p *pass) bind(ctx context.Context, w *workload, current *published) (*published, error) {
	// Keeping also restarts the clock of a ConfigMap that w was rolled back to.
	target := current
	for _, name := range append(w.configMaps(p.names), p.binding.Status.ConfigMapName) {
		kept, err := p.keep(ctx, name)
		if err != nil {
			return nil, p.failedWrite(err)
		}
		target = cmp.Or(target, kept)
	}
	misfit := p.checkContainers(w)
	if target == nil {
		return nil, misfit
	}
	wanted := entriesOf(p.binding.Spec, target, p.binding.Status.SecretKeys)
	needs := func(w *workload) []operation {
		if !p.selection.includes(w) {
			return nil
		}
		return wanted.operations(w, p.names)
	}

	// A subject of a binding that has not changed needs a patch only if it is new, or was reverted.
	stored := p.stored.Status
	unchanged := stored.ObservedGeneration == p.binding.Generation && stored.ConfigMapName == target.Name
	switch {
	case len(needs(w)) == 0 && (misfit != nil || unchanged && stored.BoundSubjects != nil && !stored.GetCondition(v1alpha1.ConditionSubjectBound).IsFalse()):
		return target, misfit
	case len(needs(w)) == 0:
		_, err := p.patch(ctx, w, needs) // an earlier pass, or release, may not have handed its fields back
		return target, err
	case unchanged && p.brake(w.Metadata.Name).Tokens() < 1:
		return nil, p.reverted(ctx, w)
	}
	if err := p.confirmStatus(ctx); err != nil {
		return nil, p.failedWrite(err)
	}
	if current == nil {
		if err := p.checkLastSecrets(ctx); err != nil {
			return nil, err
		}
	}
	rolled, err := p.patch(ctx, w, needs)
	if rolled {
		if p.noteRoll(w, target); unchanged {
			p.brake(w.Metadata.Name).Allow()
		}
	}
	if err != nil {
		return nil, err
	}
	return target, misfit
}

// checkContainers lets the subjects of a selector each have only some of the named containers.
func (p *pass) checkContainers(w *workload) error {
	wanted, present := p.binding.Spec.Containers, w.containers()
	absent := slices.DeleteFunc(slices.Clone(wanted), func(name string) bool {
		return slices.ContainsFunc(present, func(c container) bool { return c.Name == name })
	})
	switch {
	case len(present) == 0:
		return fmt.Errorf("%w: %s %q has no containers at spec.template.spec", duck.ErrMisfit, w.Kind, w.Metadata.Name)
	case len(absent) > 0 && (p.selection.name != "" || len(absent) == len(wanted)):
		return fmt.Errorf("%w: %s %q has no container named %q", duck.ErrMisfit, w.Kind, w.Metadata.Name, absent[0])
	}
	return nil
}

// unbind takes our entries out of w, unless it is a subject.
func (p *pass) unbind(ctx context.Context, w *workload) error {
	_, err := p.patch(ctx, w, func(w *workload) []operation {
		if p.selection.includes(w) {
			return nil
		}
		return entries{}.operations(w, p.names)
	})
	return err
}

// unbindFormer clears out and drops each entry of status.subjectKinds that the
// spec no longer needs.
func (p *pass) unbindFormer(ctx context.Context, found subjects) []error {
	status := &p.binding.Status
	needed := slices.ContainsFunc(status.SubjectKinds, p.isSubject) && !found.absent() && p.selection.selector != nil
	var failed []error
	status.SubjectKinds = slices.DeleteFunc(status.SubjectKinds, func(entry v1alpha1.SubjectKind) bool {
		if needed && p.isSubject(entry) {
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
	workloads, err := p.readLive(ctx, entry)
	if err != nil {
		p.retry = true
		return false, []error{err}
	}
	for _, w := range workloads {
		if err := p.claimByManager(ctx, w); err != nil {
			errs = append(errs, p.failedWrite(err))
			continue
		}
		switch bound := w.isBound(p.names); {
		case p.selection.includes(w):
			holdsSubjects = holdsSubjects || bound
		case bound || entry.Name != "": // a named one may only lack the handing back of its fields
			if err := p.unbind(ctx, w); err != nil {
				errs = append(errs, err)
			}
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
