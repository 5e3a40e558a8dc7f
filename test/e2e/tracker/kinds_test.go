package tracker_test

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// groupReader returns an identity that may read whatever the groups come to hold.
func groupReader(t *testing.T, groups ...string) *testenv.Identity {
	t.Helper()
	id := env.Identity(t)
	for _, group := range groups {
		id.Grant(t, "", testenv.Rule(schema.GroupResource{Group: group, Resource: "*"}))
	}
	return id
}

func (w widgets) groupRef(name string) duckv1.KReference {
	return duckv1.KReference{Group: w.Group, Kind: w.Kind, Namespace: w.namespace, Name: name}
}

func (w widgets) at(version string) widgets {
	w.Versions = []string{version}
	return w
}

func TestACRDIsNoticedWhenInstalledAndItsCacheFreedWhenDeleted(t *testing.T) {
	t.Parallel()
	w := plannedWidgets(t)
	r := newRig(t, groupReader(t, w.Group).Config())
	o := r.observe(w.namespace, get(w.ref("a"))).fails("UnknownKind", w.Kind, w.Group)
	all := r.observe(w.namespace, list(w.selector(""))).fails("UnknownKind")
	tracking := r.observe(w.namespace, track(w.ref("a"), w)).tracks("UnknownKind")

	w.install()
	installed := time.Now()
	o.fails("NotFound")
	promptly(t, "noticing the CRD", installed, noticeTime)
	w.set("a", "1")
	o.sees("1")
	all.sees("a=1")
	tracking.sees("1")

	env.RemoveCRD(t, w.CRD)
	allFail([]*observer{o, all}, "UnknownKind")
	tracking.sees("").tracks("UnknownKind")
	check(t, equal("cached objects", r.cached(), 0))
	serverWatches(t, w.CRD, 0)
}

func TestATerminatingCRDStillServesObjectsThatHaveFinalizers(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.write("a", object{"metadata": object{"finalizers": []string{"example.com/hold"}}, "spec": object{"value": "1"}})
	id := groupReader(t, w.Group)
	running := newRig(t, id.Config())
	o := running.follow("struct", w, "a", "1")
	deletion := running.observe(w.namespace, field(w.ref("a"), ".metadata.deletionGracePeriodSeconds")).fails("FieldMissing")

	check(t, env.Extensions.ApiextensionsV1().CustomResourceDefinitions().Delete(t.Context(), w.Name(), metav1.DeleteOptions{}))
	deletion.sees("0")
	w.set("a", "2")
	o.sees("2").wokenSinceMark(1)
	late := newRig(t, id.Config()).follow("struct", w, "a", "2")

	w.write("a", object{"metadata": object{"finalizers": nil}})
	allFail([]*observer{o, late}, "UnknownKind")
}

func TestReinstallingACRDRecoversHoweverItDiffers(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testenv.CRD){
		"same":           func(*testenv.CRD) {},
		"plural":         func(c *testenv.CRD) { c.Plural = "gadgets" },
		"version":        func(c *testenv.CRD) { c.Versions = []string{"v2"} },
		"cluster-scoped": func(c *testenv.CRD) { c.ClusterScoped = true },
		"namespaced":     func(c *testenv.CRD) { c.ClusterScoped = false },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := plannedWidgets(t)
			w.ClusterScoped = name == "namespaced"
			w.install().set("a", "old")
			r := newRig(t, groupReader(t, w.Group).Config())
			o := r.observe(w.namespace, get(w.groupRef("a"))).sees("old")

			for _, unseen := range []bool{false, true} {
				// Unseen, the factory never gets to find the kind absent.
				r.proxy.SetDown(unseen)
				env.RemoveCRD(t, w.CRD)
				if unseen {
					w.CRD = testenv.CRD{Group: w.Group, Kind: w.Kind, ClusterScoped: name == "namespaced"}
				} else {
					o.fails("UnknownKind")
					change(&w.CRD)
				}
				value := env.Name("new")
				w.install().set("a", value)
				if !w.ClusterScoped {
					w.in(metav1.NamespaceDefault).set("a", "a namesake, seen if the old scope is kept")
				}
				r.proxy.SetDown(false)
				o.sees(value)
				w.set("a", "followed")
				o.sees("followed")
			}
		})
	}
}

func TestOnlyAPinnedReadFailsWhenItsVersionIsNoLongerServed(t *testing.T) {
	t.Parallel()
	w := plannedWidgets(t)
	w.Versions = []string{"v1", "v1beta1", "v1alpha1"}
	w.install().set("a", "1")
	r := newRig(t, groupReader(t, w.Group).Config())
	pinned := r.follow("struct", w, "a", "1")
	grouped := r.observe(w.namespace, get(w.groupRef("a"))).sees("1").mark()
	tracking := r.observe(w.namespace, track(w.ref("a"), w.at("v1beta1"))).tracks("Live")
	serve := func(served bool) {
		env.EditCRD(t, w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = served })
	}

	serve(false)
	pinned.fails("UnknownKind", "v1beta1", "v1alpha1")
	w.at("v1beta1").set("a", "2")
	grouped.sees("2").failedOnlyFor("Pending")
	tracking.sees("2").tracks("Live")

	serve(true)
	pinned.sees("2")
}

