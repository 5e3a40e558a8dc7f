package adoption_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// withParent gives an operator one object to reconcile.
func (o *operator) withParent(namespace string) *operator {
	o.parents = newKind(o.t, "Parent", namespace)
	o.parents.create("parent", `"spec": {}`)
	return o
}

func (o *operator) secretReader() func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		var secret corev1.Secret
		err := o.GetClient().Get(ctx, client.ObjectKey{Namespace: o.parents.namespace, Name: "wanted"}, &secret)
		return string(secret.Data["key"]), client.IgnoreNotFound(err)
	}
}

func (o *operator) secretLister(option client.ListOption) func(context.Context) (string, error) {
	return func(ctx context.Context) (text string, err error) {
		var secrets corev1.SecretList
		err = o.GetClient().List(ctx, &secrets, client.InNamespace(o.parents.namespace), option)
		for _, secret := range secrets.Items {
			text += string(secret.Data["key"])
		}
		return text, err
	}
}

func TestUnderAttachEveryReadOfTheClientSubscribes(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"on demand", "informer", "DisableFor"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			namespace := env.Namespace(t)
			options := confinedTo(namespace)
			if setting == "DisableFor" {
				options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
			}
			o := newManaged(t, env.Config(), options).withParent(namespace)
			byField := client.MatchingFields{"metadata.name": "wanted"}
			if setting == "informer" {
				byField = client.MatchingFields{"first": "v"}
				must(t, o.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "first", func(o client.Object) []string {
					return []string{secretValue(o)[0][:1]}
				}))
			}
			var passes atomic.Int32
			var seen []func() string
			for _, read := range []func(context.Context) (string, error){
				o.secretReader(), o.secretLister(client.HasLabels{"wanted"}), o.secretLister(byField),
				func(ctx context.Context) (string, error) { // unstructured, which the client reads live
					secret := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
					err := o.GetClient().Get(ctx, client.ObjectKey{Namespace: namespace, Name: "wanted"}, secret)
					return secret.GetLabels()["wanted"], client.IgnoreNotFound(err)
				},
			} {
				_, last := o.reading(func(ctx context.Context) (string, error) {
					defer passes.Add(1)
					return read(ctx)
				})
				seen = append(seen, last)
			}
			o.start()
			allSee := func(want string, wantPasses int) {
				t.Helper()
				for i, last := range seen {
					becomes(t, "read "+strconv.Itoa(i), want, last)
				}
				becomes(t, "the number of passes", wantPasses*len(seen), func() int { return int(passes.Load()) })
			}
			allSee("", 1)
			for i, value := range []string{"v1", "v2"} {
				putSecret(t, namespace, "other", "other"+value, nil)
				putSecret(t, namespace, "wanted", value, map[string]string{"wanted": value})
				allSee(value, 2+i)
			}
			must(t, env.Kube.CoreV1().Secrets(namespace).Delete(t.Context(), "wanted", metav1.DeleteOptions{}))
			allSee("", 4)
		})
	}
}

func TestAClientReadUnderAttachWaitsForARightAndACRDWithNoRetry(t *testing.T) {
	t.Parallel()
	id, namespace := env.Identity(t), env.Namespace(t)
	options := confinedTo(namespace)
	options.Client.Cache = &client.CacheOptions{Unstructured: true}
	o := newManaged(t, id.Config(), options).withParent(namespace)
	id.Grant(t, namespace, testenv.Rule(o.parents.crd.Resource()))
	builds := objects{t, env.Dynamic, testenv.CRD{Group: env.Group(), Kind: "Build"}, namespace}
	var passes atomic.Int32
	_, seen := o.reading(func(ctx context.Context) (string, error) {
		passes.Add(1)
		build := &unstructured.Unstructured{}
		build.SetGroupVersionKind(builds.crd.GVK())
		err := o.GetClient().Get(ctx, client.ObjectKey{Namespace: namespace, Name: "app"}, build)
		return build.GetName(), err
	})
	o.start()
	becomes(t, "the read", "UnknownKind", seen)
	env.InstallCRD(t, builds.crd)
	becomes(t, "the read", "Forbidden", seen)
	id.Grant(t, namespace, testenv.Rule(builds.crd.Resource()))
	becomes(t, "the read", "NotFound", seen)
	builds.create("app", image("1"))
	becomes(t, "the read", "app", seen)
	if got := passes.Load(); got > 5 {
		t.Errorf("%d passes for four answers", got)
	}
}

