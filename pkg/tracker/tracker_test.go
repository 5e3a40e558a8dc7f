package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	web     = types.NamespacedName{Namespace: "shop", Name: "web"}
	secrets = schema.GroupKind{Kind: "Secret"}
)

type settings struct {
	Data map[string]string `json:"data"`
}

func configMap(name string) tracker.Reference {
	return tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: name}
}

func secret(name string) tracker.Reference {
	return tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: name}
}

// put creates a ConfigMap in the shop namespace.
func put(ctx context.Context, name string, data any) *unstructured.Unstructured {
	u := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "data": data}}
	u.SetNamespace("shop")
	u.SetName(name)
	u.SetLabels(map[string]string{"app": "web"})
	client := dynamicclient.Get(ctx).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("shop")
	if _, err := client.Create(ctx, u, metav1.CreateOptions{}); err != nil {
		panic(err)
	}
	return u
}

func ignore(types.NamespacedName) {}

// reading returns a pass that gets each reference and ends with result.
func reading(result error, refs ...tracker.Reference) func(context.Context) error {
	return func(ctx context.Context) error {
		errs := []error{result}
		for _, ref := range refs {
			_, err := tracker.Get[settings](ctx, ref)
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
}

func expectTracked(t *testing.T, cluster *fake.Cluster, want ...string) {
	t.Helper()
	var got []string
	for _, ref := range cluster.Tracked(web) {
		got = append(got, ref.Name)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("tracked %v, want %v", got, want)
	}
}

func TestOnlyASettledPassReplacesTheDependencies(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	tr := tracker.New(ctx, ignore)
	cluster.Hold(secrets)

	_ = tr.Observe(ctx, web, reading(nil, configMap("a"))) // NotFound completes a pass
	_ = tr.Observe(ctx, web, reading(errors.New("failed write"), configMap("b")))
	expectTracked(t, cluster, "a", "b")
	_ = tr.Observe(ctx, web, reading(nil, secret("pending")))
	expectTracked(t, cluster, "a", "pending")
	func() {
		defer func() { _ = recover() }()
		_ = tr.Observe(ctx, web, func(ctx context.Context) error { panic(reading(nil, configMap("c"))(ctx)) })
	}()
	expectTracked(t, cluster, "a", "c")
	_ = tr.Observe(ctx, web, reading(nil, configMap("d")))
	expectTracked(t, cluster, "d")
	_ = tr.Observe(ctx, web, reading(nil))
	expectTracked(t, cluster)
	if left := tr.Observers(); len(left) != 0 {
		t.Errorf("observers with no dependencies are kept: %v", left)
	}
}

func TestManyDependenciesAreFoundAgain(t *testing.T) {
	ctx, _ := fake.With(t.Context())
	tr := tracker.New(ctx, ignore)
	for _, n := range []int{30, 30, 12, 3, 30} {
		var refs []tracker.Reference
		for i := range 2 * n {
			refs = append(refs, configMap(strconv.Itoa(i%n)))
		}
		_ = tr.Observe(ctx, web, reading(nil, refs...))
		if explanation, _ := tr.Explain(web); len(explanation.References) != n {
			t.Fatalf("%d dependencies, want %d", len(explanation.References), n)
		}
	}
}

func TestForgettingDuringAPassLeavesNothing(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	tr := tracker.New(ctx, ignore)
	_ = tr.Observe(ctx, web, func(ctx context.Context) error {
		before := reading(nil, configMap("a"))(ctx)
		tr.Forget(web)
		return reading(before, configMap("b"))(ctx)
	})
	expectTracked(t, cluster)
}

func TestOverlappingPassesKeepEachOthersReads(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	tr := tracker.New(ctx, ignore)
	_ = tr.Observe(ctx, web, func(outer context.Context) error {
		first := reading(nil, configMap("a"))(outer)
		return errors.Join(first, tr.Observe(ctx, web, reading(nil, configMap("b"))))
	})
	expectTracked(t, cluster, "a", "b")
}

func TestATrackerReleasesEverythingWhenItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cluster := fake.With(t.Context())
		short, cancel := context.WithCancel(ctx)
		tr := tracker.New(short, ignore)
		_ = tr.Observe(ctx, web, reading(nil, configMap("a")))
		cancel()
		synctest.Wait()
		if err := tr.Observe(ctx, web, reading(nil, configMap("b"))); tracker.Reason(err) != "NotFound" {
			t.Errorf("a pass of a draining queue got %v", err)
		}
		expectTracked(t, cluster)
	})
}

