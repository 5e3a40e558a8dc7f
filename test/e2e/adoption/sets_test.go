package adoption_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apply"
	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A setWorld has one parent, in either fake or on the real server.
type setWorld struct {
	t   *testing.T
	key types.NamespacedName
	// widgets is a custom kind with two versions, and that of the parent.
	widgets testenv.CRD
	// admin is in the cluster of its context.
	admin administrator
	// restart makes a controller that knows nothing. It sets observe and woken.
	restart func()
	observe func(func(context.Context) error) error
	// woken reports whether the parent has been since the last pass. Only on the server does it wait.
	woken func() bool
	// revoke takes away the tenant's rights to Secrets, and returns what gives them back.
	revoke func() (grant func())
	tenant string
	// lags says that a watch may be behind.
	lags bool
	// edge is for the context of a second cluster.
	edge *rest.Config

	// target, if set, gives the context of the set.
	target    func(context.Context) context.Context
	manifests []string
	err       error
}

// An administrator is the part of controller-runtime's client that these tests use.
type administrator interface {
	Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error
	Create(context.Context, client.Object, ...client.CreateOption) error
	Update(context.Context, client.Object, ...client.UpdateOption) error
	Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error
	Delete(context.Context, client.Object, ...client.DeleteOption) error
}

// dynamicAdmin is a dynamic client as an administrator.
type dynamicAdmin struct{ dynamic.Interface }

func (d dynamicAdmin) of(o client.Object) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(o.GetObjectKind().GroupVersionKind())
	return d.Resource(resource).Namespace(o.GetNamespace())
}

func (d dynamicAdmin) Get(ctx context.Context, key client.ObjectKey, o client.Object, _ ...client.GetOption) error {
	found, err := d.of(o).Get(ctx, key.Name, metav1.GetOptions{})
	if err == nil {
		*o.(*unstructured.Unstructured) = *found
	}
	return err
}

func (d dynamicAdmin) Create(ctx context.Context, o client.Object, _ ...client.CreateOption) error {
	_, err := d.of(o).Create(ctx, o.(*unstructured.Unstructured), metav1.CreateOptions{})
	return err
}

func (d dynamicAdmin) Update(ctx context.Context, o client.Object, _ ...client.UpdateOption) error {
	_, err := d.of(o).Update(ctx, o.(*unstructured.Unstructured), metav1.UpdateOptions{})
	return err
}

func (d dynamicAdmin) Patch(ctx context.Context, o client.Object, patch client.Patch, options ...client.PatchOption) error {
	data, _ := patch.Data(o) // it is raw
	_, err := d.of(o).Patch(ctx, o.GetName(), patch.Type(), data, *new(client.PatchOptions).ApplyOptions(options).AsPatchOptions())
	return err
}

func (d dynamicAdmin) Delete(ctx context.Context, o client.Object, _ ...client.DeleteOption) error {
	return d.of(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{})
}

func conformSets(t *testing.T, promise func(*setWorld)) {
	t.Parallel()
	for name, fill := range map[string]func(*setWorld){"Knative's fake": onDuckFake, "controller-runtime's fake": onClientFake, "real": onServer} {
		t.Run(name, func(t *testing.T) {
			w := &setWorld{
				t: t, key: types.NamespacedName{Namespace: "home", Name: "parent"}, tenant: "tenant", edge: &rest.Config{Host: "https://edge.example.com"},
				widgets: testenv.CRD{Group: env.Group(), Kind: "Widget", Versions: []string{"v1", "v2"}},
			}
			fill(w)
			w.create("{apiVersion: GROUP/v1, kind: Widget, metadata: {name: parent}, spec: {}}")
			w.restart()
			promise(w)
		})
	}
}

func (w *setWorld) inFake(cluster *duckfake.Cluster, woken func() []types.NamespacedName) {
	for _, version := range w.widgets.Versions {
		cluster.InstallKind(duckfake.Kind{GroupVersionKind: w.widgets.GVK().GroupKind().WithVersion(version)})
	}
	w.woken = func() bool { return slices.Contains(woken(), w.key) }
	w.revoke = func() func() {
		cluster.As(w.tenant).Revoke(schema.GroupKind{Kind: "Secret"}, w.key.Namespace)
		return func() { cluster.As(w.tenant).Grant(schema.GroupKind{Kind: "Secret"}, w.key.Namespace) }
	}
}

