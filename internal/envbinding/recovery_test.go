package envbinding

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
	fakekubeclient "knative.dev/pkg/client/injection/kube/client/fake"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	fakeclient "github.com/duckwatch/duckwatch/pkg/client/injection/client/fake"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
)

// after runs one pass, which may fail, and returns the ConfigMap of the first value.
func (w *world) after(t *testing.T) *corev1.ConfigMap {
	t.Helper()
	w.lead(t)
	_ = w.Reconcile(w.ctx, key.String())
	stored, err := fakekubeclient.Get(w.ctx).CoreV1().ConfigMaps(key.Namespace).Get(w.ctx, one, metav1.GetOptions{})
	check(t, err)
	return stored
}

func TestTheTrailSaysWhereTheSubjectsAreWhenASearchWouldNot(t *testing.T) {
	for name, options := range map[string][]option{"bound": {converged(one)}, "deleted": {converged(one), deleted}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, objects{binding(options...), database("one"), deployment("web", one), configMap("one")})
			w.cluster.Revoke(deploymentKind, key.Namespace)
			stored := w.after(t)
			if err := w.binder.unbindOrphan(w.ctx, stored); err == nil {
				t.Errorf("an orphan with the annotations %v was let go, though its Deployment cannot be read", stored.Annotations)
			}
		})
	}
	t.Run("never bound", func(t *testing.T) {
		w := newWorld(t, objects{binding(), database("one")})
		for _, entry := range usualKinds {
			w.cluster.Revoke(schema.GroupKind{Group: "apps", Kind: entry.Kind}, key.Namespace)
		}
		check(t, w.binder.unbindOrphan(w.ctx, w.after(t)))
	})
	t.Run("outdated", func(t *testing.T) {
		stale := configMap("one")
		stale.Annotations = map[string]string{subjectsKey: `{"serviceAccountName":"gone","kinds":[]}`}
		w := newWorld(t, objects{binding(converged(one)), database("one"), deployment("web", one), stale})
		if left := w.after(t).Annotations; len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	})
	t.Run("no trail and no rights", func(t *testing.T) {
		w := newWorld(t, nil)
		for _, entry := range usualKinds {
			w.cluster.InstallKind(duckfake.Kind{GroupVersionKind: schema.FromAPIVersionAndKind(entry.APIVersion, entry.Kind)})
			w.cluster.Revoke(schema.GroupKind{Group: "apps", Kind: entry.Kind}, key.Namespace)
		}
		if w.binder.unbindOrphan(w.ctx, configMap("one")) == nil {
			t.Error("an orphan was let go, though no workload can be read")
		}
	})
}

func TestAConfigMapThatIsLeftStaysHeldUnderForegroundDeletion(t *testing.T) {
	b := binding(converged(one), deleted)
	b.Finalizers = append(b.Finalizers, metav1.FinalizerDeleteDependents)
	w := newWorld(t, objects{b, configMap("one")})
	check(t, w.binder.begin(b).leave(w.ctx, configMap("one")))
	stored, err := fakekubeclient.Get(w.ctx).CoreV1().ConfigMaps(key.Namespace).Get(w.ctx, one, metav1.GetOptions{})
	check(t, err)
	if owner := metav1.GetControllerOf(stored); owner == nil || *owner.BlockOwnerDeletion {
		t.Errorf("its owner is %+v, want one that it does not block", owner)
	}
}

