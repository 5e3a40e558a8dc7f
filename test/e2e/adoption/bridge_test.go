package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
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

func TestABridgedInformerHearsOfWhatWasReadAndNothingElse(t *testing.T) {
	t.Parallel()
	sinks := newKind(t, "Sink", env.Namespace(t))
	sinks.create("named", address("http://0"))
	sinks.create("selected", selected+address("http://0"))
	sinks.create("misfit", selected+`"status": {"address": 7}`)
	ctx := bridge.With(withFactory(t, env.Config()))
	informer, lister, err := knativeaddressable.Get(ctx).Get(ctx, sinks.crd.GVR())
	must(t, err)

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
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: note("+"), UpdateFunc: controller.PassNew(note("~")), DeleteFunc: note("-")})
	must(t, err)
	hears := func(want string) {
		t.Helper()
		becomes(t, "what the handler heard", want, func() string {
			mu.Lock()
			defer mu.Unlock()
			return fmt.Sprint(heard)
		})
	}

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