func TestAClientReadIsPutToThePoliciesAndLeavesTheObserverToThePredicates(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	o := newManaged(t, env.Config(), confinedTo(namespace, "default"))
	putSecret(t, namespace, "parent", "1", nil)
	var reason atomic.Pointer[string]
	tracked := ctrlruntime.Attach(o, &corev1.Secret{}, reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		err := o.GetClient().Get(ctx, req.NamespacedName, &corev1.Secret{})
		if err == nil {
			err = o.GetClient().Get(ctx, client.ObjectKey{Namespace: "default", Name: "theirs"}, &corev1.ConfigMap{})
		}
		reason.Store(new(tracker.Reason(err)))
		return ctrl.Result{}, err
	}), tracker.WithOwnNamespaceOnly())
	must(t, ctrl.NewControllerManagedBy(o).For(&corev1.Secret{}).WatchesRawSource(tracked).Complete(tracked))
	o.start()
	becomes(t, "the read of another namespace is refused", true, func() bool { return reason.Load() != nil && *reason.Load() == "Refused" })
	becomes(t, "the number of observers with references", 0, func() int { return len(tracked.Tracker().Observers()) })
}

func TestAttachStartsNoInformerOfWholeObjectsThatForDoesNot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stock bool
		as    builder.ForOption
		want  string
	}{
		"stock, metadata": {true, builder.OnlyMetadata, "metadata"},
		"stock, whole":    {true, builder.WithPredicates(), "whole"},
		"ours, metadata":  {false, builder.OnlyMetadata, "metadata"},
		"ours, whole":     {false, builder.WithPredicates(), "whole"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace, through := env.Namespace(t), env.Proxy(t)
			putSecret(t, namespace, "parent", "1", nil)
			o := newStock(t, through.Config(env.Config()), confinedTo(namespace))
			if !c.stock {
				o = newManaged(t, through.Config(env.Config()), confinedTo(namespace))
			}
			var reconciled client.Object = &corev1.Secret{}
			if c.stock && c.want == "metadata" {
				reconciled = &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
			}
			tracked := ctrlruntime.Attach(o, reconciled, reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
				return ctrl.Result{}, tracker.Track(ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "settings"})
			}))
			must(t, ctrl.NewControllerManagedBy(o).For(&corev1.Secret{}, c.as).WatchesRawSource(tracked).Complete(tracked))
			o.start()
			becomes(t, "the reference is served", true, func() bool {
				if tracked.Tracker() == nil {
					return false
				}
				explanation, _ := tracked.Tracker().Explain(client.ObjectKey{Namespace: namespace, Name: "parent"})
				return len(explanation.References) == 1 && explanation.References[0].State == "NotFound"
			})
			var got []string
			for _, r := range through.Requests(proxy.Resource("secrets"), proxy.Streaming) {
				got = append(got, map[bool]string{true: "metadata", false: "whole"}[strings.Contains(r.Accept, "PartialObjectMetadata")])
			}
			if got := strings.Join(got, ","); got != c.want {
				t.Errorf("the watches carry %q, want %q", got, c.want)
			}
		})
	}
}

// A backlog is an operator with one worker, whose passes a test lets through.
type backlog struct {
	*operator
	adapter *ctrlruntime.Adapter
	// created is the name of the last object whose creation has reached the predicates.
	created atomic.Pointer[string]

	mu     sync.Mutex
	passes []string
	// paused is closed when the pass after the first pauseAt has begun, which waits for resume.
	paused, resume chan struct{}
}