func TestOddManagedFieldsAreSurvived(t *testing.T) {
	for _, fields := range []string{`{"f:env":{}}`, `{"f:spec":{"k:{}":{"f:envFrom":{}}}}`, `{"k:{}":{".":{},"f:env":{}}}`} {
		w := &workload{}
		w.Spec.Template.Spec.Containers = []container{{Name: "app"}}
		managers, _ := handBack(w, []metav1.ManagedFieldsEntry{
			{Manager: fieldManager, FieldsV1: metav1.NewFieldsV1(fields)},
			{Manager: "user", Operation: metav1.ManagedFieldsOperationApply, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"k:{}":{}},"k:{}":{}}`)},
		}, nil)
		for _, entry := range managers {
			if entry.Manager == "user" && strings.Contains(entry.FieldsV1.GetRawString(), "env") {
				t.Errorf("of %s, %s got %s", fields, entry.Manager, entry.FieldsV1.GetRawString())
			}
		}
	}
}

func TestALastGoodSecretGoesToNoNewSubjectOnceItIsRefused(t *testing.T) {
	b := binding(converged(one), edited)
	b.Status.SecretKeys = []v1alpha1.SecretKey{{Variable: "PASSWORD", Secret: "admin", Key: "password"}}
	w := newWorld(t, objects{b, deployment("web"), configMap("one")})
	w.after(t)
	for _, action := range fakedynamicclient.Get(w.ctx).Actions() {
		if action.GetVerb() == "patch" {
			t.Errorf("the subject was patched: %v", action)
		}
	}
	stored, err := fakeclient.Get(w.ctx).DuckwatchV1alpha1().EnvBindings(key.Namespace).Get(w.ctx, key.Name, metav1.GetOptions{})
	check(t, err)
	if c := stored.Status.GetCondition(v1alpha1.ConditionSubjectBound); c.Reason != "Refused" {
		t.Errorf("SubjectBound is %+v", c)
	}
}

func TestWhatOnlyLooksLikeOursIsLeftAlone(t *testing.T) {
	var w workload
	check(t, json.Unmarshal([]byte(`{"spec": {"template": {"metadata": {"annotations": {"prometheus.io/port": 8080}}, "spec": {"containers": [{
		"envFrom": [{"configMapRef": {"name": "`+one+`"}}],
		"env": [{"name": "ALIAS", "valueFrom": {"configMapKeyRef": {"name": "`+one+`", "key": "DB_URL"}}}]}]}}}}`), &w))
	if operations := (entries{configMap: one, inject: v1alpha1.InjectEnvFrom}).operations(&w, namingOf(binding())); len(operations) > 0 {
		t.Errorf("it needs %v", operations)
	}
}

func TestAWriterThatRevertsBeforeTheHandBackCostsOneRollAndOneToken(t *testing.T) {
	rolls := 0
	b := binding(converged(one))
	w := newWorld(t, objects{b, database("one"), deployment("web", "theirs"), configMap("one")}, func(action clienttesting.Action) (bool, runtime.Object, error) {
		patch, ok := action.(clienttesting.PatchAction)
		if !ok || action.GetResource().Resource != "deployments" {
			return false, nil, nil
		}
		if strings.Contains(string(patch.GetPatch()), "managedFields") {
			return true, nil, apierrors.NewConflict(action.GetResource().GroupResource(), "web", errors.New("reverted"))
		}
		rolls++
		bound := deployment("web", "theirs", one) // the stored one stays as it was
		bound.APIVersion, bound.Kind = "apps/v1", "Deployment"
		bound.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: fieldManager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:envFrom":{}}}`)}}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(bound)
		return true, &unstructured.Unstructured{Object: content}, err
	})
	w.after(t)
	if tokens := w.binder.begin(b).brake("web").Tokens(); rolls != 1 || tokens >= freeRolls {
		t.Errorf("%d rolls left %v tokens", rolls, tokens)
	}
}

func TestAnEntryOfAnEarlierReleaseGetsItsIrregularPlural(t *testing.T) {
	b := binding(converged(one))
	b.Spec.Subject.APIVersion, b.Spec.Subject.Kind = "apps.example.com/v1", "Octopus"
	b.Status.SubjectKinds = []v1alpha1.SubjectKind{{APIVersion: "apps.example.com/v1", Kind: "Octopus", Name: "web"}}
	w := newWorld(t, objects{b})
	p := w.binder.begin(b)
	w.cluster.InstallKind(duckfake.Kind{GroupVersionKind: p.selection.kind, Resource: "octopodes"})
	check(t, p.record(w.ctx, subjects{selected: []*workload{{}}}))
	if got := p.stored.Status.SubjectKinds; len(got) != 1 || got[0].Resource != "octopodes" {
		t.Errorf("the stored entries are %+v, want one with the resource octopodes", got)
	}
}
