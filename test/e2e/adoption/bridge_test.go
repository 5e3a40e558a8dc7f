package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	knativeaddressable "knative.dev/pkg/client/injection/ducks/duck/v1/addressable"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	knativeresolver "knative.dev/pkg/resolver"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func address(url string) string {
	return `"status": {"address": {"url": "` + url + `", "caCerts": "pem"}}`
}

func TestTheStockResolverNeedsOnlyARoleAndSurvivesAMisfit(t *testing.T) {
	t.Parallel()
	for _, trackerOf := range []string{"Knative", "Attach"} {
		t.Run(trackerOf, func(t *testing.T) {
			t.Parallel()
			id, sinks := env.Identity(t), newKind(t, "Sink", env.Namespace(t))
			id.Grant(t, sinks.namespace, testenv.Rule(sinks.crd.Resource()))
			sinks.create("misfit", `"status": {"address": 7}`)

			// This is the order of sharedmain, which injects into the context that it is given.
			ctx, _ := injection.Default.SetupInformers(injection.WithConfig(bridge.With(quietly(t)), id.Config()), id.Config())
			l := attachLegacy(ctx, t, sinks.namespace)
			if trackerOf == "Knative" {
				l.impl.Tracker = knativetracker.New(l.impl.EnqueueKey, time.Hour)
			}
			resolver := knativeresolver.NewURIResolverFromTracker(ctx, l.impl.Tracker)
			l.run(t, func(ctx context.Context) (text string, _ error) {
				for _, name := range []string{"app", "misfit"} {
					ref := &duckv1.KReference{APIVersion: sinks.crd.APIVersion(), Kind: "Sink", Namespace: sinks.namespace, Name: name}
					switch found, err := resolver.AddressableFromDestinationV1(ctx, duckv1.Destination{Ref: ref}, l.parent); {
					case apierrors.IsNotFound(err):
						text += "absent;"
					case err != nil:
						text += tracker.Reason(err) + ";"
					default:
						text += found.URL.Host + " " + *found.CACerts + ";"
					}
				}
				return text, nil
			})
			l.sees(t, "absent;Misfit;")
			sinks.create("app", address("http://one"))
			l.sees(t, "one pem;Misfit;")
			sinks.patch("misfit", address("http://mended"))
			l.sees(t, "one pem;mended pem;")
			sinks.patch("app", `"status": {"address": 7}`)
			l.sees(t, "Misfit;mended pem;")
			sinks.delete("app")
			l.sees(t, "absent;mended pem;")
			if informerWatches(ctx, t) > 0 {
				t.Error("the resolver's handler has started an informer of every object")
			}
		})
	}
}

func TestNoWakeRunsAheadOfABridgedLister(t *testing.T) {
	t.Parallel()
	sinks, lag := newKind(t, "Sink", env.Namespace(t)), testenv.Lag{Delay: 200 * time.Millisecond}
	sinks.create("app", address("http://0"))
	// Only the watches of whole objects lag, so one of metadata would be first.
	lag.Only = func(r *http.Request) bool { return !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") }
	ctx := withFactory(t, lag.Config(env.Config(), "sinks"))

	woken := make(chan struct{}, 100)
	tr := tracker.New(ctx, func(types.NamespacedName) { woken <- struct{}{} })
	parent, ref := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: sinks.namespace, Name: "parent"}}, sinks.ref("app")
	must(t, tr.TrackReference(ref, parent))
	_, lister, err := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{}).Get(ctx, sinks.crd.GVR())
	must(t, err)
	host := func() string {
		sink, err := lister.ByNamespace(sinks.namespace).Get("app")
		must(t, err)
		return sink.(*duckv1.AddressableType).Status.Address.URL.Host
	}
	host()

	for _, want := range []string{"1", "2", "3"} {
		before, _ := tr.Explain(types.NamespacedName{Namespace: sinks.namespace, Name: "parent"})
		sinks.patch("app", address("http://"+want))
		for updated := false; !updated; {
			<-woken
			now, _ := tr.Explain(before.Observer)
			updated = len(now.Wakes) > len(before.Wakes) && now.Wakes[len(now.Wakes)-1].Change == "Updated"
		}
		if got := host(); got != want {
			t.Fatalf("woken for %s, and the lister has %s", want, got)
		}
	}
}