func newBacklog(t *testing.T, config *rest.Config, parents objects, pauseAt int, predicates ...predicate.Predicate) *backlog {
	// A watch that is held back must not give way to a LIST, however slow the machine.
	b := &backlog{operator: newManaged(t, config, confinedTo(parents.namespace), duck.WithStallTimeout(time.Hour)), paused: make(chan struct{}), resume: make(chan struct{})}
	b.parents = parents
	b.created.Store(new(""))
	noting := predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool {
		b.created.Store(new(e.Object.GetName()))
		return e.Object.GetName() != "marker"
	}}
	b.adapter = b.control(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		b.mu.Lock()
		b.passes = append(b.passes, req.Name)
		count := len(b.passes)
		b.mu.Unlock()
		if count == pauseAt+1 {
			close(b.paused)
			select {
			case <-b.resume:
			case <-ctx.Done():
			}
		}
		return ctrl.Result{}, readSettings(ctx)
	}, append(predicates, noting)...)
	return b
}

func (b *backlog) seen() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.passes)
}

// awaitEvents returns once For has enqueued what has been created so far.
func (b *backlog) awaitEvents() {
	b.parents.create("marker", `"spec": {}`)
	becomes(b.t, "the last object to be created", "marker", func() string { return *b.created.Load() })
}

func readSettings(ctx context.Context) error {
	_, err := tracker.Get[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "settings"})
	return err
}

func TestANewObjectOvertakesTheWakesThatFollowAStart(t *testing.T) {
	t.Parallel()
	const count = 100
	parents := newKind(t, "Parent", env.Namespace(t))
	for i := range count {
		parents.create("old"+strconv.Itoa(i), `"spec": {}`)
	}
	var lag testenv.Lag
	release := lag.Hold()
	b := newBacklog(t, lag.Config(env.Config(), "configmaps"), parents, count)
	b.start()
	becomes(t, "the number of first passes", count, func() int { return len(b.seen()) })
	release()
	<-b.paused
	parents.create("new", `"spec": {}`)
	b.awaitEvents()
	close(b.resume)
	becomes(t, "the number of passes", 2*count+1, func() int { return len(b.seen()) })
	if place := slices.Index(b.seen(), "new") - count; place != 1 {
		t.Errorf("the new object ran after %d wakes", place)
	}
}

func TestDeletionsGoFirstUnlessAPredicateHidesThem(t *testing.T) {
	t.Parallel()
	const count = 100
	parents := newKind(t, "Parent", env.Namespace(t))
	for i := range count {
		parents.create("a"+strconv.Itoa(i), `"spec": {}`)
	}
	for _, name := range []string{"before", "hidden", "later"} {
		parents.create(name, `"metadata": {"finalizers": ["example.com/hold"]}`)
	}
	parents.delete("before")
	parents.delete("hidden")
	var lag testenv.Lag
	defer lag.Hold()() // so that no read is answered, and nobody woken
	b := newBacklog(t, lag.Config(env.Config(), "configmaps"), parents, 1,
		predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetName() != "hidden" }))
	b.start()
	<-b.paused
	for i := range count {
		parents.create("new"+strconv.Itoa(i), `"spec": {}`)
	}
	parents.delete("later")
	// The release of this reference shows how far the Adapter has come.
	hidden := client.ObjectKey{Namespace: parents.namespace, Name: "hidden"}
	must(t, b.adapter.Tracker().Observe(t.Context(), hidden, func(ctx context.Context) error {
		return tracker.Track(ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "settings"})
	}))
	parents.patch("before", `"metadata": {"finalizers": null}`)
	parents.patch("hidden", `"metadata": {"finalizers": null}`)
	b.awaitEvents()
	becomes(t, "the Adapter has seen all that", false, func() bool {
		_, known := b.adapter.Tracker().Explain(hidden)
		return known
	})
	close(b.resume)
	becomes(t, "the number of passes", 2*count+3, func() int { return len(b.seen()) })
	if seen := b.seen(); seen[0] != "before" || seen[2] != "later" || slices.Contains(seen, "hidden") {
		t.Errorf("the passes were %v", seen)
	}
}