func TestAReadOutsideAPassNamesAttach(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	leaked := make(chan context.Context, 1)
	_ = tracker.New(ctx, ignore).Observe(ctx, web, func(ctx context.Context) error { leaked <- ctx; return nil })
	for _, ctx := range []context.Context{ctx, <-leaked} {
		if err := tracker.Track(ctx, configMap("a")); err == nil || !strings.Contains(err.Error(), "Attach") || controller.IsSkipKey(err) {
			t.Errorf("got %v, want a visible error that names Attach", err)
		}
	}
	expectTracked(t, cluster)
}

func TestWithoutAFactoryEveryReadSaysSo(t *testing.T) {
	tr := tracker.New(t.Context(), ignore)
	_, live := tracker.GetLive[settings](t.Context(), configMap("a"))
	for _, err := range []error{live, tr.Observe(t.Context(), web, reading(nil, configMap("a"))), tr.TrackReference(configMap("a"), &corev1.Pod{})} {
		if err == nil || !strings.Contains(err.Error(), "duck.WithInformerFactory") {
			t.Errorf("got %v, want an error that names the cure", err)
		}
	}
}

func TestTheReferenceLimitRefusesOnlyThosePastIt(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	tr := tracker.New(ctx, ignore, tracker.WithReferenceLimit(2))
	for _, names := range []string{"abac", "xyxz"} {
		var got []string
		_ = tr.Observe(ctx, web, func(ctx context.Context) error {
			for _, name := range names {
				got = append(got, tracker.Reason(tracker.Track(ctx, configMap(string(name)))))
			}
			return nil
		})
		if want := []string{"", "", "", "Refused"}; !slices.Equal(got, want) {
			t.Errorf("tracking %s gave %q, want %q", names, got, want)
		}
		expectTracked(t, cluster, names[:1], names[1:2])
	}
}

func TestAnEmptyNamespaceAllowsNoneAndIsLogged(t *testing.T) {
	core, logs := observer.New(zap.ErrorLevel)
	ctx, _ := fake.With(logging.WithLogger(t.Context(), zap.New(core).Sugar()))
	elsewhere := tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Namespace: "other", Name: "a"}
	err := tracker.New(ctx, ignore, tracker.WithNamespaces("", "third")).Observe(ctx, web, reading(nil, elsewhere))
	if !errors.Is(err, duck.ErrRefused) || logs.FilterMessageSnippet("WithNamespaces").Len() != 1 {
		t.Errorf("got %v, and the log %v", err, logs.All())
	}
}

func TestPoliciesRefuseTrackedAndLiveReadsAlike(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	tr := tracker.New(ctx, ignore, tracker.WithOwnNamespaceOnly(), tracker.WithPolicy(func(r tracker.Request) error {
		if r.Kind == secrets {
			return errors.New("no secrets")
		}
		return nil
	}))
	for _, ref := range []tracker.Reference{
		secret("a"),
		{APIVersion: "v1", Kind: "ConfigMap", Namespace: "other", Name: "a"},
		{APIVersion: "v1", Kind: "Node", Name: "a"},
	} {
		_ = tr.Observe(ctx, web, func(ctx context.Context) error {
			_, live := tracker.GetLive[settings](ctx, ref)
			for _, err := range []error{live, tracker.Track(ctx, ref), reading(nil, ref)(ctx)} {
				if !errors.Is(err, duck.ErrRefused) {
					t.Errorf("%+v gave %v, want ErrRefused", ref, err)
				}
			}
			return nil
		})
		if ref.Kind != "Node" { // its scope is the factory's to know
			expectTracked(t, cluster)
		}
	}
}