func TestAGroupOnlyReadMovesToANewPreferredVersion(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.set("a", "1")
	r := newRig(t, groupReader(t, w.Group).Config())
	pinned, tracking := r.follow("struct", w, "a", "1"), r.follow("metadata", w, "a", "1")
	grouped := r.observe(w.namespace, func(ctx context.Context) (string, error) {
		u, err := tracker.Get[unstructured.Unstructured](ctx, w.groupRef("a"))
		if err != nil {
			return "", err
		}
		return u.GroupVersionKind().Version + " " + valueOf(u), nil
	}).sees("v1 1").mark()

	w.Versions = []string{"v1", "v2"}
	env.EditCRD(t, w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = w.Definition().Spec.Versions })
	grouped.sees("v2 1")
	w.set("a", "2")
	grouped.sees("v2 2").failedOnlyFor("Pending")
	tracking.sees("2")
	pinned.sees("2").wokenSinceMark(1)
}

func TestAGroupWithBrokenDiscoveryIsUnavailableAndAlone(t *testing.T) {
	t.Parallel()
	broken, healthy := plannedWidgets(t), newWidgets(t)
	healthy.set("a", "1")
	// The Service does not exist, so the server has nowhere to connect to.
	services := env.Dynamic.Resource(schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"})
	_, err := services.Create(t.Context(), &unstructured.Unstructured{Object: object{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": object{"name": "v1." + broken.Group},
		"spec": object{
			"group": broken.Group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
			"service": object{"namespace": broken.namespace, "name": "absent"},
		},
	}}, metav1.CreateOptions{})
	check(t, err)
	testenv.Eventually(t, func() error {
		_, _, err := env.Kube.Discovery().ServerGroupsAndResources()
		return mentions(err, broken.Group)
	})

	r := newRig(t, groupReader(t, broken.Group, healthy.Group).Config())
	observers := []*observer{r.observe(broken.namespace, get(broken.ref("a"))), r.observe(broken.namespace, get(broken.groupRef("a")))}
	for _, o := range observers {
		o.fails("Unavailable", broken.Group, "service unavailable").failedOnlyFor("Pending", "Unavailable")
	}
	r.follow("struct", healthy, "a", "1")
	r.observe(healthy.namespace, get(plannedWidgets(t).ref("a"))).fails("UnknownKind")

	check(t, services.Delete(t.Context(), "v1."+broken.Group, metav1.DeleteOptions{}))
	allFail(observers, "UnknownKind")
}

func TestBrokenConversionIsUnavailableWithTheServersCause(t *testing.T) {
	t.Parallel()
	// A 404, because it must not come out as the absence of the object or kind.
	webhook := httptest.NewUnstartedServer(http.NotFoundHandler())
	webhook.Config.ErrorLog = log.New(io.Discard, "", 0)
	webhook.StartTLS()
	t.Cleanup(webhook.Close)

	w, healthy := plannedWidgets(t), newWidgets(t)
	w.Versions = []string{"v1", "v2"}
	definition := w.Definition()
	definition.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: []string{"v1"},
			ClientConfig: &apiextensionsv1.WebhookClientConfig{
				URL: &webhook.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw}),
			},
		},
	}
	env.InstallDefinitions(t, definition)
	w.set("a", "1")
	healthy.set("a", "1")
	testenv.Eventually(t, func() error { // until then v2's cache is merely behind
		_, err := env.Kube.Discovery().RESTClient().Get().AbsPath("/apis", w.Group, "v2", "widgets").Param("resourceVersion", "0").MaxRetries(0).DoRaw(t.Context())
		return equal("whether v2 fails", err != nil, true)
	})

	r := newRig(t, groupReader(t, w.Group, healthy.Group).Config(), duck.WithStalenessBound(5*time.Second))
	converted := r.observe(w.namespace, get(w.at("v2").ref("a"))).fails("Unavailable", "conversion webhook")
	converted.failedOnlyFor("Pending", "Unavailable")
	_, err := tracker.GetLive[widget](r.ctx, w.at("v2").ref("a"))
	check(t, equal("the reason of a live read", tracker.Reason(err), "Unavailable"))
	r.follow("struct", w, "a", "1")
	r.follow("struct", healthy, "a", "1")

	env.EditCRD(t, w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Conversion = nil })
	converted.sees("1")
}

func TestFailingDiscoveryIsUnavailableAndSparesRunningWatches(t *testing.T) {
	t.Parallel()
	w, late := newWidgets(t), plannedWidgets(t)
	w.set("a", "1")
	r := newRig(t, env.Config(), duck.WithStalenessBound(5*time.Second))
	running := r.follow("struct", w, "a", "1")

	r.proxy.Inject(proxy.Discovery, proxy.Status(http.StatusInternalServerError, "discovery is on fire"))
	late.install()
	o := r.observe(late.namespace, get(late.ref("a"))).fails("Unavailable", "discovery is on fire")
	w.set("a", "2")
	running.sees("2").wokenSinceMark(1)

	r.proxy.Heal()
	o.fails("NotFound")
}
