package adoption_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/client/injection/ducks/conditioned"
	"github.com/duckwatch/duckwatch/pkg/client/injection/ducks/kresource"
	"github.com/duckwatch/duckwatch/pkg/client/injection/ducks/podspecable"
	sourceduck "github.com/duckwatch/duckwatch/pkg/client/injection/ducks/source"
	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const selected = `"metadata": {"labels": {"app": "web"}}, `

func getImage[R tracker.Ref](ref R) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		b, err := tracker.Get[build](ctx, ref)
		if err != nil {
			return "", err
		}
		return b.Status.Image, nil
	}
}

func (o objects) selector(namespace string) tracker.Reference {
	ref := o.ref("")
	ref.Namespace, ref.Selector = namespace, &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	return ref
}

func listImages(ref tracker.Reference) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		builds, err := tracker.List[build](ctx, ref)
		return images(builds), err
	}
}

func images(builds []*build) string {
	var all strings.Builder
	for _, b := range builds {
		all.WriteString(b.Status.Image + " ")
	}
	return all.String()
}

func (o *observer) says(text string) {
	o.t.Helper()
	if o.err == nil || !strings.Contains(o.err.Error(), text) {
		o.t.Errorf("the error %v does not say %q", o.err, text)
	}
}

func TestGetFollowsAnObjectFromBeforeItsBirthToItsSuccessor(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		builds.in(w.away).create("app", image("theirs"))
		o := w.observer(getImage(builds.ref("app"))).reads("NotFound")
		if !apierrors.IsNotFound(o.err) {
			t.Errorf("%v is not IsNotFound", o.err)
		}
		o.says(fmt.Sprintf(`%s "app" not found in namespace %s`, builds.crd.Resource(), w.home))

		builds.create("app", image("1"))
		o.wakesTo("1")
		builds.patch("app", image("2"))
		o.wakesTo("2")
		builds.delete("app")
		o.wakesTo("NotFound")
		builds.create("app", image("3"))
		o.wakesTo("3")
	})
}

func TestAChangeOutsideTheShapeWakesOnlyTrack(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		builds.create("app", image("1"))
		// Track says nothing of its watch, so a first change shows that it runs.
		tracking := w.observer(func(ctx context.Context) (string, error) { return "", tracker.Track(ctx, builds.ref("app")) }).reads("")
		builds.patch("app", `"spec": {"n": 1}`)
		tracking.wakesTo("")
		reading := w.observer(getImage(builds.ref("app"))).reads("1")
		before := reading.wakes.Load()

		builds.patch("app", `"spec": {"n": 2}`)
		tracking.wakesTo("")
		builds.create("other", image("x"))
		builds.patch("app", image("2"))
		reading.wakesTo("2")
		builds.delete("app")
		reading.wakesTo("NotFound")
		testenv.Eventually(t, func() error {
			if got := reading.wakes.Load() - before; got != 2 {
				return fmt.Errorf("%d wakes for two changes of the shape", got)
			}
			return nil
		})
	})
}

func TestListIsSortedAndFollowsWhatEntersAndLeaves(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.builds()
		builds.in(w.away).create("a", selected+image("away"))
		builds.create("c", selected+image("c"))
		builds.create("b", image("b"))
		near := w.observer(listImages(builds.selector(""))).reads("c ")
		far := w.observer(listImages(builds.selector(tracker.AllNamespaces)), tracker.WithNamespaces(tracker.AllNamespaces)).reads("c away ")

		builds.patch("b", selected+image("b"))
		near.wakesTo("b c ")
		far.wakesTo("b c away ")
		builds.patch("c", `"metadata": {"labels": null}`)
		near.wakesTo("b ")
	})
}

func TestFieldGivesAValueAListOrFieldMissing(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.builds()
		builds.create("app", image("1"))
		o := w.observer(func(ctx context.Context) (string, error) {
			value, err := tracker.Field(ctx, builds.ref("app"), `.status.steps[?(@.done==true)].code`)
			if err != nil {
				return "", err
			}
			return fmt.Sprintf("%T %v", value, value), nil
		}).reads("FieldMissing")

		builds.patch("app", `"status": {"steps": [{"done": true, "code": 7}, {"done": false, "code": 8}]}`)
		o.wakesTo("int64 7")
		builds.patch("app", `"status": {"steps": [{"done": true, "code": 7}, {"done": true, "code": 8}]}`)
		o.wakesTo("[]interface {} [7 8]")
	})
}

func TestAMisfitFailsOnlyItsOwnReaders(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.builds()
		builds.create("good", selected+image("good"))
		builds.create("odd", selected+`"status": {"image": 5}`)
		w.observer(getImage(builds.ref("good"))).reads("good")
		one := w.observer(getImage(builds.ref("odd"))).reads("Misfit")
		one.says("status.image")
		all := w.observer(listImages(builds.selector(""))).reads("good Misfit")
		all.says("odd")

		builds.patch("odd", image("fixed"))
		one.wakesTo("fixed")
		all.wakesTo("good fixed ")
	})
}

