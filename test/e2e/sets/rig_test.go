package sets_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const setName = "example.com/shop"

// A rig is a controller with one parent, whose passes the test makes itself.
type rig struct {
	t         *testing.T
	namespace string
	// kind and key are the parent's.
	kind     testenv.CRD
	key      types.NamespacedName
	identity *testenv.Identity
	proxy    *proxy.Proxy
	events   *record.FakeRecorder

	// reconcile is called for a parent that is not being deleted, unless it is nil. Then declare is synced.
	reconcile func(context.Context, *apply.Set) error
	declare   func() []apply.Object
	options   []apply.Option
	// target, if set, names the tenant or the cluster.
	target func(context.Context) context.Context
	// stale, if set, is the parent as the controller's cache has it.
	stale *unstructured.Unstructured

	ctx     context.Context // it ends with the controller
	stop    context.CancelFunc
	tracker *tracker.Tracker
	woken   chan struct{}
	// These are of the last pass.
	err      error
	children []apply.Child
}

// newRig returns one whose controller may do everything.
func newRig(t *testing.T, declare func() []apply.Object) *rig {
	t.Helper()
	t.Parallel()
	return newRigOf(t, shops, declare)
}

func newRigOf(t *testing.T, kind testenv.CRD, declare func() []apply.Object) *rig {
	t.Helper()
	r := &rig{t: t, kind: kind, namespace: env.Namespace(t), identity: env.Identity(t), proxy: env.Proxy(t), declare: declare, events: record.NewFakeRecorder(10_000)}
	r.identity.Grant(t, "", testenv.Rule(schema.GroupResource{Group: "*", Resource: "*"}, "*"))
	if r.key.Name = env.Name("parent"); !kind.ClusterScoped {
		r.key.Namespace = r.namespace
	}
	r.createParent()
	r.restart()
	return r
}

func (r *rig) parents() dynamic.ResourceInterface {
	return env.Dynamic.Resource(r.kind.GVR()).Namespace(r.key.Namespace)
}

func (r *rig) createParent() {
	r.t.Helper()
	_, err := r.parents().Create(r.t.Context(), manifest(r.t, "{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {}}", r.kind.APIVersion(), r.kind.Kind, r.key.Name), metav1.CreateOptions{})
	must(r.t, err)
}

// parent returns nil if it has gone.
func (r *rig) parent() *unstructured.Unstructured { return r.get(r.parents(), r.key.Name) }