func onDuckFake(w *setWorld) {
	ctx, cluster := duckfake.With(w.t.Context())
	cluster.EnforceFinalizers()
	cluster.Connect("edge", dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()))
	w.admin = dynamicAdmin{cluster.As("admin").Client()}
	w.inFake(cluster, cluster.Woken)
	w.restart = func() {
		t := tracker.New(ctx, func(types.NamespacedName) {})
		w.observe = func(pass func(context.Context) error) error {
			cluster.Woken()
			return t.Observe(ctx, w.key, pass)
		}
	}
}

func onClientFake(w *setWorld) {
	// The client adds custom kinds to its scheme, so the tests cannot share one.
	build := func() client.WithWatch {
		own := runtime.NewScheme()
		must(w.t, scheme.AddToScheme(own))
		return fake.NewClientBuilder().WithScheme(own).Build()
	}
	home, edge := build(), build()
	w.admin = home
	w.restart = func() {
		var pass func(context.Context) error
		var outcome error
		c := ctrlfake.NewClient(home)
		c.Connect("edge", edge)
		r := ctrlfake.Attach(c, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			outcome = pass(ctx)
			return reconcile.Result{}, outcome
		}))
		w.admin = c
		w.inFake(r.Cluster, r.Woken)
		w.observe = func(do func(context.Context) error) error {
			pass = do
			r.Woken()
			_, _ = r.Reconcile(w.t.Context(), reconcile.Request{NamespacedName: w.key}) // it hides a wait
			return outcome
		}
	}
}

func onServer(w *setWorld) {
	t, tenant := w.t, env.Identity(w.t)
	w.lags = true
	w.key.Namespace, w.widgets, w.admin, w.edge, w.tenant = env.Namespace(t), env.InstallCRD(t, w.widgets), dynamicAdmin{env.Dynamic}, env.Config(), tenant.User
	w.revoke = func() func() { // it has had none
		return func() { tenant.Grant(t, w.key.Namespace, testenv.Rule(corev1.Resource("secrets"), "*")) }
	}
	w.restart = func() {
		ctx, woken := withFactory(t, env.Config(), duck.WithAccessRecheck(time.Second)), make(chan struct{}, 1)
		tr := tracker.New(ctx, func(types.NamespacedName) {
			select {
			case woken <- struct{}{}:
			default:
			}
		})
		w.observe = func(pass func(context.Context) error) error {
			select {
			case <-woken:
			default:
			}
			return tr.Observe(ctx, w.key, pass)
		}
		w.woken = func() bool {
			select {
			case <-woken:
				return true
			case <-time.After(testenv.Timeout):
				return false
			}
		}
	}
}

// object takes YAML, in which GROUP stands for that of the widgets.
func (w *setWorld) object(manifest string) *unstructured.Unstructured {
	w.t.Helper()
	o := &unstructured.Unstructured{}
	must(w.t, yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "GROUP", w.widgets.Group)), o))
	o.SetNamespace(w.key.Namespace)
	return o
}

func (w *setWorld) at(ctx context.Context) context.Context {
	if w.target != nil {
		return w.target(ctx)
	}
	return ctx
}

// get returns nil for an object that is absent.
func (w *setWorld) get(ctx context.Context, manifest string) *unstructured.Unstructured {
	w.t.Helper()
	o := w.object(manifest)
	err := w.admin.Get(ctx, client.ObjectKeyFromObject(o), o)
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(w.t, err)
	return o
}

const theParent = "{apiVersion: GROUP/v1, kind: Widget, metadata: {name: parent}}"

func (w *setWorld) parent() *unstructured.Unstructured { return w.get(w.t.Context(), theParent) }

func (w *setWorld) create(manifest string) {
	w.t.Helper()
	must(w.t, w.admin.Create(w.t.Context(), w.object(manifest)))
}

func (w *setWorld) delete(manifest string) {
	w.t.Helper()
	must(w.t, w.admin.Delete(w.t.Context(), w.object(manifest)))
}

// patch takes a merge patch or an apply that names its object.
func (w *setWorld) patch(kind types.PatchType, manifest string, options ...client.PatchOption) error {
	o := w.object(manifest)
	data, _ := o.MarshalJSON() // it was decoded from JSON
	return w.admin.Patch(w.at(w.t.Context()), o, client.RawPatch(kind, data), append(options, client.FieldOwner("rival"))...)
}

// has checks the JSON of a field of the object that a manifest names.
func (w *setWorld) has(manifest, path, want string) {
	w.t.Helper()
	got := []byte("absent")
	if o := w.get(w.at(w.t.Context()), manifest); o != nil {
		value, _, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(path, ".")...)
		got, _ = json.Marshal(value) // it was decoded from JSON
	}
	if string(got) != want {
		w.t.Fatalf("%s is %s, want %s", path, got, want)
	}
}