func TestListNamesSomeMisfitsAndCountsTheRest(t *testing.T) {
	ctx, _ := fake.With(t.Context())
	put(ctx, "good", map[string]any{"k": "v"})
	for i := range 12 {
		put(ctx, fmt.Sprintf("bad-%02d", i), "not a map")
	}
	_ = tracker.New(ctx, ignore).Observe(ctx, web, func(ctx context.Context) error {
		got, err := tracker.List[settings](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Selector: &metav1.LabelSelector{}})
		if len(got) != 1 || !errors.Is(err, duck.ErrMisfit) || !strings.Contains(err.Error(), "bad-09") || !strings.HasSuffix(err.Error(), "and 2 more") {
			t.Errorf("got %v and %v", got, err)
		}
		return nil
	})
}

func TestALeaseWakesOnceOutlastsPassesAndExpiresByTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cluster := fake.With(t.Context())
		ctx = controller.WithResyncPeriod(ctx, time.Minute)
		lease := controller.GetTrackerLease(ctx)
		var wakes atomic.Int32
		tr := tracker.New(ctx, func(types.NamespacedName) { wakes.Add(1) })
		track := func(wantWakes int32) {
			t.Helper()
			err := tr.TrackReference(configMap("a"), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}})
			if err != nil || wakes.Load() != wantWakes {
				t.Fatalf("got %v and %d wakes, want %d", err, wakes.Load(), wantWakes)
			}
		}

		track(1)
		time.Sleep(lease/2 + time.Second) // between ticks, so that no timer ties with a step
		track(1)
		_ = tr.Observe(ctx, web, reading(nil))
		time.Sleep(lease)
		expectTracked(t, cluster, "a")
		time.Sleep(lease / 8)
		expectTracked(t, cluster)
		track(2)
	})
}

func TestOnChangedWakesOnlyItsOwnTrackersObservers(t *testing.T) {
	ctx, _ := fake.With(t.Context())
	changed := put(ctx, "a", nil)
	var mine, theirs int
	tr := tracker.New(ctx, func(types.NamespacedName) { mine++ })
	other := tracker.New(ctx, func(types.NamespacedName) { theirs++ })
	bySelector := tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Selector: &metav1.LabelSelector{MatchLabels: changed.GetLabels()}}
	for _, each := range []*tracker.Tracker{tr, other} {
		_ = each.Observe(ctx, web, func(ctx context.Context) error {
			return errors.Join(tracker.Track(ctx, configMap("a")), tracker.Track(ctx, bySelector))
		})
	}
	tr.OnChanged(changed)
	tr.OnChanged("not an object")
	if got := tr.GetObservers(changed); mine == 0 || theirs != 0 || !slices.Equal(got, []types.NamespacedName{web}) {
		t.Errorf("woke %d of mine and %d of theirs; observers are %v", mine, theirs, got)
	}
}

func TestAPassLearnsAndLogsWhatWokeIt(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	ctx, _ := fake.With(logging.WithLogger(t.Context(), zap.New(core).Sugar()))
	tr := tracker.New(ctx, ignore)
	causes := func() (causes []tracker.Cause) {
		_ = tr.Observe(ctx, web, func(ctx context.Context) error {
			causes = tracker.Causes(ctx)
			return tracker.Track(ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Selector: &metav1.LabelSelector{}})
		})
		return causes
	}
	causes()
	for i := range 20 {
		put(ctx, strconv.Itoa(i), nil)
	}
	got := causes()
	if len(got) != 8 || got[7].Name != "19" || got[7].Change != "Added" || got[7].Reference.Kind != "ConfigMap" {
		t.Errorf("causes are %+v, want the last eight", got)
	}
	if again := causes(); len(again) != 0 || logs.FilterMessage("Woken").Len() != 1 {
		t.Errorf("the next pass got %+v, and the log has %v", again, logs.All())
	}

	_ = tr.Observe(ctx, web, reading(nil, configMap("other")))
	if explanation, _ := tr.Explain(web); !slices.Equal(explanation.Wakes, got) {
		t.Errorf("after the reference was dropped, the wakes are %+v", explanation.Wakes)
	}
}
