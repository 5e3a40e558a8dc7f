package adoption_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	knativeaddressable "knative.dev/pkg/client/injection/ducks/duck/v1/addressable"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/logging"
	knativeresolver "knative.dev/pkg/resolver"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A legacy is a Knative controller with one object, written before Attach.
type legacy struct {
	impl      *controller.Impl
	parent    *metav1.PartialObjectMetadata
	reconcile func(context.Context) (string, error)
	seen      atomic.Pointer[string]
	passes    atomic.Int32
}

// Reconcile never fails, so that only a wake can cause another.
func (l *legacy) Reconcile(ctx context.Context, _ string) error {
	seen, err := l.reconcile(ctx)
	if err != nil {
		seen = err.Error()
	}
	l.passes.Add(1)
	l.seen.Store(&seen)
	return nil
}

func (o objects) runInformer(resync time.Duration) cache.SharedIndexInformer {
	informer := dynamicinformer.NewFilteredDynamicInformer(o.client, o.crd.GVR(), o.namespace, resync, nil, nil).Informer()
	var wg sync.WaitGroup
	wg.Go(func() { informer.RunWithContext(o.t.Context()) })
	o.t.Cleanup(wg.Wait)
	becomes(o.t, "HasSynced", true, informer.HasSynced)
	return informer
}

func attachLegacy(ctx context.Context, t *testing.T, namespace string) *legacy {
	t.Helper()
	parents := newKind(t, "Parent", namespace)
	parents.create("parent", `"spec": {}`)
	l := &legacy{parent: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "parent"}}}
	l.seen.Store(new(""))
	l.impl = controller.NewContext(ctx, l, controller.ControllerOptions{WorkQueueName: namespace, Logger: logging.FromContext(ctx)})
	reconciler.Attach(ctx, l.impl, parents.runInformer(0))
	return l
}

func (l *legacy) run(t *testing.T, reconcile func(context.Context) (string, error)) {
	l.reconcile = reconcile
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := l.impl.RunContext(t.Context(), 1); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(wg.Wait)
}

func (l *legacy) sees(t *testing.T, want string) {
	t.Helper()
	becomes(t, "what the reconciler saw", want, func() string { return *l.seen.Load() })
}

// trackAndGet is the Knative idiom: track, then read by other means.
func (l *legacy) trackAndGet(builds objects) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		ref := knativetracker.Reference{APIVersion: builds.crd.APIVersion(), Kind: builds.crd.Kind, Namespace: builds.namespace, Name: "app"}
		if err := l.impl.Tracker.TrackReference(ref, l.parent); err != nil {
			return "", err
		}
		o, err := builds.resource().Get(ctx, "app", metav1.GetOptions{})
		if err != nil {
			return "absent", nil //nolint:nilerr // the answer that the test waits for
		}
		return o.GetLabels()["image"], nil
	}
}

func labelled(image string) string { return `"metadata": {"labels": {"image": "` + image + `"}}` }

func (l *legacy) follows(t *testing.T, builds objects) {
	t.Helper()
	l.run(t, l.trackAndGet(builds))
	l.sees(t, "absent")
	builds.create("app", labelled("1"))
	l.sees(t, "1")
	builds.patch("app", labelled("2"))
	l.sees(t, "2")
	builds.delete("app")
	l.sees(t, "absent")
}

func TestTrackReferenceWakesWithNoInformerOfItsOwn(t *testing.T) {
	t.Parallel()
	builds := newKind(t, "Build", env.Namespace(t))
	attachLegacy(withFactory(t, env.Config()), t, builds.namespace).follows(t, builds)
}

func TestOnChangedFromAnOwnInformerStillWakes(t *testing.T) {
	t.Parallel()
	builds := newKind(t, "Build", env.Namespace(t))
	// The factory has no rights, so every wake has to come through OnChanged.
	l := attachLegacy(withFactory(t, env.Identity(t).Config()), t, builds.namespace)
	_, err := builds.runInformer(0).AddEventHandler(controller.HandleAll(controller.EnsureTypeMeta(l.impl.Tracker.OnChanged, builds.crd.GVK())))
	must(t, err)
	l.follows(t, builds)
}

func TestKnativesURIResolverWorksAfterAttach(t *testing.T) {
	t.Parallel()
	sinks := newKind(t, "Sink", env.Namespace(t))
	sinks.create("app", `"status": {"address": {"url": "http://one"}}`)
	ctx := withFactory(t, env.Config())
	ctx = knativeaddressable.WithDuck(context.WithValue(ctx, dynamicclient.Key{}, env.Dynamic))
	l := attachLegacy(ctx, t, sinks.namespace)
	resolver := knativeresolver.NewURIResolverFromTracker(ctx, l.impl.Tracker)

	l.run(t, func(ctx context.Context) (string, error) {
		ref := &duckv1.KReference{APIVersion: sinks.crd.APIVersion(), Kind: "Sink", Namespace: sinks.namespace, Name: "app"}
		url, err := resolver.URIFromDestinationV1(ctx, duckv1.Destination{Ref: ref}, l.parent)
		return url.String(), err
	})
	l.sees(t, "http://one")
	for _, url := range []string{"http://two", "http://three"} {
		sinks.patch("app", `"status": {"address": {"url": "`+url+`"}}`)
		l.sees(t, url)
	}
}

func TestARegisteredInformerReplacesTheWatchAndOutlivesTheFactory(t *testing.T) {
	t.Parallel()
	builds := newKind(t, "Build", env.Namespace(t))
	builds.create("app", image("1"))
	informer := builds.runInformer(time.Second)
	var resyncs atomic.Int32
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { resyncs.Add(1) }})
	must(t, err)

	ctx, stopFactory := context.WithCancel(quietly(t))
	defer stopFactory()
	factory, err := duck.NewInformerFactory(ctx, env.Config())
	must(t, err)
	must(t, factory.RegisterInformer(builds.crd.GVK(), builds.namespace, informer))

	l := attachLegacy(duck.WithInformerFactory(ctx, factory), t, builds.namespace)
	l.run(t, func(ctx context.Context) (string, error) {
		if err := tracker.Track(ctx, builds.ref("app")); err != nil {
			return "", err
		}
		return getImage(builds.ref("app"))(ctx)
	})
	l.sees(t, "1")
	builds.patch("app", image("2"))
	l.sees(t, "2")
	builds.watchesBecome(1)

	awaitResyncs := func() {
		until := resyncs.Load() + 2
		becomes(t, "two resyncs later", true, func() bool { return resyncs.Load() >= until })
	}
	awaitResyncs() // lets the last wake's passes finish
	before := l.passes.Load()
	awaitResyncs()
	if got := l.passes.Load() - before; got != 0 {
		t.Errorf("resyncs caused %d passes", got)
	}

	stopFactory()
	builds.create("later", image("1"))
	becomes(t, "the size of the informer's store", 2, func() int { return len(informer.GetStore().ListKeys()) })
}