func TestAKindIsNoticedComingAndGoing(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		gateways := w.declare(testenv.CRD{Kind: "Gateway"}) // whose plural client-go guesses wrong
		o := w.observer(getImage(gateways.ref("edge"))).reads("UnknownKind")
		w.install(gateways.crd)
		o.wakesTo("NotFound")
		gateways.create("edge", image("1"))
		o.wakesTo("1")
		w.remove(gateways.crd)
		o.wakesTo("UnknownKind")
		w.install(gateways.crd)
		o.wakesTo("NotFound")
	})
}

func TestAMisspeltKindGetsTheRightSpelling(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		w.observer(getImage(tracker.Reference{APIVersion: "apps/v1", Kind: "deployments", Name: "web"})).
			reads("UnknownKind").says(`unknown kind "deployments" in apps/v1; did you mean "Deployment"?`)
		w.observer(getImage(tracker.Reference{APIVersion: "v1", Kind: "Deployment", Name: "web"})).
			reads("UnknownKind").says(`did you mean "Deployment" in apps/v1?`)
	})
}

func TestAReadUsesTheVersionItNamesOrThePreferredOne(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.declare(testenv.CRD{Kind: "Build", Versions: []string{"v1beta1", "v1"}})
		w.install(builds.crd)
		builds.create("app", image("1"))
		version := func(ref duckv1.KReference) *observer {
			ref.Kind, ref.Name = "Build", "app"
			return w.observer(func(ctx context.Context) (string, error) {
				o, err := tracker.Get[unstructured.Unstructured](ctx, ref)
				if err != nil {
					return "", err
				}
				return o.GroupVersionKind().Version, nil
			})
		}
		version(duckv1.KReference{APIVersion: builds.crd.Group + "/v1beta1"}).reads("v1beta1")
		version(duckv1.KReference{Group: builds.crd.Group}).reads("v1")
		version(duckv1.KReference{APIVersion: builds.crd.Group + "/v2"}).reads("UnknownKind").says("v1, v1beta1")
	})
}

func TestAccessIsFollowedNamespaceByNamespace(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.builds()
		builds.create("app", selected+image("1"))
		o := w.observer(getImage(builds.ref("app"))).reads("1")

		w.revoke(builds.crd)
		o.wakesTo("Forbidden")
		o.says(fmt.Sprintf(`%s "app" in namespace %s: forbidden; grant get, list and watch on it`, builds.crd.Resource(), w.home))
		builds.patch("app", image("2"))

		w.grant(builds.crd, w.home)
		o.wakesTo("2")
		w.observer(listImages(builds.selector(w.away)), tracker.WithNamespaces(w.away)).reads("Forbidden")
		w.observer(listImages(builds.selector(tracker.AllNamespaces)), tracker.WithNamespaces(tracker.AllNamespaces)).reads("Forbidden")
	})
}

func TestScopeComesFromTheKind(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		global := w.declare(testenv.CRD{Kind: "ClusterBuild", ClusterScoped: true})
		w.install(global.crd)
		global.create("app", image("1"))
		o := w.observer(getImage(global.ref("app"))).reads("1")
		global.patch("app", image("2"))
		o.wakesTo("2")
		w.observer(getImage(global.ref("app")), tracker.WithOwnNamespaceOnly()).reads("Refused")

		homeless := w.observer(getImage(w.builds().ref("app")))
		homeless.key.Namespace = ""
		homeless.reads("InvalidReference")
	})
}

func TestLiveReadsGiveTheSameAnswersAndStartNoWatch(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		builds.create("b", selected+image("b"))
		builds.create("a", selected+image("a"))
		get := func(ref tracker.Reference) *observer {
			return w.observer(func(ctx context.Context) (string, error) {
				b, err := tracker.GetLive[build](ctx, ref)
				if err != nil {
					return "", err
				}
				return b.Status.Image, nil
			})
		}
		list := w.observer(func(ctx context.Context) (string, error) {
			all, err := tracker.ListLive[build](ctx, builds.selector(""))
			return images(all), err
		})
		get(builds.ref("a")).reads("a")
		get(builds.ref("absent")).reads("NotFound")
		get(w.declare(testenv.CRD{Kind: "Never"}).ref("a")).reads("UnknownKind")
		list.reads("a b ")
		w.revoke(builds.crd)
		get(builds.ref("a")).reads("Forbidden")
		list.reads("Forbidden")

		factory, err := duck.GetInformerFactory(w.ctx)
		must(t, err)
		if watches := factory.Watches(); len(watches) > 0 {
			t.Errorf("watches: %+v", watches)
		}
	})
}