func TestChildrenWorkUnderControllerRuntime(t *testing.T) {
	t.Parallel()
	for _, stock := range []bool{false, true} {
		t.Run(fmt.Sprint("stock=", stock), func(t *testing.T) {
			t.Parallel()
			id, namespace, lag := env.Identity(t), env.Namespace(t), testenv.Lag{Delay: 100 * time.Millisecond}
			o := newManaged(t, lag.Config(id.Config(), "configmaps"), confinedTo(namespace), duck.WithIdleGrace(time.Second))
			var options []children.Option
			if stock {
				o, options = newStock(t, lag.Config(id.Config(), "configmaps"), confinedTo(namespace)), append(options, children.WithNamespaces(namespace))
			}
			parents := o.withParent(namespace).parents
			id.Grant(t, namespace, testenv.Rule(parents.crd.Resource()), testenv.Rule(schema.GroupResource{Resource: "configmaps"}, "*"))
			example := &unstructured.Unstructured{}
			example.SetGroupVersionKind(parents.crd.GVK())

			var results *children.Controller[corev1.ConfigMap]
			r := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				parent := example.DeepCopy()
				if err := o.GetCache().Get(ctx, req.NamespacedName, parent); err != nil {
					return ctrl.Result{}, client.IgnoreNotFound(err)
				}
				existing, err := results.List(parent)
				switch {
				case err != nil:
				case parent.GetLabels()["done"] != "" && len(existing) > 0:
					err = results.Delete(ctx, existing[0])
				case parent.GetLabels()["done"] == "" && len(existing) == 0:
					child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: req.Name + "-"}}
					if err := results.Claim(ctx, parent, child); err != nil {
						return ctrl.Result{}, err
					}
					return ctrl.Result{RequeueAfter: time.Millisecond}, o.GetClient().Create(ctx, child)
				}
				return ctrl.Result{}, err
			})
			tracked := ctrlruntime.Attach(o, example, r)
			results = ctrlruntime.Children[corev1.ConfigMap](tracked, children.Config{
				Name: "example.com/result", Parent: parents.crd.GVK(), Child: corev1.SchemeGroupVersion.WithKind("ConfigMap"),
			}, options...)
			must(t, ctrl.NewControllerManagedBy(o).For(example).WatchesRawSource(tracked).Complete(tracked))
			parents.create("second", `"spec": {}`)
			o.start()

			states := func() (text string) {
				list, err := env.Kube.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
				must(t, err)
				for _, child := range list.Items {
					text += fmt.Sprint(child.GenerateName, len(child.Finalizers), " ")
				}
				return text
			}
			becomes(t, "the children", "parent-1 second-1 ", states)
			parents.patch("parent", `"metadata": {"labels": {"done": "yes"}}`)
			parents.delete("second")
			becomes(t, "the children, with one deleted and one released", "second-0 ", states)
		})
	}
}

func TestAWrongConfigOfChildrenFailsTheManagersStart(t *testing.T) {
	t.Parallel()
	o := newManaged(t, env.Config(), confinedTo(env.Namespace(t)))
	tracked := ctrlruntime.Attach(o, &corev1.Secret{}, reconcile.Func(nil))
	ctrlruntime.Children[corev1.Pod](tracked, children.Config{Name: "pod"})
	must(t, ctrl.NewControllerManagedBy(o).For(&corev1.Secret{}).WatchesRawSource(tracked).Complete(tracked))
	if err := o.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "needs a domain") {
		t.Errorf("got %v", err)
	}
}

func TestAttachHandsNoOtherTypeToATransformOfAStockManager(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	putSecret(t, namespace, "parent", "1", nil)
	options := confinedTo(namespace)
	options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Transform: func(item any) (any, error) {
		if _, ok := item.(*corev1.Secret); !ok {
			t.Errorf("the transform got %T", item)
		}
		return item, nil
	}}}
	o := newStock(t, env.Config(), options)
	var ran atomic.Bool
	tracked := ctrlruntime.Attach(o, &corev1.Secret{}, reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		ran.Store(true)
		return ctrl.Result{}, nil
	}))
	must(t, ctrl.NewControllerManagedBy(o).For(&corev1.Secret{}).WatchesRawSource(tracked).Complete(tracked))
	o.start()
	becomes(t, "a pass has run", true, ran.Load)
}
