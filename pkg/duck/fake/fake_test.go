package fake_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	rtesting "knative.dev/pkg/reconciler/testing"

	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// What the fake shares with a real server is in test/e2e/adoption. These tests
// cover what only the fake has.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	gateway  = schema.GroupVersionKind{Group: "net.example.com", Version: "v1", Kind: "Gateway"}
	gateways = gateway.GroupVersion().WithResource("gateways")
	edge     = tracker.Reference{APIVersion: "net.example.com/v1", Kind: "Gateway", Name: "edge"}
	web      = types.NamespacedName{Namespace: "shop", Name: "web"}
)

func newGateway(namespace, name, host string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{Object: map[string]any{"host": host}}
	o.SetGroupVersionKind(gateway)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

type fixture struct {
	*testing.T
	*duckfake.Cluster
	ctx     context.Context
	client  *dynamicfake.FakeDynamicClient
	tracker *tracker.Tracker
}

// setUp goes the way of a TableTest factory.
func setUp(t *testing.T, objects ...runtime.Object) fixture {
	t.Helper()
	ctx, cancel, _ := rtesting.SetupFakeContextWithCancel(t)
	t.Cleanup(cancel)
	ctx, _ = fakedynamicclient.With(ctx, runtime.NewScheme(), objects...)
	return fixtureOf(ctx, t)
}

func fixtureOf(ctx context.Context, t *testing.T) fixture {
	return fixture{t, duckfake.Get(ctx), ctx, fakedynamicclient.Get(ctx), tracker.New(ctx, func(types.NamespacedName) {})}
}

func (f fixture) must(_ any, err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// reads runs one pass, and checks the host or the reason of the error.
func (f fixture) reads(ref tracker.Reference, want string) {
	f.Helper()
	var got any
	if err := f.tracker.Observe(f.ctx, web, func(ctx context.Context) (err error) {
		got, err = tracker.Field(ctx, ref, ".host")
		return err
	}); err != nil {
		got = tracker.Reason(err)
	}
	if got != want {
		f.Fatalf("read %v, want %s", got, want)
	}
}

func (f fixture) woke(want ...types.NamespacedName) {
	f.Helper()
	if diff := cmp.Diff(want, f.Woken()); diff != "" {
		f.Fatalf("woken (-want +got):\n%s", diff)
	}
}

func TestFirstReadHasItsAnswerAndRecordsNoAction(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "a"))
	f.reads(edge, "a")
	f.must(tracker.GetLive[unstructured.Unstructured](f.ctx, tracker.Reference{APIVersion: edge.APIVersion, Kind: "Gateway", Namespace: "shop", Name: "edge"}))
	f.woke()
	if actions := f.client.Actions(); len(actions) > 0 {
		t.Errorf("recorded %v", actions)
	}
}

func TestAReplacedClientKeepsEarlierSetUpAndIsNotSwitchedBack(t *testing.T) {
	early, _ := duckfake.With(t.Context())
	duckfake.Get(early).Revoke(gateway.GroupKind(), "shop")
	ctx, _ := fakedynamicclient.With(early, runtime.NewScheme(), newGateway("shop", "edge", "a"))
	f := fixtureOf(ctx, t)

	f.reads(edge, "Forbidden")
	duckfake.Get(early).Grant(gateway.GroupKind(), "shop")
	f.reads(edge, "a")
}

func TestSetupFakeContextKeepsAFactoryThatIsAlreadyThere(t *testing.T) {
	ctx, cancel, _ := rtesting.SetupFakeContextWithCancel(t, func(ctx context.Context) context.Context {
		ctx, cluster := duckfake.With(ctx)
		cluster.Hold(gateway.GroupKind())
		return ctx
	})
	defer cancel()
	fixtureOf(ctx, t).reads(edge, "Pending")
}