func TestOnlyTheLastPassesReferencesWake(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		builds.create("old", image("old"))
		builds.create("new", image("new"))
		witness := w.observer(getImage(builds.ref("old"))).reads("old")
		o := w.observer(getImage(builds.ref("old"))).reads("old")
		o.read = getImage(builds.ref("new"))
		o.reads("new")
		before := o.wakes.Load()

		builds.patch("old", image("changed"))
		witness.wakesTo("changed")
		builds.patch("new", image("newer"))
		o.wakesTo("newer")
		if got := o.wakes.Load() - before; got != 1 {
			t.Errorf("%d wakes, want 1", got)
		}
	})
}

func TestKnativesTrackerInterfaceFindsObservers(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		o := w.observer(nil)
		parent := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: "observer"}}
		must(t, o.tracker.TrackReference(builds.selector(w.home), parent))

		for namespace, want := range map[string]int{w.home: 1, w.away: 0} {
			changed := &unstructured.Unstructured{}
			changed.SetGroupVersionKind(builds.crd.GVK())
			changed.SetNamespace(namespace)
			changed.SetName("app")
			changed.SetLabels(map[string]string{"app": "web"})
			if got := o.tracker.GetObservers(changed); len(got) != want {
				t.Errorf("observers in %s: %v, want %d", namespace, got, want)
			}
		}
	})
}

func TestShippedDucksAndTheResolverReadAKindTheyNeverSaw(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		things := w.builds()
		things.create("app", `"spec": {"template": {"spec": {"containers": [{"image": "app:1"}]}}, "sink": {"uri": "http://sink"}},
			"status": {"address": {"url": "http://one"}, "conditions": [{"type": "Ready", "status": "True", "observedGeneration": 4}]}`)
		ref := things.ref("app")
		o := w.observer(func(ctx context.Context) (string, error) {
			standard, err := conditioned.Get(ctx).Get(ctx, ref)
			if err != nil {
				return "", err
			}
			knative, err := kresource.Get(ctx).Get(ctx, ref)
			if err != nil {
				return "", err
			}
			workload, err := podspecable.Get(ctx).GetObjectReference(ctx, new(ref.ObjectReference()))
			if err != nil {
				return "", err
			}
			source, err := sourceduck.Get(ctx).Get(ctx, ref)
			if err != nil {
				return "", err
			}
			address, err := resolver.Resolve(ctx, duckv1.Destination{Ref: &duckv1.KReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name}})
			if err != nil {
				return "", err
			}
			return fmt.Sprintf("%v %v %v %v %v", standard.Status.Conditions[0].ObservedGeneration, knative.Status.Conditions[0].IsTrue(),
				workload.Spec.Template.Spec.Containers[0].Image, source.Spec.Sink.URI, address.URL), nil
		}).reads("4 true app:1 http://sink http://one")

		things.patch("app", `"status": {"address": {"url": "http://two"}}`)
		o.wakesTo("4 true app:1 http://sink http://two")
	})
}

func isInstalledByTests(group string) bool {
	return strings.HasSuffix(group, ".example.com") || group == "gateway.networking.k8s.io"
}

func TestTheFakeMapsBuiltInKindsAsTheServerDoes(t *testing.T) {
	t.Parallel()
	ctx, _ := duckfake.With(t.Context())
	factory, err := duck.GetInformerFactory(ctx)
	must(t, err)

	// Other tests' groups come and go, which may fail their own part of discovery.
	_, lists, _ := env.Kube.Discovery().ServerGroupsAndResources()
	checked := 0
	for _, list := range lists {
		for _, want := range list.APIResources {
			gvk := schema.FromAPIVersionAndKind(list.GroupVersion, want.Kind)
			stable := !strings.ContainsAny(gvk.Version, "ab")
			if !stable || strings.Contains(want.Name, "/") || !strings.Contains(want.Verbs.String(), "watch") || isInstalledByTests(gvk.Group) {
				continue
			}
			got, err := factory.RESTMapping(ctx, gvk)
			// A server that is newer than client-go has more kinds in client-go's groups.
			if err != nil && kubescheme.Scheme.IsGroupRegistered(gvk.Group) && !kubescheme.Scheme.Recognizes(gvk) {
				continue
			}
			if checked++; err != nil {
				t.Error(err)
			} else if got.Resource.Resource != want.Name || (got.Scope.Name() == "namespace") != want.Namespaced {
				t.Errorf("%v maps to %v in scope %s, want %+v", gvk, got.Resource, got.Scope.Name(), want)
			}
		}
	}
	if checked < 40 {
		t.Errorf("only %d kinds were compared", checked)
	}
}
