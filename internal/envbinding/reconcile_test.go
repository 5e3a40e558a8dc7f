package envbinding

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/pkg/apis"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	rtesting "knative.dev/pkg/reconciler/testing"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type objects = []runtime.Object

func statuses(bindings ...*v1alpha1.EnvBinding) []clienttesting.UpdateActionImpl {
	var updates []clienttesting.UpdateActionImpl
	for _, b := range bindings {
		updates = append(updates, clienttesting.UpdateActionImpl{Object: b})
	}
	return updates
}

func patches(patches ...clienttesting.PatchActionImpl) []clienttesting.PatchActionImpl {
	return patches
}

const envFromPath = `"path":"/spec/template/spec/containers/0/envFrom`

func guarded(name, operation string) clienttesting.PatchActionImpl {
	return clienttesting.PatchActionImpl{Name: name, Patch: []byte(`[{` + operation + `},{"op":"replace","path":"/metadata/resourceVersion","value":"7"}]`)}
}

func binds(name, configMap string) clienttesting.PatchActionImpl {
	return guarded(name, `"op":"add",`+envFromPath+`","value":[{"configMapRef":{"name":"`+configMap+`"}}]`)
}

func moves(name, configMap string) clienttesting.PatchActionImpl {
	return guarded(name, `"op":"replace",`+envFromPath+`/0/configMapRef/name","value":"`+configMap+`"`)
}

func unbinds(name string) clienttesting.PatchActionImpl {
	return guarded(name, `"op":"remove",`+envFromPath+`"`)
}

// schedules is the record of a deletion that is asked for when a bubble starts.
func schedules(configMap, deleteAt string) clienttesting.PatchActionImpl {
	return clienttesting.PatchActionImpl{Name: configMap, Patch: []byte(`{"metadata":{"annotations":{"duckwatch.dev/envbinding":` +
		`"{\"v\":1,\"uid\":\"\",\"requestedAt\":\"2000-01-01T00:00:00Z\",\"deleteAt\":\"2000-01-01T` + deleteAt + `Z\"}"}}}`)}
}

const webTrail = `{"kinds":[{"apiVersion":"apps/v1","kind":"Deployment","name":"web"}]}`

func withTrail(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	configMap.Annotations = map[string]string{"duckwatch.dev/subjects": webTrail}
	return configMap
}

func notesTrail(configMap string) clienttesting.PatchActionImpl {
	return clienttesting.PatchActionImpl{Name: configMap, Patch: fmt.Appendf(nil, `{"metadata":{"annotations":{"duckwatch.dev/subjects":%q}}}`, webTrail)}
}

var rolled = []string{"Normal Rolled Rolled Deployment web: new values of DB_URL"}

func failing(verb, resource string, err error) []clienttesting.ReactionFunc {
	return []clienttesting.ReactionFunc{func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.Matches(verb, resource), nil, err
	}}
}

func run(t *testing.T, table rtesting.TableTest) {
	t.Helper()
	for _, row := range table {
		// The wording is the library's, and is tested end to end.
		row.CmpOpts = []cmp.Option{cmpopts.IgnoreFields(apis.Condition{}, "Message")}
		t.Run(row.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { row.Test(t, factory) })
		})
	}
}