func TestTypedObjectsAndTheKindsOfTheSchemeNeedNoInstall(t *testing.T) {
	s := runtime.NewScheme()
	s.AddKnownTypeWithName(gateway.GroupVersion().WithKind("GatewayList"), &unstructured.UnstructuredList{})
	ctx, _ := duckfake.With(t.Context())
	if err := scheme.AddToScheme(s); err != nil {
		t.Fatal(err)
	}
	ctx, _ = fakedynamicclient.With(ctx, s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "c"}})
	f := fixtureOf(ctx, t)

	f.reads(edge, "NotFound")
	f.reads(tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "c"}, "FieldMissing")
	f.reads(tracker.Reference{APIVersion: "apps/v1beta1", Kind: "Deployment", Name: "d"}, "UnknownKind")
}

func TestSeededObjectsWithNoNamespaceMakeTheKindClusterScoped(t *testing.T) {
	setUp(t, newGateway("", "edge", "a")).reads(edge, "a")
}

func TestSeededObjectsMoveToTheTruePlural(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "a"))
	f.InstallKind(duckfake.Kind{GroupVersionKind: gateway, Resource: "gateways"})
	f.reads(edge, "a")

	factory, err := duck.GetInformerFactory(f.ctx)
	f.must(nil, err)
	mapping, err := factory.RESTMapping(f.ctx, gateway)
	f.must(nil, err)
	if mapping.Resource != gateways {
		t.Fatalf("mapped to %v", mapping.Resource)
	}
	f.must(f.client.Resource(gateways).Namespace("shop").Patch(f.ctx, "edge", types.MergePatchType, []byte(`{"host":"b"}`), metav1.PatchOptions{}))
	f.woke(web)
	f.reads(edge, "b")
}

func TestAKindThatTheClientCannotListIsListedFromItsCreates(t *testing.T) {
	ctx, client := fakedynamicclient.With(t.Context(), runtime.NewScheme())
	create := func(name string) {
		if _, err := client.Resource(gateways).Namespace("shop").Create(ctx, newGateway("shop", name, "a"), metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	create("before")
	ctx, _ = duckfake.With(ctx)
	create("after")

	all := tracker.Reference{APIVersion: edge.APIVersion, Kind: "Gateway", Namespace: "shop", Selector: &metav1.LabelSelector{}}
	if got, err := tracker.ListLive[unstructured.Unstructured](ctx, all); len(got) != 2 || err != nil {
		t.Errorf("listed %v, %v; want two", got, err)
	}
}

func TestAWriteThatAReactorFailsWakesNobody(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "a"))
	f.InstallKind(duckfake.Kind{GroupVersionKind: gateway, Resource: "gateways"})
	f.reads(edge, "a")
	f.client.PrependReactor("delete", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("induced")
	})
	if f.client.Resource(gateways).Namespace("shop").Delete(f.ctx, "edge", metav1.DeleteOptions{}) == nil {
		t.Fatal("the reactor did not run")
	}
	f.woke()
	f.reads(edge, "a")
}

func TestAWriteToTheClientsTrackerIsReadAtOnceAndWakesOnSync(t *testing.T) {
	f := setUp(t, newGateway("shop", "other", "a"))
	f.reads(edge, "NotFound")
	f.must(nil, f.client.Tracker().Add(newGateway("shop", "edge", "b")))
	f.reads(edge, "b")
	f.woke()
	f.Sync()
	f.woke(web)
}

func TestHoldAndBreakLastUntilResume(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "a"))
	live := func(want string) {
		t.Helper()
		_, err := tracker.GetLive[unstructured.Unstructured](f.ctx, tracker.Reference{APIVersion: edge.APIVersion, Kind: "Gateway", Namespace: "shop", Name: "edge"})
		if got := tracker.Reason(err); got != want {
			t.Errorf("live read: %v, want reason %q", err, want)
		}
	}
	f.Hold(gateway.GroupKind())
	f.reads(edge, "Pending")
	live("")

	f.Break(gateway.GroupKind())
	f.woke(web)
	f.reads(edge, "Unavailable")
	live("Unavailable")

	f.Resume(gateway.GroupKind())
	f.woke(web)
	f.reads(edge, "a")
}