// pass returns the actions of one, and the reason of its error. For a child that it leaves unchanged,
// the action is any write that is in written.
func (w *setWorld) pass(written map[string]apply.Action) string {
	var did []string
	parent := w.parent()
	w.err = w.observe(func(ctx context.Context) (err error) {
		ctx = w.at(ctx)
		set := apply.NewSet(ctx, "example.com/shop", parent)
		var children []apply.Object
		for _, manifest := range w.manifests {
			children = append(children, w.object(manifest))
		}
		if parent.GetDeletionTimestamp() != nil {
			err = set.Finalize(ctx)
		} else {
			err = set.Sync(ctx, children...)
		}
		for _, child := range set.Children() {
			switch child.Action {
			case apply.Unchanged:
				child.Action = cmp.Or(written[child.Name], child.Action)
			case apply.Created, apply.Changed, apply.Repaired, apply.Adopted:
				written[child.Name] = child.Action
			}
			did = append(did, fmt.Sprint(child.Action, " ", child.Name))
		}
		return err
	})
	if w.err != nil {
		did = append(did, tracker.Reason(w.err))
	}
	return strings.Join(did, ", ")
}

// does makes a pass, and one more for each wake while a watch of the server is behind.
func (w *setWorld) does(want string) {
	w.t.Helper()
	written := map[string]apply.Action{}
	for got := w.pass(written); got != want; got = w.pass(written) {
		if !w.lags || !w.woken() {
			w.t.Fatalf("the pass did %q (%v), want %q", got, w.err, want)
		}
	}
}

func (w *setWorld) declares(want string, manifests ...string) {
	w.t.Helper()
	w.manifests = manifests
	w.does(want)
}

func (w *setWorld) wakesAndDoes(want string) {
	w.t.Helper()
	if !w.woken() {
		w.t.Fatalf("the parent is not woken, want %q", want)
	}
	w.does(want)
}

// childKinds has the start of a manifest for a built-in kind and a custom one, up to a map of strings, with that map's path.
var childKinds = map[string]string{
	"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: ":    "data",
	"{apiVersion: GROUP/v1, kind: Widget, metadata: {name: a}, spec: ": "spec",
}

func TestEverywhereASetRepairsWhatItDeclaresAndLeavesTheRest(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		for start, path := range childKinds {
			a := start + "{one: x, two: x}}"
			w.declares("Created a", a)
			w.does("Unchanged a")

			must(w.t, w.patch(types.MergePatchType, start+"{one: patched, theirs: x}}"))
			w.wakesAndDoes("Repaired a")

			updated := w.get(w.t.Context(), a)
			unstructured.RemoveNestedField(updated.Object, path, "two")
			updated.SetManagedFields(nil)
			must(w.t, w.admin.Update(w.t.Context(), updated))
			w.wakesAndDoes("Repaired a")

			if err := w.patch(types.ApplyYAMLPatchType, start+"{one: applied}}"); !apierrors.IsConflict(err) {
				w.t.Fatalf("an apply of the set's field gave %v, want a conflict", err)
			}
			must(w.t, w.patch(types.ApplyYAMLPatchType, start+"{one: applied}}", client.ForceOwnership))
			w.wakesAndDoes("Repaired a")
			w.has(a, path, `{"one":"x","theirs":"x","two":"x"}`)

			w.declares("Changed a", start+"{one: x}}")
			w.has(a, path, `{"one":"x","theirs":"x"}`)

			w.delete(a)
			w.wakesAndDoes("Created a")
			w.declares("Pruned a")
			w.has(a, path, "absent")
		}
	})
}

func TestEverywhereARestartWritesNothingAndMissesNoDrift(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		const service = "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {app: %s}, ports: [{name: http, port: 80}]}}"
		const secret = "{apiVersion: v1, kind: Secret, metadata: {name: b}, stringData: {k: v}}"
		w.declares("Created a, Created b", fmt.Sprintf(service, "web"), secret)
		w.has(secret, "data", `{"k":"dg=="}`)
		w.restart()
		w.does("Unchanged a, Unchanged b")

		must(w.t, w.patch(types.MergePatchType, "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {app: other}}}"))
		w.restart()
		w.does("Repaired a, Unchanged b")
		w.has(fmt.Sprintf(service, ""), "spec.selector", `{"app":"web"}`)
		w.restart()
		w.declares("Unchanged b, Pruned a", secret)
	})
}