// hearing adds a handler, and returns what waits for all that it has heard, by name.
func hearing(t *testing.T, informer cache.SharedInformer) (hears func(want string)) {
	t.Helper()
	var mu sync.Mutex
	heard := map[string]string{}
	note := func(what string) func(any) {
		return func(item any) {
			mu.Lock()
			defer mu.Unlock()
			sink := item.(*duckv1.AddressableType)
			heard[sink.Kind+" "+sink.Name] += what
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: note("+"), UpdateFunc: controller.PassNew(note("~")), DeleteFunc: note("-")})
	must(t, err)
	becomes(t, "whether the handler has synced", true, registration.HasSynced)
	return func(want string) {
		t.Helper()
		becomes(t, "what the handler heard", want, func() string {
			mu.Lock()
			defer mu.Unlock()
			return fmt.Sprint(heard)
		})
	}
}

func informerWatches(ctx context.Context, t *testing.T) (count int) {
	t.Helper()
	factory, err := duck.GetInformerFactory(ctx)
	must(t, err)
	for _, w := range factory.Watches() {
		if w.Informer {
			count++
		}
	}
	return count
}

func TestABridgedInformerHearsOfEveryObjectThoughNothingIsRead(t *testing.T) {
	t.Parallel()
	sinks := newKind(t, "Sink", env.Namespace(t))
	sinks.create("first", address("http://0"))
	sinks.in(env.Namespace(t)).create("far", address("http://0"))
	ctx := bridge.With(withFactory(t, env.Config()))
	informer, lister, err := knativeaddressable.Get(ctx).Get(ctx, sinks.crd.GVR())
	must(t, err)
	if !informer.HasSynced() || informerWatches(ctx, t) > 0 {
		t.Fatal("an informer that nobody uses has not synced, or has a watch")
	}

	hears := hearing(t, informer)
	hears("map[Sink far:+ Sink first:+]")
	sinks.create("second", address("http://0"))
	sinks.patch("first", address("http://1"))
	sinks.delete("second")
	hears("map[Sink far:+ Sink first:+~ Sink second:+-]")

	// What is also read is heard of once, and even when it stops fitting.
	_, err = lister.Get(sinks.namespace + "/first")
	must(t, err)
	sinks.patch("first", address("http://2"))
	hears("map[Sink far:+ Sink first:+~~ Sink second:+-]")
	sinks.patch("first", `"status": {"address": 7}`)
	hears("map[Sink far:+ Sink first:+~~~ Sink second:+-]")
}

func TestABridgedInformersStoreHasEveryObjectAtItsFirstRead(t *testing.T) {
	t.Parallel()
	sinks := newKind(t, "Sink", env.Namespace(t))
	sinks.create("unread", address("http://0"))
	ctx := withFactory(t, env.Config())
	informer, _, err := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{}).Get(ctx, sinks.crd.GVR())
	must(t, err)
	if found := informer.GetStore().List(); len(found) != 1 || found[0].(*duckv1.AddressableType).Status.Address.URL.Host != "0" {
		t.Errorf("the store has %v", found)
	}
}

func TestABridgedInformerKeepsToInjectionsNamespaceAndResyncs(t *testing.T) {
	t.Parallel()
	id, sinks := env.Identity(t), newKind(t, "Sink", env.Namespace(t))
	id.Grant(t, sinks.namespace, testenv.Rule(sinks.crd.Resource()))
	sinks.create("unread", address("http://0"))
	ctx := controller.WithResyncPeriod(injection.WithNamespaceScope(withFactory(t, id.Config()), sinks.namespace), time.Second)
	informer, _, err := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{}).Get(ctx, sinks.crd.GVR())
	must(t, err)
	var resynced atomic.Bool
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(any, any) { resynced.Store(true) }})
	must(t, err)
	becomes(t, "whether there was a resync", true, resynced.Load)
}