func TestARemovedKindStaysRemovedWhateverTheClientHolds(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "a"))
	f.RemoveKind(gateway.GroupKind())
	f.must(f.client.Resource(gateways).Namespace("shop").Create(f.ctx, newGateway("shop", "edge", "b"), metav1.CreateOptions{}))
	f.reads(edge, "UnknownKind")
}

func TestTrackedListsWhatTheLastPassRead(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "a"))
	selector := &metav1.LabelSelector{
		MatchLabels: map[string]string{"tier": "edge"},
		MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "old", Operator: metav1.LabelSelectorOpDoesNotExist},
			{Key: "zone", Operator: metav1.LabelSelectorOpIn, Values: []string{"a", "b"}},
		},
	}
	f.must(nil, f.tracker.Observe(f.ctx, web, func(ctx context.Context) error {
		_, fieldErr := tracker.Field(ctx, edge, ".host")
		return errors.Join(fieldErr, tracker.Track(ctx, edge),
			tracker.Track(ctx, tracker.Reference{APIVersion: "v1", Kind: "Node", Name: "n"}),
			tracker.Track(ctx, tracker.Reference{APIVersion: "v1", Kind: "Pod", Namespace: tracker.AllNamespaces, Selector: selector}))
	}))
	named := tracker.Reference{APIVersion: edge.APIVersion, Kind: "Gateway", Namespace: "shop", Name: "edge"}
	want := []tracker.Reference{
		{APIVersion: "v1", Kind: "Node", Name: "n"},
		{APIVersion: "v1", Kind: "Pod", Namespace: tracker.AllNamespaces, Selector: selector},
		named,
	}
	if diff := cmp.Diff(want, f.Tracked(web)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	f.reads(edge, "a")
	if diff := cmp.Diff([]tracker.Reference{named}, f.Tracked(web)); diff != "" {
		t.Errorf("after a pass that read less (-want +got):\n%s", diff)
	}
	factory, err := duck.GetInformerFactory(f.ctx)
	f.must(nil, err)
	if w := factory.Watches(); len(w) != 1 || w[0].State != "Live" || w[0].Scope != "name" || w[0].Objects != 1 || w[0].Dependents != 1 {
		t.Errorf("watches: %+v", w)
	}
}

func TestConcurrentWritesAndPassesLoseNoWake(t *testing.T) {
	f := setUp(t)
	f.InstallKind(duckfake.Kind{GroupVersionKind: gateway, Resource: "gateways"})
	var mu sync.Mutex
	settled := map[types.NamespacedName]bool{} // by a wake, or by seeing the object
	settle := func(key types.NamespacedName) {
		mu.Lock()
		defer mu.Unlock()
		settled[key] = true
	}
	tr := tracker.New(f.ctx, settle)

	const count = 30
	var wg sync.WaitGroup
	for i := range count {
		key := types.NamespacedName{Namespace: "ns" + strconv.Itoa(i), Name: "web"}
		wg.Go(func() {
			if tr.Observe(f.ctx, key, func(ctx context.Context) error {
				_, err := tracker.Field(ctx, edge, ".host")
				return err
			}) == nil {
				settle(key)
			}
		})
		wg.Go(func() {
			if _, err := f.client.Resource(gateways).Namespace(key.Namespace).Create(f.ctx, newGateway(key.Namespace, "edge", "a"), metav1.CreateOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if len(settled) != count {
		t.Errorf("%d of %d observers saw their object or were woken", len(settled), count)
	}
}

func TestGetWithoutAFakeNamesTheCure(t *testing.T) {
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "SetupFakeContext") {
			t.Errorf("recovered %s", got)
		}
	}()
	duckfake.Get(t.Context())
}
