package envbinding

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// Nothing in a secretKeyRef says who wrote it, and another writer can clear all else that is on a
// workload. So the binding's status has a hash of each of its own. A hash covers the workload's
// UID and the whole entry, so it fits none that the user had first or has since changed.

// maxSecretEntries keeps the status far from what the server can store. Past it, some entries are
// known only by their workload's annotation.
const maxSecretEntries = 20_000

// noteSecretEntries puts into the status the secretKeyRefs that the workloads have and those that
// this pass may give them, for record to store before any is patched.
func (p *pass) noteSecretEntries(ctx context.Context, found subjects, next *values) error {
	status, hashes := &p.binding.Status, sets.New[string]()
	if found.err != nil && !found.absent() || slices.ContainsFunc(status.SubjectKinds, func(entry v1alpha1.SubjectKind) bool { return !p.isSubject(entry) }) {
		hashes.Insert(status.SecretEntries...) // some are in workloads that this pass has not seen
	}
	planned := entries{containers: p.binding.Spec.Containers, secrets: secretEntriesOf(status.SecretKeys)}
	if next != nil {
		planned.secrets = append(planned.secrets, secretEntriesOf(next.secrets)...)
	}
	for _, w := range found.selected {
		if err := p.claimByManager(ctx, w); err != nil {
			return err
		}
		owns := w.ownership(p.names)
		for _, c := range w.containers() {
			for _, entry := range planned.envOf(c, placement{}, func(e envEntry) bool { return owns(c.Name, e) }) {
				hashes.Insert(hashOf(w, c.Name, entry))
			}
		}
	}
	for _, w := range slices.Concat(found.selected, found.departed) {
		hashes.Insert(w.secretEntries(p.names)...)
	}
	status.SecretEntries = sets.List(hashes)[:min(len(hashes), maxSecretEntries)]
	return nil
}

// claimByManager is for a binding that has no hashes: an earlier release wrote its status, or the
// status or the binding itself has been lost. It takes for the binding's own each secretKeyRef of w
// that no annotation lists, that the controller manages and that can be no other binding's.
func (p *pass) claimByManager(ctx context.Context, w *workload) error {
	if len(p.stored.Status.SecretEntries) > 0 {
		return nil
	}
	vanished := p.binding.UID == ""
	template, root := w.template()
	paths := map[string]fieldpath.Path{}
	for field, containers := range map[string][]container{"initContainers": template.Spec.InitContainers, "containers": template.Spec.Containers} {
		for _, c := range containers {
			for _, e := range c.Env {
				if e.secret() != "" && (vanished || bindsSecret(p.binding, e.Name)) && !template.lists(c.Name, e) && !p.othersBindSecret(w, e.Name) {
					var path fieldpath.Path
					for name := range strings.SplitSeq(root[1:], "/") {
						path = append(path, fieldpath.FieldNameElement(name))
					}
					paths[hashOf(w, c.Name, e)] = append(path, fieldpath.MakePathOrDie("spec", field, fieldpath.KeyElementByFields("name", c.Name),
						"env", fieldpath.KeyElementByFields("name", e.Name), "valueFrom", "secretKeyRef")...)
				}
			}
		}
	}
	if len(paths) == 0 {
		return nil
	}

	client, err := p.workloads(ctx, w)
	if err != nil {
		return err
	}
	live, err := client.Get(p.asAccount(ctx), w.Metadata.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the field managers of %s %q: %w", w.Kind, w.Metadata.Name, err)
	}
	for _, manager := range live.GetManagedFields() {
		if manager.Manager != fieldManager {
			continue
		}
		ours := fieldsOf(manager).Leaves()
		for hash, path := range paths {
			// A custom kind's schema need not make the reference atomic.
			if ours.Has(path) || ours.Has(append(path, fieldpath.FieldNameElement("name"))) {
				p.names.secretEntries.Insert(hash)
			}
		}
	}
	return nil
}

// lists reports whether the annotation of any binding has a secretKeyRef.
func (t *podTemplate) lists(container string, entry envEntry) bool {
	if t.Metadata == nil {
		return false
	}
	for key, text := range t.Metadata.Annotations {
		var record secretsRecord
		if strings.HasPrefix(key, secretsPrefix) && json.Unmarshal([]byte(text), &record) == nil && record.Containers[container][entry.Name] == entry.secret() {
			return true
		}
	}
	return false
}

func bindsSecret(binding *v1alpha1.EnvBinding, variable string) bool {
	return slices.ContainsFunc(binding.Spec.Env, func(v v1alpha1.EnvVar) bool { return v.Name == variable && v.SecretKey != "" }) ||
		slices.ContainsFunc(binding.Status.SecretKeys, func(key v1alpha1.SecretKey) bool { return key.Variable == variable })
}

// othersBindSecret reports whether another binding may have put a variable into w.
func (p *pass) othersBindSecret(w *workload, variable string) bool {
	all, _ := p.bindings.EnvBindings(p.binding.Namespace).List(labels.Everything()) // a cache does not fail
	return slices.ContainsFunc(all, func(other *v1alpha1.EnvBinding) bool {
		return other.UID != p.binding.UID && bindsSecret(other, variable) && selectionOf(other).includes(w)
	})
}