func TestEverywhereASetAdoptsOnlyWhatItsParentControls(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		for start, path := range childKinds {
			a := start + "{one: x}}"
			w.create(start + "{one: theirs}}")
			w.declares("Failed a, NotOwned", a)
			w.has(a, path, `{"one":"theirs"}`)
			w.delete(a)
			w.wakesAndDoes("Created a")

			w.delete(a)
			w.create(start + "{one: theirs}}")
			w.wakesAndDoes("Failed a, NotOwned")
			w.delete(a)

			earlier, parent := w.object(start+"{one: x, dropped: x}}"), w.parent()
			earlier.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(parent, parent.GroupVersionKind())})
			must(w.t, w.admin.Create(w.t.Context(), earlier))
			w.wakesAndDoes("Adopted a")
			w.has(a, path, `{"one":"x"}`)
			w.declares("Pruned a")
		}
	})
}

func TestEverywherePruningLetsAKeptChildGoAndWaitsForFinalizers(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		const (
			kept    = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {duckwatch.dev/prune: keep}}, data: {k: v}}"
			held    = "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [%s]}}"
			account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: account}}"
		)
		w.declares("Created kept, Created held, Created account", kept, fmt.Sprintf(held, "example.com/hold"), account)
		w.declares("Pruned held, Kept kept, Postponed account")
		w.has(kept, "data", `{"k":"v"}`)
		w.does("Postponed held, Postponed account")
		must(w.t, w.patch(types.MergePatchType, fmt.Sprintf(held, "")))
		w.wakesAndDoes("Pruned account")
	})
}

func TestEverywhereAnotherVersionIsTheSameChild(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		const widget = "{apiVersion: GROUP/%s, kind: Widget, metadata: {name: a}, spec: {%s}}"
		old := fmt.Sprintf(widget, "v1", "one: x, two: x")
		w.declares("Created a", old)
		w.declares("Changed a", fmt.Sprintf(widget, "v2", "one: x"))
		w.has(old, "spec", `{"one":"x"}`)
		w.declares("Pruned a")
		w.has(old, "spec", "absent")
	})
}

func TestEverywhereAParentStaysUntilItsChildrenInAnotherClusterHaveGone(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		const a = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: %s}}"
		w.target = func(ctx context.Context) context.Context { return duck.WithCluster(ctx, "edge", w.edge) }
		w.declares("Created a", fmt.Sprintf(a, "v"))
		must(w.t, w.patch(types.MergePatchType, fmt.Sprintf(a, "drift")))
		w.wakesAndDoes("Repaired a")

		// Another finalizer comes and goes, which is not a deletion with --cascade=orphan.
		for _, edit := range []func([]string) []string{func(f []string) []string { return append(f, "example.com/other") }, func(f []string) []string { return f[:1] }} {
			parent := w.parent()
			parent.SetFinalizers(edit(parent.GetFinalizers()))
			must(w.t, w.admin.Update(w.t.Context(), parent))
		}
		w.delete(theParent)
		w.does("Pruned a")
		w.has(fmt.Sprintf(a, ""), "data", "absent")
		if parent := w.parent(); parent != nil {
			w.t.Errorf("the parent stays: %v", parent)
		}
	})
}

func TestEverywhereAMissingRightIsNamedAndAGrantWakes(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		grant := w.revoke()
		w.target = func(ctx context.Context) context.Context {
			return duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: w.tenant})
		}
		w.declares("Failed a, Forbidden", "{apiVersion: v1, kind: Secret, metadata: {name: a}}")
		if !strings.Contains(w.err.Error(), "on it to "+w.tenant) || !strings.Contains(w.err.Error(), "create, patch and delete") {
			w.t.Errorf("the error does not say what to grant: %v", w.err)
		}
		grant()
		w.wakesAndDoes("Created a")
	})
}

func TestEverywhereAnApplyCreatesAndDropsWhatItNoLongerHas(t *testing.T) {
	conformSets(t, func(w *setWorld) {
		for start, path := range childKinds {
			w.target = func(ctx context.Context) context.Context { return duck.WithCluster(ctx, "edge", w.edge) }
			must(w.t, w.patch(types.ApplyYAMLPatchType, start+"{one: x, two: x}}"))
			must(w.t, w.patch(types.MergePatchType, start+"{patched: x}}"))
			must(w.t, w.patch(types.ApplyYAMLPatchType, start+"{one: z}}"))
			w.has(start+"{}}", path, `{"one":"z","patched":"x"}`)
		}
	})
}