func TestReconcile(t *testing.T) {
	conflict := apierrors.NewConflict(v1alpha1.Resource("envbindings"), "web", errors.New("stale"))
	foreign := configMap("two")
	foreign.Labels, foreign.OwnerReferences, foreign.Finalizers = nil, nil, nil
	forged := configMap("two")
	forged.Data = map[string]string{"DB_URL": "forged"}
	scheduled := configMap("one")
	scheduled.Annotations = map[string]string{childKey: `{"v":1,"uid":"","requestedAt":"2000-01-01T00:00:00Z","deleteAt":"2000-01-01T00:10:00Z"}`}
	noValues := func(b *v1alpha1.EnvBinding) {
		b.Status.Conditions[2].Status, b.Status.Conditions[2].Reason = "Unknown", "NoValues"
	}

	run(t, rtesting.TableTest{{
		Name:              "a new binding records its subject and binds it",
		Objects:           objects{binding(), database("one"), deployment("web")},
		WantCreates:       objects{configMap("one")},
		WantPatches:       patches(binds("web", one)),
		WantEvents:        rolled,
		WantStatusUpdates: statuses(binding(recorded("web")), binding(converged(one))),
	}, {
		Name:              "a subject that cannot be recorded is not patched",
		Objects:           objects{binding(), database("one"), deployment("web")},
		WithReactors:      failing("update", "envbindings", conflict),
		WantStatusUpdates: statuses(binding(recorded("web"))),
		WantErr:           true,
	}, {
		Name:    "a converged binding writes nothing",
		Objects: objects{binding(converged(one)), database("one"), deployment("web", one), configMap("one")},
	}, {
		Name:          "a pending source overwrites nothing",
		Objects:       objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one")},
		OtherTestData: given(func(c *duckfake.Cluster) { c.Hold(databaseKind) }),
		WantErr:       true,
	}, {
		Name:              "a forbidden source is reported beside a pending subject",
		Objects:           objects{binding(converged(one)), database("one"), deployment("web", one), configMap("one")},
		OtherTestData:     given(func(c *duckfake.Cluster) { c.Hold(deploymentKind); c.Revoke(databaseKind, key.Namespace) }),
		WantStatusUpdates: statuses(binding(converged(one), says("False", "Forbidden", "SourcesResolved"))),
		WantErr:           true,
	}, {
		Name:              "a forbidden subject is reported beside a pending source",
		Objects:           objects{binding(converged(one)), database("one"), deployment("web", one), configMap("one")},
		OtherTestData:     given(func(c *duckfake.Cluster) { c.Hold(databaseKind); c.Revoke(deploymentKind, key.Namespace) }),
		WantStatusUpdates: statuses(binding(converged(one), says("False", "Forbidden", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:              "a pending subject is reported for a new generation",
		Objects:           objects{binding(converged(one), edited), database("one"), deployment("web", one), configMap("one")},
		OtherTestData:     given(func(c *duckfake.Cluster) { c.Hold(deploymentKind) }),
		WantStatusUpdates: statuses(binding(edited, converged(one), says("Unknown", "Pending", "SourcesResolved", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:              "new values move the subject and start the old ConfigMap's clock",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one")},
		WantCreates:       objects{configMap("two")},
		WantPatches:       patches(moves("web", two), schedules(one, "00:10:00")),
		WantEvents:        rolled,
		WantStatusUpdates: statuses(binding(converged(two))),
	}, {
		Name:              "no clock starts before the status is stored",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one")},
		WithReactors:      failing("update", "envbindings", conflict),
		WantCreates:       objects{configMap("two")},
		WantPatches:       patches(moves("web", two)),
		WantEvents:        rolled,
		WantStatusUpdates: statuses(binding(converged(two))),
		WantErr:           true,
	}, {
		Name:              "no clock starts while a subject cannot be moved",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one")},
		WithReactors:      failing("patch", "deployments", errors.New("denied")),
		WantCreates:       objects{configMap("two")},
		WantPatches:       patches(moves("web", two)),
		WantStatusUpdates: statuses(binding(converged(two), noneBound, says("False", "BindFailed", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:              "no clock starts while a subject cannot be read",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one")},
		OtherTestData:     given(func(c *duckfake.Cluster) { c.Revoke(deploymentKind, "shop") }),
		WantCreates:       objects{withTrail(configMap("two"))},
		WantStatusUpdates: statuses(binding(converged(two), says("False", "Forbidden", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:              "a failed source gives a new subject the last good values",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web"), configMap("one")},
		OtherTestData:     given(func(c *duckfake.Cluster) { c.Break(databaseKind) }),
		WantPatches:       patches(binds("web", one)),
		WantEvents:        rolled,
		WantStatusUpdates: statuses(binding(converged(one), says("False", "Unavailable", "SourcesResolved"))),
	}, {
		Name:              "a failed source does not take a subject back to what a stale status names",
		Objects:           objects{binding(converged(one)), deployment("web", two), configMap("one"), configMap("two")},
		WantStatusUpdates: statuses(binding(converged(one), noneBound, says("False", "UnknownKind", "SourcesResolved"))),
	}, {
		Name: "a failed source cancels a deletion of the last good values, with no subject to use them",
		Objects: objects{
			binding(selecting, converged(one), noneBound, recorded(), says("False", "UnknownKind", "SourcesResolved")), scheduled,
		},
		WantPatches:       patches(clienttesting.PatchActionImpl{Name: one, Patch: []byte(`{"metadata":{"annotations":{"duckwatch.dev/envbinding":null}}}`)}),
		WantStatusUpdates: statuses(binding(selecting, converged(one), noneBound, recorded(), says("False", "UnknownKind", "SourcesResolved"))),
	}, {
		Name:              "a source that never resolved binds nothing",
		Objects:           objects{binding(recorded("web")), deployment("web")},
		WantStatusUpdates: statuses(binding(converged(""), noneBound, says("False", "UnknownKind", "SourcesResolved"), noValues)),
	}, {
		Name:              "a foreign ConfigMap is not adopted",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one"), foreign},
		WantCreates:       objects{configMap("two")},
		WantStatusUpdates: statuses(binding(converged(one), says("False", "BindFailed", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:              "a ConfigMap with other values than its name says is not bound",
		Objects:           objects{binding(converged(one)), database("two"), deployment("web", one), configMap("one"), forged},
		WantPatches:       patches(schedules(two, "00:10:00")),
		WantStatusUpdates: statuses(binding(converged(one), says("False", "BindFailed", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:              "a former subject is unbound and then forgotten",
		Objects:           objects{binding(converged(one), recorded("old")), database("one"), deployment("old", one), deployment("web"), configMap("one")},
		WantPatches:       patches(binds("web", one), unbinds("old")),
		WantEvents:        rolled,
		WantStatusUpdates: statuses(binding(converged(one), recorded("old", "web")), binding(converged(one))),
	}, {
		Name:              "a former subject that cannot be unbound is not forgotten",
		Objects:           objects{binding(converged(one), recorded("old", "web")), database("one"), deployment("old", one), deployment("web", one), configMap("one")},
		WithReactors:      failing("patch", "deployments", errors.New("denied")),
		WantPatches:       patches(unbinds("old")),
		WantStatusUpdates: statuses(binding(converged(one), recorded("old", "web"), says("False", "BindFailed", "SubjectBound"))),
		WantErr:           true,
	}, {
		Name:        "a workload outside the selector is unbound",
		Objects:     objects{binding(selecting, converged(one)), database("one"), deployment("old", one), deployment("other", "theirs"), deployment("web", one), configMap("one")},
		WantPatches: patches(unbinds("old")),
	}})
}

func TestFinalize(t *testing.T) {
	release := clienttesting.PatchActionImpl{Name: "web", Patch: []byte(`{"metadata":{"finalizers":[],"resourceVersion":""}}`)}
	released := []string{`Normal FinalizerUpdate Updated "web" finalizers`}
	orphaning := func(b *v1alpha1.EnvBinding) { b.Finalizers = append(b.Finalizers, metav1.FinalizerOrphanDependents) }
	foreground := func(b *v1alpha1.EnvBinding) { b.Finalizers = append(b.Finalizers, metav1.FinalizerDeleteDependents) }
	denied := []string{`Warning UnbindFailed Deletion waits until every subject is unbound: cannot patch Deployment "web": denied`}
	collected := configMap("one")
	collected.DeletionTimestamp = new(metav1.Unix(1e9, 0))

	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: namingOf(binding()).of(values{})}}
	overQuota := apierrors.NewForbidden(corev1.Resource("configmaps"), probe.Name, errors.New("exceeded quota"))
	terminating := apierrors.NewForbidden(corev1.Resource("configmaps"), probe.Name, errors.New("being terminated"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}

	run(t, rtesting.TableTest{{
		Name:    "every recorded subject is unbound with no watch and no source",
		Objects: objects{binding(deleted, recorded("gone", "old", "")), deployment("old", one), deployment("web", two)},
		OtherTestData: given(func(c *duckfake.Cluster) {
			c.Hold(deploymentKind)
			c.Revoke(databaseKind, tracker.AllNamespaces)
		}),
		WantPatches: patches(release, unbinds("old"), unbinds("web")),
		WantEvents:  released,
	}, {
		Name:         "a refused patch keeps the finalizer and says why",
		Objects:      objects{binding(deleted, converged(one)), deployment("web", one), configMap("one")},
		WithReactors: failing("patch", "deployments", errors.New("denied")),
		WantPatches:  patches(notesTrail(one), unbinds("web")),
		WantCreates:  objects{probe},
		WantEvents:   denied,
		WantErr:      true,
	}, {
		Name:         "a deletion in the foreground holds the ConfigMap while a subject is bound",
		Objects:      objects{binding(deleted, foreground, converged(one)), deployment("web", one), collected},
		WithReactors: failing("patch", "deployments", errors.New("denied")),
		WantPatches:  patches(notesTrail(one), unbinds("web")),
		WantCreates:  objects{probe},
		WantEvents:   denied,
		WantErr:      true,
	}, {
		Name:          "a right that went with the namespace is not waited for",
		Objects:       objects{binding(deleted, converged(one))},
		OtherTestData: given(func(c *duckfake.Cluster) { c.Revoke(deploymentKind, "shop") }),
		WithReactors:  failing("create", "configmaps", terminating),
		WantCreates:   objects{probe},
		WantPatches:   patches(release),
		WantEvents:    released,
	}, {
		Name:         "no other refusal passes for a terminating namespace",
		Objects:      objects{binding(deleted, converged(one)), deployment("web", one)},
		WithReactors: slices.Concat(failing("patch", "deployments", errors.New("denied")), failing("create", "configmaps", overQuota)),
		WantPatches:  patches(unbinds("web")),
		WantCreates:  objects{probe},
		WantEvents:   denied,
		WantErr:      true,
	}, {
		Name:    "an orphaning deletion leaves the ConfigMap",
		Objects: objects{binding(deleted, orphaning), configMap("one")},
		WantPatches: patches(
			clienttesting.PatchActionImpl{Name: "web", Patch: []byte(`{"metadata":{"finalizers":["orphan"],"resourceVersion":""}}`)},
			clienttesting.PatchActionImpl{Name: one, Patch: []byte(`{"metadata":{"finalizers":[]}}`)}),
		WantEvents: released,
	}})
}

func TestBindingIsWokenByWhatItReadsAndNothingElse(t *testing.T) {
	w := newWorld(t, objects{binding(converged(one)), database("one"), deployment("web", one), configMap("one")})
	w.lead(t)
	check(t, w.Reconcile(w.ctx, key.String()))
	if diff := cmp.Diff([]tracker.Reference{
		{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "shop", Name: "web"},
		{APIVersion: "db.example.com/v1", Kind: "Database", Namespace: "shop", Name: "orders"},
	}, w.cluster.Tracked(key)); diff != "" {
		t.Errorf("tracked (-want +got):\n%s", diff)
	}

	for patch, wakes := range map[string]bool{`{"status":{"size":1}}`: false, `{"status":{"endpoint":"two"}}`: true} {
		_, err := fakedynamicclient.Get(w.ctx).Resource(databases).Namespace("shop").Patch(w.ctx, "orders", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		check(t, err)
		if woken := slices.Contains(w.cluster.Woken(), key); woken != wakes {
			t.Errorf("%s wakes the binding: %v", patch, woken)
		}
	}
}