func TestNoEventRunsAheadOfABridgedLister(t *testing.T) {
	t.Parallel()
	sinks, lag := newKind(t, "Sink", env.Namespace(t)), testenv.Lag{Delay: 200 * time.Millisecond}
	sinks.create("app", address("http://0"))
	lag.Only = func(r *http.Request) bool { return r.URL.Query().Has("fieldSelector") } // the lister's watch
	ctx := withFactory(t, lag.Config(env.Config(), "sinks"))
	informer, lister, err := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{}).Get(ctx, sinks.crd.GVR())
	must(t, err)
	read := make(chan string, 10)
	_, err = informer.AddEventHandler(controller.HandleAll(func(any) {
		if sink, err := lister.Get(sinks.namespace + "/app"); err != nil {
			read <- string(apierrors.ReasonForError(err))
		} else {
			read <- sink.(*duckv1.AddressableType).Status.Address.URL.Host
		}
	}))
	must(t, err)
	for _, step := range []struct {
		write func()
		want  string
	}{
		{func() {}, "0"},
		{func() { sinks.patch("app", address("http://1")) }, "1"},
		{func() { sinks.delete("app") }, "NotFound"},
		{func() { sinks.create("app", address("http://2")) }, "2"},
	} {
		step.write()
		if got := <-read; got != step.want {
			t.Fatalf("the handler heard of %s, and the lister has %s", step.want, got)
		}
	}
}

func TestAForbiddenBridgedInformerHearsOfWhatWasReadUntilItIsAllowed(t *testing.T) {
	t.Parallel()
	id, sinks := env.Identity(t), newKind(t, "Sink", env.Namespace(t))
	id.Grant(t, sinks.namespace, testenv.Rule(sinks.crd.Resource()))
	sinks.create("named", address("http://0"))
	sinks.create("selected", selected+address("http://0"))
	sinks.create("misfit", selected+`"status": {"address": 7}`)
	ctx := bridge.With(withFactory(t, id.Config()))
	informer, lister, err := knativeaddressable.Get(ctx).Get(ctx, sinks.crd.GVR())
	must(t, err)
	hears := hearing(t, informer)

	_, err = lister.Get(sinks.namespace + "/named")
	must(t, err)
	selector, err := metav1.LabelSelectorAsSelector(sinks.selector("").Selector)
	must(t, err)
	if found, err := lister.ByNamespace(sinks.namespace).List(selector); err != nil || len(found) != 1 {
		t.Fatalf("listed %v, %v", found, err)
	}
	if found, err := lister.List(labels.Nothing()); err != nil || len(found) > 0 {
		t.Fatalf("a selector of nothing listed %v, %v", found, err)
	}
	hears("map[Sink misfit:+ Sink named:+ Sink selected:+]")
	sinks.create("unread", address("http://0"))
	sinks.patch("named", address("http://1"))
	sinks.patch("selected", `"metadata": {"labels": null}`)
	hears("map[Sink misfit:+ Sink named:+~ Sink selected:+-]")

	id.Grant(t, "", testenv.Rule(sinks.crd.Resource()))
	hears("map[Sink misfit:+ Sink named:+~+ Sink selected:+-+ Sink unread:+]")
}

func TestABridgesErrorsAreThoseThatKnativeLooksFor(t *testing.T) {
	t.Parallel()
	sinks := newKind(t, "Sink", env.Namespace(t))
	ctx := withFactory(t, env.Identity(t).Config())
	factory := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{})
	if _, _, err := factory.Get(ctx, sinks.crd.GVR().GroupVersion().WithResource("others")); !apierrors.IsNotFound(err) || !errors.Is(err, duck.ErrUnknownKind) {
		t.Errorf("for a resource that is not served: %v", err)
	}
	_, lister, err := factory.Get(ctx, sinks.crd.GVR())
	must(t, err)
	if _, err := lister.ByNamespace(sinks.namespace).Get("app"); !apierrors.IsForbidden(err) {
		t.Errorf("with no right: %v", err)
	}
}