func (r *rig) deleteParent(policy metav1.DeletionPropagation) {
	r.t.Helper()
	must(r.t, r.parents().Delete(r.t.Context(), r.key.Name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (r *rig) config() *rest.Config { return r.proxy.Config(r.identity.Config()) }

// restart ends the controller, and starts one that knows nothing.
func (r *rig) restart() {
	r.t.Helper()
	if r.stop != nil {
		r.stop()
	}
	r.ctx, r.stop = context.WithCancel(controller.WithEventRecorder(logging.WithLogger(r.t.Context(), zap.NewNop().Sugar()), r.events))
	factory, err := duck.NewInformerFactory(r.ctx, r.config(), duck.WithAccessRecheck(5*time.Second))
	must(r.t, err)
	woken := make(chan struct{}, 1)
	r.woken, r.tracker = woken, tracker.New(duck.WithInformerFactory(r.ctx, factory), func(types.NamespacedName) {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
}

// pass makes one, and returns the reason of its error.
func (r *rig) pass() string {
	r.t.Helper()
	select {
	case <-r.woken:
	default:
	}
	parent := r.stale.DeepCopy()
	if parent == nil {
		parent = r.parent()
	}
	if parent == nil {
		return "Gone"
	}
	r.err = r.tracker.Observe(r.ctx, r.key, func(ctx context.Context) error {
		if r.target != nil {
			ctx = r.target(ctx)
		}
		set := apply.NewSet(ctx, setName, parent, r.options...)
		defer func() { r.children = set.Children() }()
		switch {
		case parent.GetDeletionTimestamp() != nil:
			return set.Finalize(ctx)
		case r.reconcile != nil:
			return r.reconcile(ctx, set)
		}
		return set.Sync(ctx, r.declare()...)
	})
	return tracker.Reason(r.err)
}

func (r *rig) awaitWake() {
	r.t.Helper()
	select {
	case <-r.woken:
	case <-time.After(testenv.Timeout):
		r.t.Fatalf("the parent is not woken after a pass that ended on: %v", r.err)
	}
}

// reaches makes a pass, and then one for each wake, until one ends on that reason. "" is success.
func (r *rig) reaches(reason string) {
	r.t.Helper()
	r.until(func(got string) bool { return got == reason })
}

func (r *rig) until(done func(reason string) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(testenv.Timeout); !done(r.pass()); r.awaitWake() {
		if r.err != nil && !failure.AllTracked(r.err) || time.Now().After(deadline) {
			r.t.Fatalf("the last pass ended on: %v", r.err)
		}
	}
}

// wakesTo is reaches, where the first pass must have a wake too.
func (r *rig) wakesTo(reason string) {
	r.t.Helper()
	r.awaitWake()
	r.reaches(reason)
}

// does goes on, from a wake, until a pass does that with a child.
func (r *rig) does(action apply.Action, name string) {
	r.t.Helper()
	r.awaitWake()
	r.until(func(string) bool { return slices.Contains(r.actions(), string(action)+" "+name) })
}

// fails makes passes until one is not pending, and checks its reason and its text.
func (r *rig) fails(reason string, parts ...string) {
	r.t.Helper()
	r.until(func(got string) bool { return got != "Pending" })
	if got := tracker.Reason(r.err); got != reason {
		r.t.Fatalf("the pass ended on %q, and not on %q: %v", got, reason, r.err)
	}
	r.says(parts...)
}

func (r *rig) actions() (all []string) {
	for _, child := range r.children {
		all = append(all, string(child.Action)+" "+child.Name)
	}
	return all
}

// says checks the last error's text.
func (r *rig) says(parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if r.err == nil || !strings.Contains(r.err.Error(), part) {
			r.t.Fatalf("the error does not say %q: %v", part, r.err)
		}
	}
}

// requests returns those that match since the last call, sorted, as "verb resource name status".
func (r *rig) requests(match proxy.Match) (all []string) {
	for _, request := range r.proxy.Requests(match) {
		all = append(all, fmt.Sprint(request.Verb, " ", request.Resource, " ", strings.Replace(request.Name, r.key.Name, "parent", 1), " ", request.Status))
	}
	r.proxy.ClearLog()
	slices.Sort(all)
	return all
}

func isWrite(request proxy.Request) bool {
	return proxy.Write(request) && request.Resource != "selfsubjectrulesreviews"
}

func (r *rig) writes() []string { return r.requests(isWrite) }

// rests checks that neither another pass nor a restart writes anything, and that the pass makes no request at all.
func (r *rig) rests() {
	r.t.Helper()
	reason := r.pass()
	r.proxy.ClearLog()
	expect(r.t, "the outcome of another pass", r.pass(), reason)
	expect(r.t, "its requests", r.requests(func(request proxy.Request) bool { return isWrite(request) || request.Verb == "get" }), nil)
	r.restart()
	r.reaches(reason)
	expect(r.t, "the writes after a restart", r.writes(), nil)
}

func (r *rig) takeEvents() (all []string) {
	for len(r.events.Events) > 0 {
		all = append(all, strings.ReplaceAll(<-r.events.Events, r.namespace+"/", ""))
	}
	return all
}

// in returns an administrator's client for a resource in the rig's namespace.
func (r *rig) in(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return env.Dynamic.Resource(resource).Namespace(r.namespace)
}

// get returns nil for an object that is absent.
func (r *rig) get(from dynamic.ResourceInterface, name string) *unstructured.Unstructured {
	r.t.Helper()
	found, err := from.Get(r.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(r.t, err)
	return found
}

// field returns the text of a value, or "<nil>".
func (r *rig) field(from dynamic.ResourceInterface, name string, path ...string) string {
	r.t.Helper()
	found := r.get(from, name)
	if found == nil {
		return "absent"
	}
	value, _, _ := unstructured.NestedFieldNoCopy(found.Object, path...)
	return fmt.Sprint(value)
}

func (r *rig) names(from dynamic.ResourceInterface) (names []string) {
	r.t.Helper()
	list, err := from.List(r.t.Context(), metav1.ListOptions{})
	must(r.t, err)
	for _, item := range list.Items {
		names = append(names, item.GetName())
	}
	return names
}

// patch takes a merge patch in YAML, and makes it as the field manager "rival".
func (r *rig) patch(to dynamic.ResourceInterface, name, patch string, subresources ...string) {
	r.t.Helper()
	_, err := to.Patch(r.t.Context(), name, types.MergePatchType, toJSON(r.t, patch), metav1.PatchOptions{FieldManager: "rival"}, subresources...)
	must(r.t, err)
}

func (r *rig) create(in dynamic.ResourceInterface, o *unstructured.Unstructured) *unstructured.Unstructured {
	r.t.Helper()
	created, err := in.Create(r.t.Context(), o, metav1.CreateOptions{FieldManager: "creator"})
	must(r.t, err)
	return created
}

// inventory returns the text of the parent's.
func (r *rig) inventory() string { return r.parent().GetAnnotations()[inventoryKey] }

const (
	inventoryKey = "inventory.duckwatch.dev/example.com_shop"
	labelKey     = "set.duckwatch.dev/example.com_shop"
)
